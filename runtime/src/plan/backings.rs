//! Which block of device memory backs which region of a buffer.
//!
//! A buffer is backed whole where it fits, and otherwise by the ranges that tasks use. On one device
//! its *listed* backings are disjoint, and hold all that is up to date there. One that is evicted or
//! released leaves the list at once, and gives its block back when its last user has retired.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Access, Block, BufferId, DeviceId, MemoryId};
use crate::region::{DANGLING, Region, RegionMap, Shape, Span};

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BackingId(u64);

pub(crate) type BackingIds = SmallVec<[BackingId; 4]>;

pub(crate) struct Backing {
    pub(crate) buffer: BufferId,
    pub(crate) device: DeviceId,
    pub(crate) region: Region,
    span: Span,
    /// `None` if the memory came from elsewhere.
    block: Option<Block>,
    /// Its rows lie closer together than the buffer's.
    pub(super) is_packed: bool,
    is_listed: bool,
    users: u32,
    /// It cannot be evicted while the user has its address, or has asked for it to be there.
    holds: u32,
    last_use: u64,
}

impl Backing {
    pub(crate) fn bytes(&self) -> usize {
        self.block.map_or(0, |block| block.bytes)
    }
}

/// Where a whole buffer is in one memory. Every launch reads this.
#[derive(Clone, Copy)]
struct Base {
    /// Zero unless it is there in one piece.
    address: u64,
    last_use: u64,
}

#[derive(Default)]
enum Listed {
    #[default]
    Nothing,
    Whole(BackingId),
    /// With their number.
    Parts(Box<RegionMap<Option<BackingId>>>, usize),
}

/// The bytes of one device's backings that cannot be evicted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Levels {
    /// They come back once planned work has finished.
    pub(crate) leaving: usize,
    pub(crate) held: usize,
}

pub(crate) struct Backings {
    all: FxHashMap<BackingId, Backing>,
    /// By device, then by buffer.
    listed: Vec<Vec<Listed>>,
    /// By memory, then by buffer.
    bases: Vec<Vec<Base>>,
    shapes: Vec<Shape>,
    levels: Vec<Levels>,
    next_id: u64,
}

impl Default for Backings {
    fn default() -> Self {
        let (all, listed, shapes, levels) = Default::default();
        Self { all, listed, bases: vec![Vec::new()], shapes, levels, next_id: 0 }
    }
}

/// A token has no bytes, and so is everywhere.
fn absent(shape: Shape) -> Base {
    Base { address: if shape.contains(&0) { DANGLING } else { 0 }, last_use: 0 }
}

impl Backings {
    pub(crate) fn add_device(&mut self) {
        self.bases.push(self.shapes.iter().copied().map(absent).collect());
        self.listed.push(self.shapes.iter().map(|_| Listed::Nothing).collect());
        self.levels.push(Levels::default());
    }

    pub(super) fn add_buffer(&mut self, buffer: BufferId, shape: Shape, on_host: u64) {
        buffer.store(&mut self.shapes, shape);
        self.bases.iter_mut().for_each(|bases| buffer.store(bases, absent(shape)));
        self.listed.iter_mut().for_each(|listed| buffer.store(listed, Listed::Nothing));
        self.bases[MemoryId::HOST.index()][buffer.index()].address = on_host;
    }

    pub(crate) fn shape(&self, buffer: BufferId) -> Shape {
        self.shapes[buffer.index()]
    }

    /// An empty access has no hazards, so its buffer may be gone.
    pub(crate) fn region(&self, access: &Access) -> Region {
        access.part().copied().unwrap_or_else(|| Region::whole(self.shape(access.buffer)))
    }

    pub(crate) fn levels(&self, device: DeviceId) -> Levels {
        self.levels[device.index()]
    }

    /// Whether the access needs no backing beyond that of its whole buffer, which it has.
    #[inline(always)]
    pub(crate) fn is_whole(&self, access: &Access, memory: MemoryId) -> bool {
        self.bases[memory.index()][access.buffer.index()].address != 0 || access.is_empty()
    }

    pub(crate) fn has_any(&self, buffer: BufferId, device: DeviceId) -> bool {
        !matches!(self.listed[device.index()][buffer.index()], Listed::Nothing)
    }

    /// The listed backings that overlap a region, which must not be empty.
    pub(crate) fn within(
        &self,
        buffer: BufferId,
        device: DeviceId,
        part: Option<&Region>,
    ) -> BackingIds {
        let mut found = BackingIds::new();
        match &self.listed[device.index()][buffer.index()] {
            Listed::Nothing => {}
            Listed::Whole(id) => found.push(*id),
            Listed::Parts(map, _) => {
                map.visit(part, |_, id| found.extend(*id));
                found.sort_unstable();
                found.dedup();
            }
        }
        found
    }

    /// Cuts a region that a memory holds where its backings meet.
    pub(super) fn cut(
        &self,
        buffer: BufferId,
        memory: MemoryId,
        region: Region,
    ) -> SmallVec<[Region; 1]> {
        match memory.device().filter(|_| self.bases[memory.index()][buffer.index()].address == 0) {
            None => [region].into(),
            Some(device) => {
                let backings = self.within(buffer, device, Some(&region)).into_iter();
                backings.filter_map(|id| self[id].region.intersection(&region)).collect()
            }
        }
    }

