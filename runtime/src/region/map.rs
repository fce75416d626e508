//! A value for every byte of a buffer, stored per box.
//!
//! The map is three nested one-axis maps. One that was never split allocates nothing, and whole
//! accesses to it take constant time.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Region, Shape};

type Segments<'a, T> = SmallVec<[(Range<usize>, &'a mut T); 4]>;

/// Maps one axis. A value holds from its key to the next.
#[derive(Clone, Debug, PartialEq)]
struct AxisMap<T> {
    first: T,
    rest: BTreeMap<usize, T>,
}

impl<T: Clone> AxisMap<T> {
    fn new(first: T) -> Self {
        Self { first, rest: BTreeMap::new() }
    }

    fn split(&mut self, position: usize, len: usize) {
        if position == 0 || position == len || self.rest.contains_key(&position) {
            return;
        }
        let value = self.rest.range(..position).next_back().map_or(&self.first, |(_, value)| value);
        self.rest.insert(position, value.clone());
    }

    fn visit(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>, &T)) {
        if self.rest.is_empty() {
            return visit(range, &self.first);
        }
        // Walking back from the end finds every segment with one search.
        let mut segments = SmallVec::<[(usize, &T); 4]>::new();
        for (&start, value) in self.rest.range(..range.end).rev().chain([(&0, &self.first)]) {
            segments.push((start.max(range.start), value));
            if start <= range.start {
                break;
            }
        }
        while let Some((start, value)) = segments.pop() {
            visit(start..segments.last().map_or(range.end, |&(next, _)| next), value);
        }
    }

    /// The segments that make up `range`, last first, if it begins and ends where segments do.
    fn aligned(&mut self, range: &Range<usize>, len: usize) -> Option<Segments<'_, T>> {
        let mut back = self.rest.range_mut(..=range.end).rev().chain([(&0, &mut self.first)]);
        if range.end != len && *back.next()?.0 != range.end {
            return None;
        }
        let (mut segments, mut end) = (SmallVec::new(), range.end);
        while end > range.start {
            let (&start, value) = back.next()?;
            segments.push((start..std::mem::replace(&mut end, start), value));
        }
        (end == range.start).then_some(segments)
    }

    fn update(
        &mut self,
        range: Range<usize>,
        len: usize,
        mut update: impl FnMut(Range<usize>, &mut T),
    ) {
        if self.rest.is_empty() && range == (0..len) {
            return update(range, &mut self.first);
        }
        loop {
            if let Some(segments) = self.aligned(&range, len) {
                return segments.into_iter().rev().for_each(|(range, value)| update(range, value));
            }
            self.split(range.start, len);
            self.split(range.end, len);
        }
    }

    fn assign(&mut self, range: Range<usize>, len: usize, value: T) {
        // A few divisions within a part are kept, since whatever made them tends to come back.
        if range != (0..len)
            && let Some(segments) = self.aligned(&range, len).filter(|segments| segments.len() <= 3)
        {
            return segments.into_iter().for_each(|(_, old)| old.clone_from(&value));
        }
        self.split(range.end, len);
        self.rest.extract_if(range.start + 1..range.end, |_, _| true).for_each(drop);
        match range.start {
            0 => self.first = value,
            start => drop(self.rest.insert(start, value)),
        }
    }

    /// Applies `simplify` to every value, then joins equal neighbours.
    fn compact(&mut self, mut simplify: impl FnMut(&mut T))
    where
        T: PartialEq,
    {
        simplify(&mut self.first);
        let mut kept: Vec<(usize, T)> = Vec::new();
        for (start, mut value) in std::mem::take(&mut self.rest) {
            simplify(&mut value);
            if value != *kept.last().map_or(&self.first, |(_, previous)| previous) {
                kept.push((start, value));
            }
        }
        self.rest = kept.into_iter().collect();
    }
}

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

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    /// The value, if the whole buffer has just one.
    #[inline]
    pub(crate) fn uniform(&mut self) -> Option<&mut T> {
        let rows = &mut self.planes.first;
        let unsplit =
            self.planes.rest.is_empty() && rows.rest.is_empty() && rows.first.rest.is_empty();
        unsplit.then_some(&mut rows.first.first)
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
            return self.planes.assign(region.axis(0), shape[0], AxisMap::new(AxisMap::new(value)));
        }
        self.planes.update(region.axis(0), shape[0], |_, rows| {
            if full(2) {
                return rows.assign(region.axis(1), shape[1], AxisMap::new(value.clone()));
            }
            rows.update(region.axis(1), shape[1], |_, bytes| {
                bytes.assign(region.axis(2), shape[2], value.clone());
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

    const SHAPE: Shape = [3, 4, 6];

    fn cells(region: Region) -> impl Iterator<Item = usize> {
        let rows =
            region.axis(0).flat_map(move |plane| region.axis(1).map(move |row| plane * 4 + row));
        rows.flat_map(move |row| region.axis(2).map(move |byte| row * 6 + byte))
    }

    #[test]
    fn agrees_with_a_plain_array() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (RegionMap::new(SHAPE, 0), [0; 72]);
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
