//! Which memories hold one box of a buffer, and from when.

use crate::ir::{DeviceSet, MemoryId, NodeId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Replicas {
    /// A bit for each memory that is up to date, or will be once what is planned has run.
    holders: u16,
    /// The memory that the last write went to.
    home: MemoryId,
    /// Until it is known to have finished.
    writer: Option<NodeId>,
    /// The inserted copies and zeroings into other holders that are not known to have finished.
    arriving: Vec<(MemoryId, NodeId)>,
    /// Never written since `Buffer::zeroed`, so there is nothing to upload.
    pub(super) pristine: bool,
}

#[inline(always)]
fn bit(memory: MemoryId) -> u16 {
    1 << memory.index()
}

impl Replicas {
    pub(super) fn initial(home: MemoryId, pristine: bool) -> Self {
        Self { holders: bit(home), home, writer: None, arriving: Vec::new(), pristine }
    }

    #[inline(always)]
    pub(super) fn written(home: MemoryId, by: NodeId) -> Self {
        Self { writer: Some(by), ..Self::initial(home, false) }
    }

    #[inline(always)]
    pub(super) fn is_in(&self, memory: MemoryId) -> bool {
        self.holders & bit(memory) != 0
    }

    /// What must have run before a holder is up to date.
    #[inline(always)]
    pub(super) fn producer(&self, memory: MemoryId) -> Option<NodeId> {
        let copy = self.arriving.iter().find(|&&(into, _)| into == memory);
        copy.map(|&(_, copy)| copy).or(self.writer.filter(|_| memory == self.home))
    }

    /// The producer, unless it is a task, which a reader's own edges cover.
    #[inline(always)]
    pub(super) fn inserted_producer(&self, memory: MemoryId) -> Option<NodeId> {
        self.producer(memory).filter(|node| node.is_inserted())
    }

    /// Whether a reader's own edges are all that it needs.
    #[inline(always)]
    pub(super) fn is_ready_in(&self, memory: MemoryId) -> bool {
        self.is_in(memory) && self.inserted_producer(memory).is_none()
    }

    /// The holder to copy from: one that is not lost, nor waits for another copy, and a peer rather
    /// than the host.
    pub(super) fn source(&self, lost: DeviceSet) -> MemoryId {
        let holders = (0..u16::BITS as usize).map(MemoryId::from_index);
        let is_arriving = |memory| self.arriving.iter().any(|&(into, _)| into == memory);
        let is_lost = |memory: MemoryId| memory.device().is_some_and(|it| lost.contains(it));
        holders
            .filter(|&memory| self.is_in(memory))
            .min_by_key(|&memory| (is_lost(memory), is_arriving(memory), memory == MemoryId::HOST))
            .expect("every box has a holder")
    }

    pub(super) fn add(&mut self, memory: MemoryId, copy: NodeId) {
        self.holders |= bit(memory);
        self.arriving.push((memory, copy));
    }

    /// Returns false if that was the last holder. The host then counts as one, with its old content.
    pub(super) fn remove(&mut self, memory: MemoryId) -> bool {
        self.holders &= !bit(memory);
        self.arriving.retain(|&(into, _)| into != memory);
        if self.home == memory {
            (self.home, self.writer) = (MemoryId::HOST, None);
        }
        let is_left = self.holders != 0;
        if !is_left {
            *self = Self::initial(MemoryId::HOST, false);
        }
        is_left
    }

    /// Makes boxes equal that differ only in producers that have finished.
    pub(super) fn forget(&mut self, finished: impl Fn(NodeId) -> bool) {
        self.arriving.retain(|&(_, copy)| !finished(copy));
        if self.writer.is_none_or(finished) {
            (self.home, self.writer) = (MemoryId::HOST, None);
        }
    }
}
