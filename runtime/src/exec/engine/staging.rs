//! Moves ordinary host memory through pooled pinned blocks, which the device can copy at full rate
//! and without blocking.
//!
//! A copy takes its block only when nothing but the device is in its way, so blocks always come
//! back. Small copies are staged on the spot and large ones on the copying threads.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::nodes::{Parked, Step};
use super::{Completion, Engine};
use crate::backend::Transfer;
use crate::exec::Shared;
use crate::exec::device::{MemoryOp, SMALL_COPY_BYTES};
use crate::ir::{Action, Block, NodeId, Route, Space, Work};
use crate::region::Span;

/// For each of large uploads, large downloads and small copies, so that none starves another.
const BUDGET_BYTES: usize = 48 << 20;

#[derive(Default)]
struct Budget {
    used: usize,
    waiting: VecDeque<(NodeId, usize)>,
}

struct Staged {
    into: Space,
    host: Span,
    block: Option<Block>,
}

impl Staged {
    fn is_small(&self) -> bool {
        self.host.bytes() <= SMALL_COPY_BYTES
    }

    fn budget(&self) -> usize {
        if self.is_small() { 2 } else { self.into as usize }
    }
}

#[derive(Default)]
pub(super) struct Staging {
    copies: FxHashMap<NodeId, Staged>,
    budgets: [Budget; 3],
}

impl Engine {
    /// Starts a copy between the device and `host`, which is ordinary memory.
    pub(super) fn start_staging(
        &mut self,
        shared: &Arc<Shared>,
        id: NodeId,
        mut state: Parked,
        (host, into): (Span, Space),
    ) {
        let (staged, bytes) = (Staged { into, host, block: None }, host.bytes());
        let budget = &mut self.staging.budgets[staged.budget()];
        self.staging.copies.insert(id, staged);
        if budget.waiting.is_empty() && budget.used + bytes <= BUDGET_BYTES {
            budget.used += bytes;
            return self.stage(shared, id, state);
        }
        budget.waiting.push_back((id, bytes));
        state.step = Step::Stage;
        self.nodes.park(id, state);
    }

    pub(super) fn stage(&mut self, shared: &Arc<Shared>, id: NodeId, mut state: Parked) {
        let host = self.staging.copies[&id].host;
        let block = match self.allocate_pinned(self.nodes[id].devices.first(), host.bytes()) {
            Ok(block) => block,
            Err(error) => {
                // A small download may still have its producer on the device, and retires after it.
                state.work.action = Action::Refuse(error.in_task(&self.nodes[id].header.label));
                (state.step, state.cursor) = (Step::Start, 0);
                self.nodes.park(id, state);
                return self.woken.push(Reverse(id));
            }
        };
        let staged = self.staging.copies.get_mut(&id).expect("the copy was started");
        staged.block = Some(block);
        // The device reads the block from the caches, so streaming stores would be slower here.
        // SAFETY: the block is this copy's, and the writers of the host range wait for its task.
        let fill = move || unsafe { host.packed_at(block.address).copy_from(&host) };
        match staged.into {
            Space::Host => {}
            Space::Device if staged.is_small() => fill(),
            Space::Device => {
                state.step = Step::Send;
                self.nodes.park(id, state);
                let runtime = shared.clone();
                return shared.copy_in_background(move || {
                    fill();
                    runtime.complete(Completion::Staged(id));
                });
            }
        }
        self.send(id, &state.work);
    }

    /// Enqueues the copy between pinned and device memory, or into device memory from a device.
    pub(super) fn send(&mut self, id: NodeId, work: &Work) {
        let Route { from, into, .. } = work.action.route().expect("only copies are sent");
        let (is_local, from, into) = (from == into, from.space(), into.space());
        let [mut source, mut destination] = self.ends(id);
        if let Some(block) = self.staging.copies.get(&id).and_then(|staged| staged.block) {
            let host = if into == Space::Host { &mut destination } else { &mut source };
            *host = host.packed_at(block.address);
        }
        let transfer = Transfer { from, into, destination, source };
        let op = if from == into && !is_local { MemoryOp::FromPeer } else { MemoryOp::Copy };
        self.enqueue_memory(id, op(transfer), &work.deps);
    }

    /// Moves a finished download to its buffer. Returns true if that completes later.
    pub(super) fn unstage_in_background(&mut self, shared: &Arc<Shared>, id: NodeId) -> bool {
        let Some(staged @ &Staged { into: Space::Host, block: Some(block), host }) =
            self.staging.copies.get(&id)
        else {
            return false;
        };
        // SAFETY: the device has filled the block, and users of the host range wait for this copy.
        let drain = move || unsafe { host.stream_from(&host.packed_at(block.address)) };
        if staged.is_small() {
            drain();
            return false;
        }
        let runtime = shared.clone();
        shared.copy_in_background(move || {
            drain();
            runtime.complete(Completion::Finished(id, None));
        });
        true
    }

    pub(super) fn free_staging(&mut self, id: NodeId) {
        let Some(staged) = self.staging.copies.remove(&id) else { return };
        let pool = &mut self.sites[self.nodes[id].devices.first().index()].pinned;
        staged.block.into_iter().for_each(|block| pool.give_back(block));
        let budget = &mut self.staging.budgets[staged.budget()];
        budget.used -= staged.host.bytes();
        while let Some(&(next, bytes)) =
            budget.waiting.front().filter(|(_, bytes)| budget.used + bytes <= BUDGET_BYTES)
        {
            budget.waiting.pop_front();
            budget.used += bytes;
            self.woken.push(Reverse(next));
        }
    }
}
