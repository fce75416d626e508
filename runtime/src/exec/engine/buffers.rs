//! Takes buffers in, and frees them when they are dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use crate::error::Result;
use crate::exec::storage::Pinned;
use crate::exec::{Shared, Storage};
use crate::ir::{Access, Block, BufferId, DeviceId, MemoryId, NodeId, Space};
use crate::plan::NewBuffer;
use crate::region::{Region, Span};

/// Unmapping a vector this large takes long enough to be left to a worker.
const SLOW_DROP_BYTES: usize = 1 << 20;

struct Resident {
    storage: Arc<Storage>,
    /// The device that it was allocated on, if the user chose one.
    home: Option<DeviceId>,
}

#[derive(Default)]
pub(super) struct Buffers {
    residents: Vec<Option<Resident>>,
    pub(super) freed_ids: Vec<BufferId>,
    /// Dropped buffers that have not been freed.
    pub(super) releases: usize,
}

impl Buffers {
    fn resident(&self, buffer: BufferId) -> &Resident {
        self.residents[buffer.index()].as_ref().expect("a buffer outlives its tasks")
    }

    pub(super) fn storage(&self, buffer: BufferId) -> &Storage {
        &self.resident(buffer).storage
    }

    pub(super) fn home(&self, buffer: BufferId) -> Option<DeviceId> {
        self.resident(buffer).home
    }
}

impl Engine {
    pub(super) fn add_buffer(&mut self, id: BufferId, storage: Arc<Storage>) {
        let (shape, imported) = (storage.data_shape(), storage.imported.as_ref());
        let new = NewBuffer {
            shape,
            on_host: storage.address,
            home: imported.map_or(MemoryId::HOST, |imported| MemoryId::of(imported.device)),
            is_zeroed: storage.zeroed.load(Ordering::Relaxed),
            is_pinned: storage.is_page_locked(),
        };
        self.planner.add_buffer(id, new);
        if let Some(imported) = imported.filter(|_| storage.bytes() > 0) {
            let (backings, whole) = (&mut self.planner.backings, Region::whole(shape));
            let span = Span::new(imported.address, shape, &whole);
            let backing = backings.add((id, imported.device), (whole, span), None);
            backings.hold(backing, true);
        }
        if let Err(cause) = storage.check_loan() {
            self.poison.seal(id, cause);
        }
        id.store(&mut self.buffers.residents, Some(Resident { storage, home: None }));
    }

    /// Keeps a buffer's backing on its device for good.
    pub(super) fn settle(&mut self, Access { buffer, .. }: Access, device: DeviceId) {
        let backings = &mut self.planner.backings;
        backings.within(buffer, device, None).into_iter().for_each(|id| backings.hold(id, true));
        self.buffers.residents[buffer.index()].iter_mut().for_each(|it| it.home = Some(device));
    }

    /// The buffer's device memory comes back when its release retires.
    pub(super) fn begin_release(&mut self, release: NodeId) {
        let node = &mut self.nodes[release];
        let (buffer, backings) = (node.header.accesses[0].buffer, &mut self.planner.backings);
        for device in (0..self.sites.len() as u8).map(DeviceId) {
            for id in backings.within(buffer, device, None) {
                backings.unlist(id);
                node.bound.get_or_insert_default().leases.push(id);
            }
        }
    }

    /// Frees a dropped buffer whose tasks have all retired.
    pub(super) fn release(&mut self, shared: &Shared, buffer: BufferId) {
        let Resident { storage, .. } =
            self.buffers.residents[buffer.index()].take().expect("a buffer is released once");
        if let Some(Pinned { device, block, .. }) = storage.pinned {
            self.sites[device.index()].pinned.give_back(block);
        }
        self.buffers.releases -= 1;
        shared.backlog.note_freed(storage.bytes());
        self.buffers.freed_ids.push(buffer);
        self.wake_lines();
        self.poison.forget(buffer);
        if storage.bytes() >= SLOW_DROP_BYTES || storage.imported.is_some() {
            shared.workers.run(move || drop(storage));
        }
    }

    pub(in crate::exec) fn address(&self, access: &Access, memory: MemoryId) -> u64 {
        self.planner.backings.span(access, memory).address
    }

    pub(in crate::exec) fn allocate_pinned(
        &mut self,
        device: DeviceId,
        bytes: usize,
    ) -> Result<Block> {
        let site = &mut self.sites[device.index()];
        site.device.check(None).map_err(Clone::clone)?;
        let (pool, backend) = site.pool_of(Space::Host);
        pool.allocate(backend, bytes, usize::MAX)
    }
}
