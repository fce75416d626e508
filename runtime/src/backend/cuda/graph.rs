//! An instantiated CUDA graph. Kernels are nodes of ours, which can be patched; the rest is captured.

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraphInstantiate_flags};
use rustc_hash::FxHashMap;

use super::code::Code;
use super::control::LaunchParameter;
use super::driver::cu;
use super::module::Geometry;
use super::stream::Stream;
use super::transfer;
use super::workspaces::{Workspaces, chains};
use crate::backend::{Call, GraphNode, NodeWork};
use crate::error::Result;
use crate::ir::KernelId;

/// What a graph's kernels draw on.
pub(super) struct Resources<'a> {
    pub(super) codes: &'a [Code],
    pub(super) workspaces: &'a mut Workspaces,
}

/// A kernel's node, with its first call as the executable has it now.
struct KernelNode {
    handle: sys::CUgraphNode,
    chain: usize,
    kernel: KernelId,
    record: Vec<u64>,
}

pub(super) struct Graph {
    /// Patching names nodes by their handles in this, so it must stay.
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
    kernels: Vec<KernelNode>,
    /// A first node that stores the launch's first serial, if anything can fault. Patching it
    /// alone spares patching a serial into every node.
    begin: Option<(sys::CUgraphNode, sys::CUfunction)>,
    shared: LaunchParameter,
    /// Of each chain that has had a reduction.
    workspaces: FxHashMap<usize, u64>,
}

/// What later nodes must follow of an earlier one.
#[derive(Clone)]
struct Tail {
    handles: Vec<sys::CUgraphNode>,
    /// It is a brief kernel, which the next one may overlap.
    overlaps: bool,
}

fn node_parameters(
    Geometry { function, grid, block, shared_bytes }: Geometry,
    parameters: &mut [*mut c_void],
) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: function,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        kernelParams: parameters.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

