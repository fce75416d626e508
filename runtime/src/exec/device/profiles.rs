//! The times of the profiled tasks and instructions that have not retired.

use std::ops::Range;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::ir::NodeId;

#[derive(Default)]
struct Times {
    /// Of the node's action, or of the chunks that it was cut into.
    own: Option<Range<Instant>>,
    /// Of the copies and zeroings that were inserted for it.
    fills: Option<Range<Instant>>,
}

fn widen(all: &mut Option<Range<Instant>>, Range { start, end }: Range<Instant>) {
    *all = Some(all.take().map_or(start..end, |all| all.start.min(start)..all.end.max(end)));
}

#[derive(Default)]
pub(in crate::exec) struct Profiles(FxHashMap<NodeId, Times>);

impl Profiles {
    #[cold]
    pub(in crate::exec) fn watch(&mut self, node: NodeId) {
        self.0.insert(node, Times::default());
    }

    #[inline(always)]
    pub(in crate::exec) fn is_watched(&self, node: NodeId) -> bool {
        !self.0.is_empty() && self.0.contains_key(&node)
    }

    pub(in crate::exec) fn note(&mut self, node: NodeId, span: Range<Instant>) {
        self.0.get_mut(&node).into_iter().for_each(|times| widen(&mut times.own, span.clone()));
    }

    /// Counts an inserted instruction towards its task.
    pub(in crate::exec) fn pass_on(&mut self, instruction: NodeId, task: NodeId, is_fill: bool) {
        if let Some(Times { own: Some(span), .. }) = self.0.remove(&instruction)
            && let Some(Times { own, fills }) = self.0.get_mut(&task)
        {
            widen(if is_fill { fills } else { own }, span);
        }
    }

    /// The times of a task that retires now, if it is profiled.
    #[inline]
    pub(in crate::exec) fn take(&mut self, task: NodeId) -> Option<Range<Instant>> {
        let Times { own, fills } = self.is_watched(task).then(|| self.0.remove(&task))??;
        let now = Instant::now();
        Some(own.or(fills).unwrap_or(now..now))
    }
}
