//! A value for every byte of a buffer, stored per box.
//!
//! The map is three nested one-axis maps. One that was never split allocates nothing, and whole
//! accesses to it take constant time.

use super::axis::AxisMap;
use super::{Region, Shape};

/// Work that a map may do before its first compaction.
const INITIAL_CREDIT: usize = 64;

/// Wherever a method takes a `part`, `None` is the whole buffer.
#[derive(Clone, Debug)]
pub(crate) struct RegionMap<T> {
    planes: AxisMap<AxisMap<AxisMap<T>>>,
    shape: Shape,
    /// Work left until a compaction has paid for itself.
    credit: usize,
}

impl<T: Clone + PartialEq> RegionMap<T> {
    pub(crate) fn new(shape: Shape, value: T) -> Self {
        let planes = AxisMap::new(AxisMap::new(AxisMap::new(value)));
        Self { planes, shape, credit: INITIAL_CREDIT }
    }

    /// The value, if the whole buffer has just one.
    #[inline]
    pub(crate) fn uniform(&mut self) -> Option<&mut T> {
        self.planes.uniform()?.uniform()?.uniform()
    }

    /// Calls `visit` for each box of one value within `part`.
    pub(crate) fn visit(&self, part: Option<&Region>, mut visit: impl FnMut(Region, &T)) {
        let region = Region::of(part, self.shape);
        if region.is_empty() {
            return;
        }
        self.planes.visit(region.axis(0), |planes, map| {
            map.visit(region.axis(1), |rows, map| {
                map.visit(region.axis(2), |bytes, value| {
                    visit(Region::from_axes([planes.clone(), rows.clone(), bytes]), value);
                });
            });
        });
    }

    /// Like `visit`, but first splits the boxes that reach outside `part`.
    pub(crate) fn update(&mut self, part: Option<&Region>, mut update: impl FnMut(Region, &mut T)) {
        let (region, shape) = (Region::of(part, self.shape), self.shape);
        if region.is_empty() {
            return;
        }
        self.planes.update(region.axis(0), shape[0], |planes, map| {
            map.update(region.axis(1), shape[1], |rows, map| {
                map.update(region.axis(2), shape[2], |bytes, value| {
                    self.credit = self.credit.saturating_sub(1);
                    update(Region::from_axes([planes.clone(), rows.clone(), bytes]), value);
                });
            });
        });
    }

    pub(crate) fn assign(&mut self, part: Option<&Region>, value: T) {
        let (region, shape) = (Region::of(part, self.shape), self.shape);
        if region.is_empty() {
            return;
        }
        self.spend(1);
        // Where the inner axes are covered in full, their old divisions go too.
        let full = |axis: usize| region.axis(axis) == (0..shape[axis]);
        if full(1) && full(2) {
            return self.planes.assign(
                region.axis(0),
                shape[0],
                &AxisMap::new(AxisMap::new(value)),
            );
        }
        self.planes.update(region.axis(0), shape[0], |_, rows| {
            if full(2) {
                return rows.assign(region.axis(1), shape[1], &AxisMap::new(value.clone()));
            }
            rows.update(region.axis(1), shape[1], |_, bytes| {
                bytes.assign(region.axis(2), shape[2], &value);
            });
        });
    }

    /// Counts work towards the next compaction.
    #[inline]
    pub(crate) fn spend(&mut self, work: usize) {
        self.credit = self.credit.saturating_sub(work);
    }

    /// Whether enough work has been done that `compact` costs a constant share of it.
    #[inline]
    pub(crate) fn wants_compaction(&self) -> bool {
        self.credit == 0
    }

    /// Lets `simplify` shed what is no longer needed and return the size of the rest, then joins
    /// equal neighbours.
    pub(crate) fn compact(&mut self, mut simplify: impl FnMut(&mut T) -> usize) {
        let mut size = 0;
        self.planes.compact(|rows| {
            rows.compact(|bytes| bytes.compact(|value| size += 1 + simplify(value)))
        });
        self.credit = INITIAL_CREDIT + 8 * size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = [3, 4, 12];

    fn cells(region: Region) -> impl Iterator<Item = usize> {
        let rows =
            region.axis(0).flat_map(move |plane| region.axis(1).map(move |row| plane * 4 + row));
        rows.flat_map(move |row| region.axis(2).map(move |byte| row * 12 + byte))
    }

    #[test]
    fn agrees_with_a_plain_array() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (RegionMap::new(SHAPE, 0), [0; 144]);
        for _ in 0..3000 {
            let region = Region::from_axes(SHAPE.map(|len| {
                let start = rng.usize(0..=len);
                if rng.bool() { 0..len } else { start..rng.usize(start..=len) }
            }));
            let value = rng.u8(0..3);
            match rng.u8(0..5) {
                0 => map.compact(|_| 0),
                1 | 2 => {
                    map.assign(Some(&region), value);
                    cells(region).for_each(|cell| model[cell] = value);
                }
                _ => {
                    map.update(Some(&region), |_, old| *old ^= value);
                    cells(region).for_each(|cell| model[cell] ^= value);
                }
            }
            let mut visited = 0;
            map.visit(Some(&region), |part, _| visited += part.bytes());
            assert_eq!(visited, region.bytes());
            map.visit(None, |part, &value| assert!(cells(part).all(|cell| model[cell] == value)));
        }
        map.update(None, |_, value| *value = 9);
        map.compact(|_| 0);
        assert_eq!(map.uniform(), Some(&mut 9));
    }
}
