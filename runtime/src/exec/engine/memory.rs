//! Gives buffers their device memory on first use, and takes it back when they are dropped.
//!
//! Memory is reserved before a task is planned, so a task that cannot have it changes nothing.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Engine, Woken};
use crate::backend::Footprint;
use crate::error::{ErrorKind, Result};
use crate::exec::pool::{Block, Pool};
use crate::exec::storage::DANGLING;
use crate::exec::{Kind, Shared, Storage};
use crate::ir::{Access, Action, BufferId, NodeId, Route, Space};
use crate::kernel::Binding;
use crate::region::{Region, Shape, Span};

/// With this much about to come back, a task waits for it rather than grow the pool.
const RUN_AHEAD_BYTES: usize = 256 << 20;
/// Unmapping a vector this large takes long enough to be left to a worker.
const SLOW_DROP_BYTES: usize = 1 << 20;

struct Resident {
    storage: Arc<Storage>,
    /// Of its data.
    shape: Shape,
    block: Option<Block>,
}

pub(in crate::exec) struct Memory {
    buffers: Vec<Option<Resident>>,
    /// Where kernels find each buffer, or zero until they can. Apart, since every launch reads it.
    bases: Vec<u64>,
    pub(super) device: Pool,
    pub(super) pinned: Pool,
    pub(super) freed_ids: Vec<BufferId>,
    /// Dropped buffers that have not been freed.
    pub(super) releases: usize,
    /// The device memory of those that wait only for device work.
    returning_bytes: usize,
    /// Served oldest first, so that a later task cannot take what an earlier one needs to finish.
    waiting: BTreeSet<NodeId>,
}

impl Memory {
    pub(super) fn new(device_limit: usize) -> Self {
        Self {
            buffers: Vec::new(),
            bases: Vec::new(),
            device: Pool::new(Space::Device, device_limit),
            pinned: Pool::new(Space::Host, usize::MAX),
            freed_ids: Vec::new(),
            releases: 0,
            returning_bytes: 0,
            waiting: BTreeSet::new(),
        }
    }

    pub(super) fn add_buffer(&mut self, id: BufferId, storage: Arc<Storage>, compute: Space) {
        let imported = storage.imported.as_ref().map_or(0, |imported| imported.address);
        let stays = compute == Space::Host || matches!(storage.kind, Kind::Token);
        id.store(&mut self.bases, if stays { storage.address } else { imported });
        let resident = Resident { shape: storage.data_shape(), storage, block: None };
        id.store(&mut self.buffers, Some(resident));
    }

    #[inline]
    fn resident(&self, buffer: BufferId) -> &Resident {
        self.buffers[buffer.index()].as_ref().expect("a buffer outlives its tasks")
    }

    fn set_block(&mut self, buffer: BufferId, block: Option<Block>) {
        let resident = self.buffers[buffer.index()].as_mut().expect("a buffer outlives its tasks");
        self.bases[buffer.index()] = block.map_or(0, |block| block.address);
        if let Some(old) = std::mem::replace(&mut resident.block, block) {
            self.device.give_back(old);
        }
    }

    pub(super) fn storage(&self, buffer: BufferId) -> &Storage {
        &self.resident(buffer).storage
    }

    pub(super) fn shape(&self, buffer: BufferId) -> Shape {
        self.storage(buffer).shape
    }

    /// `Space::Device` is wherever kernels run. The access must not be empty: such an access has no
    /// hazards, so its buffer may be gone.
    #[inline]
    pub(in crate::exec) fn span(&self, access: &Access, space: Space) -> Span {
        let Resident { storage, shape, .. } = self.resident(access.buffer);
        let base =
            if space == Space::Host { storage.address } else { self.bases[access.buffer.index()] };
        Span::new(base, *shape, &Region::of(access.part(), *shape))
    }

    #[inline]
    fn address(&self, access: &Access) -> u64 {
        match access.part() {
            None => self.bases[access.buffer.index()],
            Some(part) if part.is_empty() => DANGLING,
            Some(_) => self.span(access, Space::Device).address,
        }
    }

    /// Puts the addresses of a launch's accesses into its record.
    #[inline(always)]
    pub(in crate::exec) fn bind(
        &self,
        record: &mut [u64],
        bindings: &[Binding],
        accesses: &[Access],
    ) {
        for binding in bindings {
            record[usize::from(binding.word)] =
                self.address(&accesses[usize::from(binding.access)]);
        }
    }

    pub(in crate::exec) fn footprints(&self, accesses: &[Access]) -> Vec<Footprint> {
        let footprint = |access: &Access| Footprint {
            span: self.span(access, Space::Device),
            writes: access.mode.writes(),
        };
        let all = accesses.iter().filter(|access| !access.is_empty()).map(footprint);
        all.filter(|footprint| footprint.span.bytes() > 0).collect()
    }