    /// Those that may be evicted, each with the time of its last use.
    pub(crate) fn evictable(&self, device: DeviceId) -> impl Iterator<Item = (BackingId, u64)> {
        let bases = &self.bases[MemoryId::of(device).index()];
        self.all
            .iter()
            .filter(move |(_, it)| it.device == device && it.is_listed && it.holds == 0)
            .map(|(&id, it)| (id, it.last_use.max(bases[it.buffer.index()].last_use)))
    }

    /// The address of an access whose buffer [is whole](Self::is_whole).
    #[inline(always)]
    pub(crate) fn use_whole(&mut self, access: &Access, memory: MemoryId, now: u64) -> u64 {
        let base = &mut self.bases[memory.index()][access.buffer.index()];
        base.last_use = now;
        match access.part {
            None => base.address,
            Some(_) => self.span(access, memory).address,
        }
    }

    /// Where an access is, in a memory that has room for it.
    pub(crate) fn span(&self, access: &Access, memory: MemoryId) -> Span {
        let region = self.region(access);
        if region.is_empty() {
            return Span::new(DANGLING, [0; 3], &region);
        }
        match (self.bases[memory.index()][access.buffer.index()].address, memory.device()) {
            (0, Some(device)) => {
                let id = self.within(access.buffer, device, Some(&region))[0];
                self[id].span.part(&self[id].region, &region)
            }
            (base, _) => Span::new(base, self.shape(access.buffer), &region),
        }
    }

    /// Keeps the memory of an access from being reused until [`let_go`](Self::let_go).
    pub(crate) fn lease(
        &mut self,
        access: &Access,
        memory: MemoryId,
        now: u64,
    ) -> Option<BackingId> {
        let device = memory.device().filter(|_| !access.is_empty())?;
        let id = *self.within(access.buffer, device, access.part()).first()?;
        self.add_user(id).last_use = now;
        Some(id)
    }

    pub(crate) fn add_user(&mut self, id: BackingId) -> &mut Backing {
        let backing = self.get_mut(id);
        backing.users += 1;
        backing
    }

    /// Returns the block, if that frees it.
    pub(crate) fn let_go(&mut self, id: BackingId) -> Option<(DeviceId, Block)> {
        let backing = self.get_mut(id);
        backing.users -= 1;
        if backing.users > 0 || backing.is_listed {
            return None;
        }
        let Backing { device, block, .. } = self.all.remove(&id)?;
        self.levels[device.index()].leaving -= block?.bytes;
        Some((device, block?))
    }

    pub(crate) fn hold(&mut self, id: BackingId, is_held: bool) {
        let backing = self.get_mut(id);
        let was_held = backing.holds > 0;
        backing.holds = if is_held { backing.holds + 1 } else { backing.holds - 1 };
        let (device, bytes, is_held) = (backing.device, backing.bytes(), backing.holds > 0);
        let held = &mut self.levels[device.index()].held;
        *held = *held + bytes * usize::from(is_held) - bytes * usize::from(was_held);
    }

    /// Lists a backing for a region that has none.
    pub(crate) fn add(
        &mut self,
        (buffer, device): (BufferId, DeviceId),
        (region, span): (Region, Span),
        block: Option<Block>,
    ) -> BackingId {
        let (id, shape) = (BackingId(self.next_id), self.shape(buffer));
        self.next_id += 1;
        let listed = &mut self.listed[device.index()][buffer.index()];
        if region == Region::whole(shape) {
            *listed = Listed::Whole(id);
            self.bases[MemoryId::of(device).index()][buffer.index()].address = span.address;
        } else {
            let (mut map, count) = match std::mem::take(listed) {
                Listed::Parts(map, count) => (map, count),
                _ => (Box::new(RegionMap::new(shape, None)), 0),
            };
            map.assign(Some(&region), Some(id));
            *listed = Listed::Parts(map, count + 1);
        }
        let is_packed = [span.plane_pitch, span.row_pitch] != [shape[1] * shape[2], shape[2]];
        let (is_listed, users, holds, last_use) = (true, 0, 0, 0);
        let backing = Backing {
            buffer,
            device,
            region,
            span,
            block,
            is_packed,
            is_listed,
            users,
            holds,
            last_use,
        };
        self.all.insert(id, backing);
        id
    }

    /// Takes a backing off the list. The caller becomes a user of it.
    pub(crate) fn unlist(&mut self, id: BackingId) {
        let backing = self.add_user(id);
        backing.is_listed = false;
        let (bytes, was_held) = (backing.bytes(), std::mem::take(&mut backing.holds) > 0);
        let Backing { buffer, device, region, .. } = *backing;
        let levels = &mut self.levels[device.index()];
        levels.leaving += bytes;
        levels.held -= bytes * usize::from(was_held);
        self.bases[MemoryId::of(device).index()][buffer.index()] = absent(self.shape(buffer));
        match &mut self.listed[device.index()][buffer.index()] {
            Listed::Parts(map, count @ 2..) => {
                *count -= 1;
                map.assign(Some(&region), None);
                if map.wants_compaction() {
                    map.compact(|_| 0);
                }
            }
            last => *last = Listed::Nothing,
        }
    }

    fn get_mut(&mut self, id: BackingId) -> &mut Backing {
        self.all.get_mut(&id).expect("a backing outlives its users")
    }
}

impl std::ops::Index<BackingId> for Backings {
    type Output = Backing;

    fn index(&self, id: BackingId) -> &Backing {
        &self.all[&id]
    }
}
