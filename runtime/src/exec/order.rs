//! The order that a queue adds to its commands' hazards.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::ir::{NodeId, QueueId};

pub(crate) struct QueueOrder {
    pub(crate) id: QueueId,
    pub(crate) is_in_order: bool,
    /// One more than the number of the task that the next command must follow, or zero. It is used
    /// only under the front's lock.
    after: AtomicU64,
}

impl QueueOrder {
    pub(crate) const fn new(id: QueueId, is_in_order: bool) -> Self {
        Self { id, is_in_order, after: AtomicU64::new(0) }
    }

    /// The last barrier, or the last command if the queue is in order.
    #[inline(always)]
    pub(super) fn predecessor(&self) -> Option<NodeId> {
        self.after.load(Ordering::Relaxed).checked_sub(1).map(NodeId::task)
    }

    #[inline(always)]
    pub(super) fn follow(&self, task: NodeId) {
        self.after.store(task.number() + 1, Ordering::Relaxed);
    }
}
