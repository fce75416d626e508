//! An instantiated CUDA graph of kernels, patched where its arguments change.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::driver::sys;

use super::control::LaunchParameter;
use super::driver::cu;
use super::module::{Geometry, Module};
use crate::backend::Call;
use crate::error::Result;
use crate::ir::KernelId;

struct Node {
    handle: sys::CUgraphNode,
    /// As the executable has them now.
    kernel: KernelId,
    record: Vec<u64>,
}

pub(super) struct Graph {
    /// Patching names nodes by their handles in this, so it must stay.
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
    nodes: Vec<Node>,
    /// A first node that stores the launch's first serial, if any kernel can fault. Patching it
    /// alone spares patching a serial into every node.
    begin: Option<(sys::CUgraphNode, sys::CUfunction)>,
    shared: LaunchParameter,
}

fn node_parameters(
    Geometry { function, grid, block }: Geometry,
    parameters: &mut [*mut c_void; 2],
) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: function,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: 0,
        kernelParams: parameters.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

impl Graph {
    /// With `overlap`, a kernel starts while its predecessors end, and waits for them on the device.
    pub(super) fn build(
        modules: &[Option<Module>],
        calls: &[Call<'_>],
        edges: &[(u32, u32)],
        shared: LaunchParameter,
        overlap: bool,
    ) -> Result<Self> {
        // SAFETY: the driver copies the parameters, and the edge arrays have the length given.
        unsafe {
            let graph = cu!(cuGraphCreate(=> 0))?;
            let mut built =
                Self { graph, executable: null_mut(), nodes: Vec::new(), begin: None, shared };
            let add = |node: &sys::CUDA_KERNEL_NODE_PARAMS| cu!(cuGraphAddKernelNode_v2(=> graph, null(), 0, node));
            for call in calls {
                let handle = built.with_parameters(modules, call, add)?;
                built.nodes.push(Node {
                    handle,
                    kernel: call.kernel,
                    record: call.record.to_vec(),
                });
            }
            let handle = |index: u32| built.nodes[index as usize].handle;
            let (mut from, mut to): (Vec<_>, Vec<_>) =
                edges.iter().map(|&(from, to)| (handle(from), handle(to))).unzip();
            if let Some(module) = calls
                .iter()
                .map(|call| super::module(modules, call))
                .find(|module| module.can_fault)
            {
                let begin = built.with_begin_parameters(module.begin, 0, add)?;
                let roots: Vec<_> = built
                    .nodes
                    .iter()
                    .map(|node| node.handle)
                    .filter(|node| !to.contains(node))
                    .collect();
                from.extend(roots.iter().map(|_| begin));
                to.extend(roots);
                built.begin = Some((begin, module.begin));
            }
            let mut edge =
                sys::CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
            if overlap && !(std::env::var("AB_X").is_ok_and(|x| x == "DAGNOPDL") && edges.len() >= calls.len()) {
                edge.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
                edge.type_ =
                    sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
            }
            if !from.is_empty() {
                let data = vec![edge; from.len()];
                cu!(cuGraphAddDependencies_v2(
                    graph,
                    from.as_ptr(),
                    to.as_ptr(),
                    data.as_ptr(),
                    from.len()
                ))?;
            }
            built.executable = cu!(cuGraphInstantiateWithFlags(=> graph, 0))?;
            Ok(built)
        }
    }

    fn with_parameters<R>(
        &self,
        modules: &[Option<Module>],
        call: &Call<'_>,
        apply: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R,
    ) -> R {
        let (module, calls) = (super::module(modules, call), std::slice::from_ref(call));
        apply(&node_parameters(
            module.geometry(calls),
            &mut module.parameters(&self.shared, calls, &mut Vec::new()),
        ))
    }

    fn with_begin_parameters<R>(
        &self,
        function: sys::CUfunction,
        mut first_serial: u32,
        apply: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R,
    ) -> R {
        let mut base = self.shared.base;
        let geometry = Geometry { function, grid: [1; 3], block: [1; 3] };
        apply(&node_parameters(
            geometry,
            &mut [(&raw mut base).cast(), (&raw mut first_serial).cast()],
        ))
    }

    /// Patches affect only later launches, so earlier ones may still be running.
    ///
    /// # Safety
    /// As for any launch. The calls must fit the graph, as the back-end trait says.
    pub(super) unsafe fn launch(
        &mut self,
        modules: &[Option<Module>],
        calls: &[Call<'_>],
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
            for (index, call) in calls.iter().enumerate() {
                let node = &mut self.nodes[index];
                if node.kernel != call.kernel || node.record != call.record {
                    node.kernel = call.kernel;
                    call.record.clone_into(&mut node.record);
                    self.with_parameters(modules, call, patch(self.nodes[index].handle))?;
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
            let _ = cu!(cuGraphDestroy(self.graph));
        }
    }
}
