//! The tasks and inserted instructions that have not retired.

use smallvec::SmallVec;

use super::binding::Bound;
use crate::error::Error;
use crate::id_map::IdMap;
use crate::ir::{DeviceId, DeviceSet, Header, Hold, NodeId, Owner, Work};
use crate::lower::{MAX_GRAPH_NODES, Seq};

/// How far a node has come, as its dependants see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// Device work that will finish by itself. A write-back stays so, since the host may have a part
    /// in it that no stream can wait for.
    Planned,
    /// In a device's window or on its streams.
    Enqueued(DeviceId, Seq),
    /// A host task that has been handed to a worker.
    Running(Hold),
    /// A guard that has been granted.
    Guarding(Hold),
}

/// What a node needs of its dependencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Planned,
    /// Devices do not wait for each other, so what runs on another must have retired.
    Enqueued(DeviceId),
    Retired,
    /// Or granted, for a guard.
    Over,
}

/// A node's next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Plan,
    /// Its inputs carry an error, which a dependency may yet heal.
    PlanOrSkip,
    Start,
    /// A copy that has been granted its share of staging memory.
    Stage,
    /// An upload whose data is in pinned memory.
    Send,
}

/// How much of what a node writes is lost if it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Touched {
    Nothing,
    Discards,
    Everything,
}

pub(super) struct Parked {
    pub(super) work: Work,
    pub(super) step: Step,
    /// The dependencies before this one are known to allow the step.
    pub(super) cursor: usize,
}

pub(super) struct Node {
    pub(super) header: Header,
    pub(super) stage: Stage,
    pub(super) touched: Touched,
    /// Those that it may run on: one, once it has been placed.
    pub(super) devices: DeviceSet,
    /// Its memory, unless it passed every gate at once or needs none.
    pub(super) bound: Option<Box<Bound>>,
    pub(super) is_host_task: bool,
    /// A launch or a replay that has become a join of its parts.
    pub(super) is_cut: bool,
    /// Nodes that are parked on this one.
    pub(super) waiters: SmallVec<[NodeId; 2]>,
    pub(super) parked: Option<Box<Parked>>,
    pub(super) failure: Option<Error>,
}

impl Node {
    /// Nodes are served in the order of these: by task, and a task's chunks in turn.
    pub(super) fn turn(&self, id: NodeId) -> Turn {
        (if let Owner::Task(task) = self.header.owner { task } else { id }, id)
    }
}

pub(super) type Turn = (NodeId, NodeId);

/// A node's dependencies, as lowering needs them.
#[derive(Default)]
pub(super) struct Gathered {
    /// Those on the device.
    pub(super) seqs: Vec<Seq>,
    pub(super) fingerprint: u64,
}

#[derive(Default)]
pub(super) struct Nodes {
    /// Tasks, then inserted instructions.
    tables: [IdMap<Node>; 2],
    pub(super) parked: usize,
    pub(super) gathered: Gathered,
}

impl Nodes {
    /// Nodes of each kind must come in the order of their numbers.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        id: NodeId,
        (stage, touched): (Stage, Touched),
        devices: DeviceSet,
        header: impl FnOnce() -> Header,
    ) {
        let node = || Node {
            header: header(),
            stage,
            touched,
            devices,
            bound: None,
            is_host_task: false,
            is_cut: false,
            waiters: SmallVec::new(),
            parked: None,
            failure: None,
        };
        let number = self.tables[usize::from(id.is_inserted())].push(node);
        debug_assert_eq!(number, id.number());
    }

    #[inline(always)]
    pub(super) fn get(&self, id: NodeId) -> Option<&Node> {
        self.tables[usize::from(id.is_inserted())].get(id.number())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.tables[usize::from(id.is_inserted())].get_mut(id.number())
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: NodeId) {
        self.tables[usize::from(id.is_inserted())].remove(id.number());
    }

    pub(super) fn tasks_admitted(&self) -> u64 {
        self.tables[0].next_id()
    }

    pub(super) fn has_retired(&self, id: NodeId) -> bool {
        id.number() < self.tables[usize::from(id.is_inserted())].next_id() && self.get(id).is_none()
    }

    #[inline(always)]
    pub(super) fn satisfies(&self, id: NodeId, need: Need) -> bool {
        self.get(id).is_none_or(|node| match node.stage {
            Stage::Enqueued(device, _) => need == Need::Planned || need == Need::Enqueued(device),
            Stage::Guarding(_) => need == Need::Over,
            Stage::Planned => need == Need::Planned,
            _ => false,
        })
    }

    /// Fills `gathered`. Returns false, and gives up, at a dependency that has neither retired nor
    /// been enqueued on this device.
    #[inline(always)]
    pub(super) fn gather(&mut self, id: NodeId, device: DeviceId, deps: &[NodeId]) -> bool {
        let mut fingerprint = 0u64;
        self.gathered.seqs.clear();
        for &dep in deps {
            // Distances to recent tasks repeat in a loop; that to the writer of a constant does not.
            let distance = id.distance_from(dep);
            if distance <= MAX_GRAPH_NODES as u64 {
                fingerprint = fingerprint.rotate_left(9) ^ distance;
            }
            match self.get(dep).map(|node| node.stage) {
                Some(Stage::Enqueued(on, seq)) if on == device => self.gathered.seqs.push(seq),
                Some(_) => return false,
                None => {}
            }
        }
        self.gathered.fingerprint = fingerprint;
        true
    }

    pub(super) fn park(&mut self, id: NodeId, parked: Parked) {
        self[id].parked = Some(Box::new(parked));
        self.parked += 1;
    }

    pub(super) fn unpark(&mut self, id: NodeId) -> Option<Parked> {
        let parked = self.get_mut(id)?.parked.take()?;
        self.parked -= 1;
        Some(*parked)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.iter().all(|table| table.len() == 0)
    }

    pub(super) fn tasks_from(&self, first: u64) -> impl Iterator<Item = (NodeId, &Node)> {
        self.tables[0].iter_from(first).map(|(number, node)| (NodeId::task(number), node))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.tasks_from(0)
            .chain(self.tables[1].iter().map(|(number, node)| (NodeId::inserted(number), node)))
    }
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        self.get(id).expect("the node has not retired")
    }
}

impl std::ops::IndexMut<NodeId> for Nodes {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.get_mut(id).expect("the node has not retired")
    }
}
