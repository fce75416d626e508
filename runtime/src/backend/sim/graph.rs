//! A simulated graph, which checks what the back-end trait demands of its nodes and patches.

use std::sync::Arc;

use super::job::{Code, Job, Order};
use crate::backend::{Call, GraphNode, MAX_STREAMS, NodeWork};
use crate::lower::Origin;

pub(super) struct Graph {
    pub(super) jobs: Vec<Arc<Job>>,
    pub(super) order: Order,
    can_fault: bool,
    has_foreign: bool,
    pub(super) has_native: bool,
}

impl Graph {
    pub(super) fn build(
        kernels: &[Code],
        nodes: &[GraphNode<'_>],
        edges: &[(u32, u32)],
    ) -> Result<Self, String> {
        let mut before = vec![Vec::new(); nodes.len()];
        edges.iter().for_each(|&(from, to)| before[to as usize].push(from as usize));
        let (jobs, order) = Default::default();
        let mut graph =
            Self { jobs, order, can_fault: false, has_foreign: false, has_native: false };
        let (mut jobs_of, mut last_native) = (Vec::new(), [None; MAX_STREAMS]);
        for (node, before) in nodes.iter().zip(before) {
            let (first, mut is_native) = (graph.jobs.len(), false);
            match node.work {
                NodeWork::Zero(span) => graph.jobs.push(Job::zero(span)),
                NodeWork::Launches(calls) => {
                    let code = kernels[calls[0].kernel.index()];
                    let may_merge =
                        |call: &Call<'_>| code.def.is_some() && call.kernel == calls[0].kernel;
                    if !calls[1..].iter().all(may_merge) {
                        return Err("a node of a graph mixes kernels".into());
                    }
                    graph.can_fault |= code.can_fault;
                    graph.has_foreign |= code.origin == Origin::Foreign;
                    is_native = code.origin == Origin::Native;
                    graph.jobs.extend(calls.iter().map(|call| Job::launch(code, call)));
                }
            }
            jobs_of.push(first..graph.jobs.len());
            for _ in first..graph.jobs.len() {
                graph.order.push(before.iter().flat_map(|&node| jobs_of[node].clone()));
            }
            graph.has_native |= is_native;
            if is_native
                && let Some(previous) = last_native[node.lane].replace(first)
                && !graph.order.ancestors[first].contains(previous)
            {
                return Err("two native commands of one lane are not ordered".into());
            }
        }
        Ok(graph)
    }

    pub(super) fn patch(&mut self, kernels: &[Code], calls: &[Call<'_>]) -> Result<(), String> {
        let code = |call: &Call<'_>| kernels[call.kernel.index()];
        let fits = |code: Code| match code.origin {
            _ if code.can_fault && !self.can_fault => false,
            Origin::Language => true,
            Origin::Foreign => self.has_foreign,
            Origin::Native => false,
        };
        if calls.len() != self.jobs.len() || !calls.iter().map(code).all(fits) {
            return Err("a graph was patched with nodes that do not fit it".into());
        }
        self.jobs = calls.iter().map(|call| Job::launch(code(call), call)).collect();
        Ok(())
    }
}
