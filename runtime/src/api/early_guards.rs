//! The guards that a buffer grants itself, until it joins a runtime.

use std::collections::BTreeMap;

use crate::ir::{Hold, Label, Mode, NodeId};
use crate::region::{Region, RegionMap, Shape};

#[derive(Clone)]
pub(super) struct Request {
    pub(super) part: Option<Region>,
    pub(super) mode: Mode,
    pub(super) label: Label,
}

pub(super) struct EarlyGuard {
    pub(super) request: Request,
    pub(super) hold: Hold,
    /// Its task, once there is a runtime.
    pub(super) adopted: Option<NodeId>,
}

/// The guards on one box. There are several only if they read.
#[derive(Clone, Copy, Default, PartialEq)]
struct Holders {
    count: usize,
    writes: bool,
}

pub(super) struct EarlyGuards {
    /// Oldest first.
    guards: BTreeMap<u64, EarlyGuard>,
    holders: RegionMap<Holders>,
    shape: Shape,
}

impl EarlyGuards {
    pub(super) fn new(shape: Shape) -> Self {
        Self { guards: BTreeMap::new(), holders: RegionMap::new(shape, Holders::default()), shape }
    }

    pub(super) fn allow(&self, request: &Request) -> bool {
        let mut is_free = true;
        self.holders.visit(request.part.as_ref(), |_, held| {
            is_free &= held.count == 0 || !(held.writes || request.mode.writes());
        });
        is_free
    }

    /// Unlike `allow`, this looks at every guard.
    pub(super) fn in_the_way_of(&self, request: &Request) -> impl Iterator<Item = &EarlyGuard> {
        let (region, writes) =
            (Region::of(request.part.as_ref(), self.shape), request.mode.writes());
        self.guards.values().filter(move |EarlyGuard { request: held, .. }| {
            (writes || held.mode.writes())
                && Region::of(held.part.as_ref(), self.shape).intersection(&region).is_some()
        })
    }

    /// They must allow it.
    pub(super) fn add(&mut self, request: &Request, hold: Hold) {
        self.holders.update(request.part.as_ref(), |_, held| {
            *held = Holders { count: held.count + 1, writes: request.mode.writes() };
        });
        self.guards.insert(hold.0, EarlyGuard { request: request.clone(), hold, adopted: None });
    }

    pub(super) fn remove(&mut self, hold: Hold) -> Option<EarlyGuard> {
        let guard = self.guards.remove(&hold.0)?;
        self.holders.update(guard.request.part.as_ref(), |_, held| {
            *held = Holders { count: held.count - 1, writes: false };
        });
        if self.guards.is_empty() {
            *self = Self::new(self.shape);
        } else if self.holders.wants_compaction() {
            self.holders.compact(|_| 0);
        }
        Some(guard)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut EarlyGuard> {
        self.guards.values_mut()
    }
}
