//! The stream that a native command's closure gets, with the state and memory that stay with it.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::fmt;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{CudaContext, CudaStream};
use rustc_hash::FxHashMap;

use super::control::LaunchParameter;
use super::driver::cu;
use super::foreign::StatusModule;
use super::functions::Functions;
use super::memory::Allocation;
use crate::backend::Call;
use crate::error::{ErrorKind, Result};
use crate::foreign::NativeResult;
use crate::ir::Space;
use crate::kernel::abi::TAG;
use crate::unwind::drop_quietly;

/// The CUDA stream of a [native command](crate::Handler::native).
///
/// Work that is put on it follows all that the command depends on, and the command ends with that
/// work. The device's primary context is current.
pub struct NativeStream {
    stream: Arc<CudaStream>,
    states: RefCell<FxHashMap<TypeId, Rc<dyn Any>>>,
    functions: Rc<Functions>,
    /// Graphs may hold their addresses, so none is freed before the runtime ends.
    blocks: RefCell<Vec<Allocation>>,
    scratch: Cell<(*mut u8, usize)>,
    status: Cell<*mut i32>,
    has_status: Cell<bool>,
    /// The graph that the stream is being captured into, or null.
    graph: Cell<sys::CUgraph>,
    /// The driver has destroyed that graph, as it does when a capture fails.
    graph_is_gone: Cell<bool>,
}

impl NativeStream {
    /// # Safety
    /// The stream must be one of this device's primary context, and outlive the result.
    pub(super) unsafe fn new(
        ordinal: usize,
        stream: sys::CUstream,
        functions: Rc<Functions>,
    ) -> Result<Self> {
        let context = CudaContext::new(ordinal).map_err(super::driver::from_cudarc)?;
        // SAFETY: the runtime does the ordering, and the caller vouches for the stream.
        let stream = unsafe {
            context.disable_event_tracking();
            context.wrap_borrowed_stream(stream)
        };
        Ok(Self {
            stream,
            states: RefCell::default(),
            functions,
            blocks: RefCell::default(),
            scratch: Cell::new((null_mut(), 0)),
            status: Cell::new(null_mut()),
            has_status: Cell::new(false),
            graph: Cell::new(null_mut()),
            graph_is_gone: Cell::new(false),
        })
    }

    /// The driver's handle, which is also the runtime API's `cudaStream_t`.
    pub fn raw(&self) -> sys::CUstream {
        self.stream.cu_stream()
    }

    /// The stream for cudarc's safe calls, with cudarc's own event tracking off.
    pub fn cudarc(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Makes another stream part of the command while `enqueue` runs: what is put on it meanwhile
    /// follows the command's earlier work, and precedes its later work. Nothing blocks.
    pub fn detour<R>(
        &self,
        other: &CudaStream,
        enqueue: impl FnOnce() -> NativeResult<R>,
    ) -> NativeResult<R> {
        other.join(&self.stream)?;
        let outcome = enqueue();
        self.stream.join(other)?;
        outcome
    }

    /// This stream's value of type `S`, such as a library's handle. `create` makes it on first use,
    /// outside any capture, and it is dropped when the runtime ends.
    pub fn state<S: Send + 'static>(
        &self,
        create: impl FnOnce() -> NativeResult<S>,
    ) -> NativeResult<&S> {
        let known = self.states.borrow().get(&TypeId::of::<S>()).cloned();
        let state = match known {
            Some(state) => state,
            None => {
                let state = self.outside_capture(create)??;
                self.states.borrow_mut().entry(TypeId::of::<S>()).or_insert(Rc::new(state)).clone()
            }
        };
        let state: *const S = state.downcast_ref().expect("it is filed under its type");
        // SAFETY: the map keeps each value, unmoved, for as long as `self` lives.
        Ok(unsafe { &*state })
    }

    /// A kernel in CUDA C++ for the command to launch itself. It is compiled, or taken from the
    /// disk cache, on first use.
    pub fn function(
        &self,
        source: &'static str,
        name: &'static str,
    ) -> NativeResult<sys::CUfunction> {
        match self.functions.get(source, name) {
            Some(function) => Ok(function),
            None => Ok(self.outside_capture(|| self.functions.load(source, name))??),
        }
    }

    /// Device memory that lives as long as the runtime, such as a workspace for a
    /// [`state`](Self::state). It is aligned to 256 bytes, and not initialised.
    pub fn allocate(&self, bytes: usize) -> NativeResult<*mut u8> {
        // A relaxed capture allows this.
        let block = Allocation::new(Space::Device, bytes.max(1))?;
        let start = block.address as *mut u8;
        self.blocks.borrow_mut().push(block);
        Ok(start)
    }

    /// Device memory for this command's work alone; later commands get the same. It is aligned to
    /// 256 bytes, and not initialised.
    pub fn scratch(&self, bytes: usize) -> NativeResult<*mut u8> {
        let (start, len) = self.scratch.get();
        if start.is_null() || len < bytes {
            // Doubling bounds the blocks that are left behind.
            let len = bytes.max(2 * len);
            self.scratch.set((self.allocate(len)?, len));
        }
        Ok(self.scratch.get().0)
    }

