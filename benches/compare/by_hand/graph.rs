//! A hand-built CUDA graph: a node for each launch, and only the edges that no path implies.

use std::collections::BTreeSet;
use std::ptr::null_mut;

use anyhow::{Result, bail};
use cudarc::driver::sys;

use super::arena::Arena;
use super::driver::{Call, Gpu, Stream};
use super::hazards;
use crate::method::{self, Sample};
use crate::program::{Drive, Program, Step};

pub(crate) fn measure_graph(gpu: &Gpu, program: &Program) -> Result<Sample> {
    let Drive::Replays(times) = program.drive else { bail!("the program is not a recording") };
    let arena = Arena::new(gpu, program)?;
    let graph = Graph::build(&arena, &program.scripts[0])?;
    let stream = gpu.streams[0];
    arena.measure(|_| {
        method::time(|| {
            for _ in 0..times {
                // SAFETY: the arena that the nodes point into outlives the wait.
                unsafe { graph.launch(stream) }?;
            }
            stream.synchronize()?;
            Ok(0)
        })
    })
}

pub(super) struct Graph {
    template: sys::CUgraph,
    /// Null until every node is in place.
    executable: sys::CUgraphExec,
}

impl Graph {
    /// What `enqueue` gives to `origin` and to the streams that wait for it, with their priorities.
    pub(super) fn capture(origin: Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mode, mut template) =
            (sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, null_mut());
        // SAFETY: streams are never destroyed, and the pointer is to a live local.
        unsafe {
            sys::cuStreamBeginCapture_v2(origin.0, mode).result()?;
            enqueue()?;
            sys::cuStreamEndCapture(origin.0, &mut template).result()?;
        }
        let mut graph = Self { template, executable: null_mut() };
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        graph.instantiate(flags.0.into())?;
        Ok(graph)
    }

    /// # Safety
    /// The memory that its nodes use must stay live until the stream has run it.
    pub(super) unsafe fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the graph is live, and the caller vouches for the memory.
        Ok(unsafe { sys::cuGraphLaunch(self.executable, stream.0) }.result()?)
    }

    fn instantiate(&mut self, flags: u64) -> Result<()> {
        // SAFETY: the template is live, and the pointer is to a live field.
        let status =
            unsafe { sys::cuGraphInstantiateWithFlags(&mut self.executable, self.template, flags) };
        Ok(status.result()?)
    }

    fn build(arena: &Arena, script: &[Step]) -> Result<Self> {
        let mut template = null_mut();
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuGraphCreate(&mut template, 0) }.result()?;
        let mut graph = Self { template, executable: null_mut() };

        let body = &script[..script.len() - 1];
        let (mut nodes, mut ancestors) = (Vec::new(), Vec::<BTreeSet<usize>>::new());
        let predecessors = hazards::predecessors(arena.program, &arena.places, body);
        for (step, earlier) in body.iter().zip(predecessors) {
            let Step::Launch(launch) = step else { bail!("a recording holds only launches") };
            let (mut reached, mut parents) = (BTreeSet::new(), Vec::new());
            for index in earlier {
                if reached.insert(index) {
                    reached.extend(&ancestors[index]);
                    parents.push(nodes[index]);
                }
            }
            nodes.push(graph.add(&arena.call(launch)?, &parents)?);
            ancestors.push(reached);
        }
        graph.instantiate(0)?;
        Ok(graph)
    }

    fn add(&mut self, call: &Call, parents: &[sys::CUgraphNode]) -> Result<sys::CUgraphNode> {
        let mut parameters = call.parameters();
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: call.function.0,
            gridDimX: call.grid[0],
            gridDimY: call.grid[1],
            gridDimZ: 1,
            blockDimX: call.block[0],
            blockDimY: call.block[1],
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let first = parents.first().map_or(std::ptr::null(), |_| parents.as_ptr());
        let mut node = null_mut();
        // SAFETY: the parents are nodes of this graph, and the driver copies the arguments.
        let status = unsafe {
            sys::cuGraphAddKernelNode_v2(
                &mut node,
                self.template,
                first,
                parents.len(),
                &description,
            )
        };
        status.result()?;
        Ok(node)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of both.
        unsafe {
            if !self.executable.is_null() {
                sys::cuGraphExecDestroy(self.executable);
            }
            sys::cuGraphDestroy(self.template);
        }
    }
}