fn with_parameters<R>(
    code: &Code,
    calls: &[Call<'_>],
    shared: LaunchParameter,
    apply: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R,
) -> R {
    code.with_parameters(&shared, calls, &mut Vec::new(), |geometry, parameters| {
        apply(&node_parameters(geometry, parameters))
    })
}

impl Graph {
    pub(super) fn new(shared: LaunchParameter) -> Result<Self> {
        // SAFETY: the call has no preconditions.
        let graph = unsafe { cu!(cuGraphCreate(=> 0)) }?;
        let (kernels, workspaces) = Default::default();
        Ok(Self { graph, executable: null_mut(), kernels, begin: None, shared, workspaces })
    }

    /// Destroys it. Launches that are under way still finish, and use these until then.
    pub(super) fn into_workspaces(self) -> Vec<u64> {
        self.workspaces.values().copied().collect()
    }

    /// With `overlap`, a brief kernel starts while its predecessors end, and waits for them on the
    /// device.
    pub(super) fn build(
        &mut self,
        Resources { codes, workspaces }: Resources<'_>,
        lanes: &mut [Stream],
        (nodes, edges): (&[GraphNode<'_>], &[(u32, u32)]),
        overlap: bool,
    ) -> Result<()> {
        let code = |node: &GraphNode<'_>| match node.work {
            NodeWork::Launches(calls) => Some(&codes[calls[0].kernel.index()]),
            NodeWork::Zero(_) => None,
        };
        // Any node of a graph with a foreign kernel may be patched to one.
        let overlap =
            overlap && !nodes.iter().any(|node| matches!(code(node), Some(Code::Foreign(_))));

        let mut start = Tail { handles: Vec::new(), overlaps: overlap };
        if let Some(function) = nodes.iter().find_map(|node| code(node)?.begin()) {
            let handle =
                self.with_begin_parameters(function, 0, |node| self.add(node, &[], false))?;
            start.handles.push(handle);
            self.begin = Some((handle, function));
        }
        let mut before = vec![Vec::new(); nodes.len()];
        edges.iter().for_each(|&(from, to)| before[to as usize].push(from as usize));
        let (mut tails, mut has_captured) = (Vec::<Tail>::new(), false);
        let chains = chains(&Vec::from_iter(nodes.iter().map(|node| node.lane)), &before);
        for ((node, before), chain) in nodes.iter().zip(before).zip(chains) {
            let before = || {
                before.iter().map(|&node| &tails[node]).chain(before.is_empty().then_some(&start))
            };
            let mut after: Vec<_> =
                before().flat_map(|tail| tail.handles.iter().copied()).collect();
            // A command that enqueued nothing has passed on the nodes before it.
            after.sort_unstable();
            after.dedup();
            let overlaps =
                overlap && node.is_brief && code(node).is_some_and(Code::can_start_early);
            let handles = match (node.work, code(node)) {
                (
                    NodeWork::Launches(calls),
                    Some(code @ (Code::Translated(_) | Code::Foreign(_))),
                ) => {
                    let starts_early = overlaps && before().all(|tail| tail.overlaps);
                    let shared = self.shared_for(code, calls, chain, workspaces)?;
                    let add = |node: &_| self.add(node, &after, starts_early);
                    let handle =
                        with_parameters(code, calls, shared.with_brief(node.is_brief), add)?;
                    let Call { kernel, record, .. } = calls[0];
                    self.kernels.push(KernelNode {
                        handle,
                        chain,
                        kernel,
                        record: record.to_vec(),
                    });
                    vec![handle]
                }
                (work, code) => {
                    has_captured = true;
                    let (lane, shared) = (lanes[node.lane].native()?, self.shared);
                    // SAFETY: this is only captured, and runs under the contract of `launch`.
                    lane.capture(&mut self.graph, &after, || unsafe {
                        match (work, code) {
                            (NodeWork::Zero(span), _) => transfer::zero(lane.raw(), span),
                            (NodeWork::Launches(calls), Some(Code::Native(status))) => {
                                lane.run(&calls[0], status.as_ref(), shared)
                            }
                            _ => unreachable!("only loaded code is launched"),
                        }
                    })?
                }
            };
            tails.push(Tail { handles, overlaps });
        }
        let priorities = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        let flags = if has_captured { priorities.0.into() } else { 0 };
        // SAFETY: every capture has ended.
        self.executable = unsafe { cu!(cuGraphInstantiateWithFlags(=> self.graph, flags)) }?;
        Ok(())
    }

    fn add(
        &self,
        node: &sys::CUDA_KERNEL_NODE_PARAMS,
        after: &[sys::CUgraphNode],
        starts_early: bool,
    ) -> Result<sys::CUgraphNode> {
        let mut edge =
            sys::CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
        if starts_early {
            edge.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
            edge.type_ = sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
        }
        // SAFETY: the driver copies the parameters, and each array holds the one edge.
        unsafe {
            let handle = cu!(cuGraphAddKernelNode_v2(=> self.graph, null(), 0, node))?;
            for from in after {
                cu!(cuGraphAddDependencies_v2(self.graph, from, &handle, &edge, 1))?;
            }
            Ok(handle)
        }
    }

    /// The first parameter of a node on this chain.
    fn shared_for(
        &mut self,
        code: &Code,
        calls: &[Call<'_>],
        chain: usize,
        workspaces: &mut Workspaces,
    ) -> Result<LaunchParameter> {
        if !code.needs_workspace(calls) {
            return Ok(self.shared);
        }
        let workspace = match self.workspaces.entry(chain) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(absent) => *absent.insert(workspaces.borrow()?),
        };
        Ok(self.shared.with_workspace(workspace))
    }

    fn with_begin_parameters<R>(
        &self,
        function: sys::CUfunction,
        mut first_serial: u32,
        apply: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R,
    ) -> R {
        let mut base = self.shared.base;
        let geometry = Geometry { function, grid: [1; 3], block: [1; 3], shared_bytes: 0 };
        apply(&node_parameters(
            geometry,
            &mut [(&raw mut base).cast(), (&raw mut first_serial).cast()],
        ))
    }

    /// Patches affect only later launches, so earlier ones may still be running.
    ///
    /// # Safety
    /// As for any launch. The patches must fit the graph, as the back-end trait says.
    pub(super) unsafe fn launch(
        &mut self,
        Resources { codes, workspaces }: Resources<'_>,
        patches: &[Call<'_>],
        first_serial: u32,
        stream: sys::CUstream,
    ) -> Result<()> {
        // SAFETY: the nodes belong to the executable's graph, and the driver copies the parameters.
        unsafe {
            let executable = self.executable;
            let patch = |handle| {
                move |node: &sys::CUDA_KERNEL_NODE_PARAMS| {
                    cu!(cuGraphExecKernelNodeSetParams_v2(executable, handle, node))
                }
            };
            for (index, call) in patches.iter().enumerate() {
                let KernelNode { handle, chain, kernel, ref record } = self.kernels[index];
                if kernel != call.kernel || record != call.record {
                    let (code, calls) = (&codes[call.kernel.index()], std::slice::from_ref(call));
                    let shared = self.shared_for(code, calls, chain, workspaces)?;
                    with_parameters(code, calls, shared, patch(handle))?;
                    let node = &mut self.kernels[index];
                    node.kernel = call.kernel;
                    call.record.clone_into(&mut node.record);
                }
            }
            if let Some((handle, function)) = self.begin {
                self.with_begin_parameters(function, first_serial, patch(handle))?;
            }
            cu!(cuGraphLaunch(executable, stream))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the driver frees an executable that is in flight once it has finished.
        unsafe {
            if !self.executable.is_null() {
                let _ = cu!(cuGraphExecDestroy(self.executable));
            }
            if !self.graph.is_null() {
                let _ = cu!(cuGraphDestroy(self.graph));
            }
        }
    }
}