    #[inline]
    pub(super) fn is_placed(&self, access: &Access) -> bool {
        self.bases[access.buffer.index()] != 0 || access.is_empty()
    }

    pub(super) fn begin_release(&mut self, buffer: BufferId) {
        self.returning_bytes += self.resident(buffer).block.map_or(0, |block| block.bytes);
    }

    pub(super) fn is_awaited_by(&self, task: NodeId) -> bool {
        self.waiting.contains(&task)
    }

    pub(super) fn wake_waiter(&self, woken: &mut Woken) {
        woken.extend(self.waiting.first().copied().map(Reverse));
    }

    #[inline]
    pub(super) fn stop_waiting(&mut self, task: NodeId, woken: &mut Woken) {
        if !self.waiting.is_empty() && self.waiting.remove(&task) {
            self.wake_waiter(woken);
        }
    }
}

impl Engine {
    /// Gets a device task what it needs to run. Returns false if it must wait for memory.
    pub(super) fn reserve(&mut self, task: NodeId, action: &Action) -> Result<bool> {
        let kernel = if let Action::Launch(launch) = action { Some(launch.kernel) } else { None };
        self.device.check(kernel).map_err(Clone::clone)?;
        let accesses = &self.nodes[task].header.accesses;
        let resident = accesses.iter().all(|access| self.memory.is_placed(access));
        let ready = resident || self.allocate(task, action.route())?;
        if ready {
            self.memory.stop_waiting(task, &mut self.woken);
        } else {
            self.memory.waiting.insert(task);
        }
        Ok(ready)
    }

    /// Allocates for all of a task's buffers or for none.
    fn allocate(&mut self, task: NodeId, route: Option<Route>) -> Result<bool> {
        // A copy reads its source wherever that is.
        let is_spared = |index| {
            route.is_some_and(|Route { source, destination, into, .. }| {
                index == source || (index == destination && into == Space::Host)
            })
        };
        let memory = &mut self.memory;
        let mut allocated = SmallVec::<[BufferId; 4]>::new();
        let mut outcome = Ok(true);
        for (index, access) in self.nodes[task].header.accesses.iter().enumerate() {
            if memory.is_placed(access) || is_spared(index) {
                continue;
            }
            let bytes = memory.storage(access.buffer).bytes();
            let behind_another = memory.waiting.first().is_some_and(|&first| first < task);
            let is_small = bytes < SLOW_DROP_BYTES;
            let block =
                match (!behind_another || is_small).then(|| memory.device.reuse(bytes)).flatten() {
                    Some(block) => Ok(Some(block)),
                    None if !is_small
                        && (behind_another
                            || memory.returning_bytes >= RUN_AHEAD_BYTES.max(3 * bytes)) =>
                    {
                        Ok(None)
                    }
                    None => memory.device.allocate(&mut *self.device.backend, bytes).map(Some),
                };
            let may_come_back = behind_another
                || memory.returning_bytes > 0
                || (memory.releases > 0 && self.host_tasks > 0);
            outcome = match block {
                Ok(Some(block)) => {
                    memory.set_block(access.buffer, Some(block));
                    allocated.push(access.buffer);
                    continue;
                }
                Err(error)
                    if !(may_come_back
                        && matches!(error.kind(), ErrorKind::OutOfMemory { .. })) =>
                {
                    Err(error)
                }
                _ => Ok(false),
            };
            allocated.drain(..).for_each(|buffer| memory.set_block(buffer, None));
            break;
        }
        outcome
    }

    /// Frees a dropped buffer whose tasks have all retired.
    pub(super) fn release(&mut self, shared: &Shared, buffer: BufferId) {
        let memory = &mut self.memory;
        let Resident { storage, block, .. } =
            memory.buffers[buffer.index()].take().expect("a buffer is released once");
        if let Some(block) = block {
            memory.returning_bytes -= block.bytes;
            memory.device.give_back(block);
        }
        if let Some(block) = storage.pinned {
            memory.pinned.give_back(block);
        }
        memory.releases -= 1;
        memory.freed_ids.push(buffer);
        memory.wake_waiter(&mut self.woken);
        self.poison.forget(buffer);
        if storage.bytes() >= SLOW_DROP_BYTES || storage.imported.is_some() {
            shared.workers.run(move || drop(storage));
        }
    }

    pub(in crate::exec) fn device_address(&self, access: &Access) -> u64 {
        self.memory.address(access)
    }

    pub(in crate::exec) fn allocate_pinned(&mut self, bytes: usize) -> Result<Block> {
        self.device.check(None).map_err(Clone::clone)?;
        self.device.backend.enter();
        self.memory.pinned.allocate(&mut *self.device.backend, bytes)
    }
}