    /// A word of device memory that is zero. If the command's work leaves anything else in it, the
    /// command fails. It must have [`explain_status`](crate::NativeCommand::explain_status).
    pub fn status(&self) -> NativeResult<*mut i32> {
        if !self.has_status.get() {
            return Err("a command that uses its status needs `explain_status`".into());
        }
        if self.status.get().is_null() {
            let word = self.allocate(size_of::<i32>())?;
            // SAFETY: the word was just allocated.
            self.outside_capture(|| unsafe {
                cu!(cuMemsetD32Async(word as u64, 0, 1, self.raw()))
            })??;
            self.status.set(word.cast());
        }
        Ok(self.status.get())
    }

    /// Runs a command's closure, and then passes its status on.
    ///
    /// # Safety
    /// As for any launch.
    pub(super) unsafe fn run(
        &self,
        call: &Call<'_>,
        module: Option<&StatusModule>,
        mut shared: LaunchParameter,
    ) -> Result<()> {
        self.has_status.set(module.is_some());
        let outcome =
            call.closures.expect("a native command has closures").enqueue(self, call.record);
        let context = self.stream.context();
        // SAFETY: the context is retained. The closure may have used another device.
        unsafe { cu!(cuCtxSetCurrent(context.cu_ctx())) }?;
        // cudarc keeps the errors of destructors for its next call, which would be another command's.
        let outcome = outcome.and(context.check_err().map_err(super::driver::from_cudarc));
        let (mut serial, mut status) = (call.record[TAG] as u32, self.status.get());
        let Some(module) = module.filter(|_| !status.is_null()) else { return outcome };
        let mut parameters =
            [(&raw mut shared).cast(), (&raw mut serial).cast(), (&raw mut status).cast()];
        // SAFETY: these are the parameters of `ab_report`.
        outcome.and(unsafe {
            cu!(cuLaunchKernel(
                module.report,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                self.raw(),
                parameters.as_mut_ptr(),
                null_mut()
            ))
        })
    }

    /// Adds what `enqueue` puts on the stream to a graph, after the nodes given. Returns the nodes
    /// that later ones must follow. If the graph does not survive a failure, it is set to null.
    pub(super) fn capture(
        &self,
        graph: &mut sys::CUgraph,
        after: &[sys::CUgraphNode],
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<sys::CUgraphNode>> {
        self.begin_capture(*graph, after)?;
        let outcome = enqueue();
        let tails = self.end_capture();
        if self.graph_is_gone.take() {
            *graph = null_mut();
        }
        outcome.and(tails)
    }

    /// A relaxed capture leaves other threads, and allocation on this one, alone.
    fn begin_capture(&self, graph: sys::CUgraph, after: &[sys::CUgraphNode]) -> Result<()> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let nodes = if after.is_empty() { null() } else { after.as_ptr() };
        // SAFETY: the nodes are the graph's, and their number is given.
        unsafe {
            cu!(cuStreamBeginCaptureToGraph(self.raw(), graph, nodes, null(), after.len(), mode))
        }?;
        self.graph.set(graph);
        Ok(())
    }

    fn end_capture(&self) -> Result<Vec<sys::CUgraphNode>> {
        let mut graph = self.graph.replace(null_mut());
        let had_graph = !graph.is_null();
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut nodes, mut edges, mut len) = (null(), null(), 0);
        // SAFETY: the nodes are valid while the capture is active, and are copied before it ends.
        unsafe {
            let asked = cu!(cuStreamGetCaptureInfo_v3(
                self.raw(),
                &mut status,
                null_mut(),
                null_mut(),
                &mut nodes,
                &mut edges,
                &mut len
            ));
            let is_active =
                asked.is_ok() && status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
            let tails = is_active.then(|| (0..len).map(|index| *nodes.add(index)).collect());
            cu!(cuStreamEndCapture(self.raw(), &mut graph))
                .inspect_err(|_| self.graph_is_gone.update(|is_gone| is_gone || had_graph))?;
            let ended =
                || ErrorKind::Device { call: "stream capture", message: "it was cut short".into() };
            Ok(tails.ok_or_else(ended)?)
        }
    }

    /// Runs what must happen once and for real, and not in each launch of a graph.
    fn outside_capture<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        let graph = self.graph.get();
        if graph.is_null() {
            return Ok(work());
        }
        let tails = self.end_capture()?;
        let outcome = work();
        // SAFETY: the stream lives. It has only this work, which the graph's stream would not wait for.
        unsafe { cu!(cuStreamSynchronize(self.raw())) }?;
        self.begin_capture(graph, &tails).map(|()| outcome)
    }
}

impl fmt::Debug for NativeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NativeStream").field(&self.raw()).finish()
    }
}

impl Drop for NativeStream {
    fn drop(&mut self) {
        drop_quietly(self.states.take());
    }
}
