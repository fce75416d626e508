//! The CUDA back end, on the raw driver.
//!
//! cudarc's safe layer tracks events per buffer and synchronises on drops, which is the runtime's
//! own job, so only its bindings are used. The device's primary context is shared with any other
//! CUDA code in the process.

mod cache;
mod clock;
mod code;
mod compiler;
mod control;
pub(crate) mod discovery;
mod driver;
mod foreign;
mod graph;
mod interop;
mod library;
mod module;
mod native;
mod signature;
mod stream;
mod transfer;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Instant;

use clock::Clock;
use code::Code;
pub(crate) use compiler::Compiler;
use control::{BASE_WORDS, Control, Signal};
pub use cudarc;
pub use cudarc::driver::LaunchConfig;
use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use driver::{check, cu};
use graph::Graph;
pub use interop::LentSlice;
pub(crate) use interop::{CudaSlice, CudaStream, Marker, check_device, import};
pub use library::load_cuda_library;
use module::{Geometry, Module};
pub use native::NativeStream;
use rustc_hash::FxHashMap;
use stream::Stream;

use super::{Backend, Call, EventId, Expected, Failure, GraphNode, Kernel, Properties, Transfer};
use crate::api::DeviceInfo;
use crate::error::{ErrorKind, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{KernelId, Space};
use crate::lower::{Batching, GraphId, MAX_POOL, Nanos, SPECIAL_STREAMS, is_urgent_stream};
use crate::region::Span;

/// The driver has eight hardware queues by default; more streams would share them.
const POOL_STREAMS: usize = 8;

/// A reference to the primary context.
struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
}

impl Context {
    fn make_current(&self) {
        // SAFETY: the context is retained. If this fails, so does the next call, with the reason.
        unsafe {
            if cu!(cuCtxGetCurrent(=>)).ok() != Some(self.handle) {
                let _ = cu!(cuCtxSetCurrent(self.handle));
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes our one retain, after all that used the context is gone.
        let _ = unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

struct Event {
    handle: sys::CUevent,
    /// When it was last recorded, if it is timed.
    recorded: Option<Instant>,
    /// Tells of completion about a microsecond before the driver does.
    signal: Option<Signal>,
}

pub(crate) struct Cuda {
    info: DeviceInfo,
    ordinal: usize,
    max_priority: u8,
    /// Programmatic dependent launch, from compute capability 9.0: a kernel's blocks start while
    /// the one before it runs, and wait for it on the device. It hides a third of the gap between
    /// kernels, but waiting blocks take room, so it is only for brief ones.
    can_overlap: bool,
    streams: Vec<Stream>,
    /// The streams that graphs are captured on.
    lanes: Vec<Stream>,
    events: Vec<Event>,
    /// With the word that holds each one's first serial.
    graphs: FxHashMap<GraphId, (Graph, usize)>,
    /// Longest unused first, since a destroyed graph may still be running.
    free_base_words: VecDeque<usize>,
    codes: Vec<Code>,
    control: Control,
    clock: Clock,
    table: Vec<u64>,
    // Last, so that it is dropped last.
    context: Context,
}

// SAFETY: driver objects may be used from any thread whose current context is theirs, which `enter`
// sees to, and `&mut self` keeps graph calls from running at once.
unsafe impl Send for Cuda {}

impl Cuda {
    pub(crate) fn open(ordinal: usize, pool: Option<usize>) -> Result<(Self, Compiler)> {
        let ((device, driver_version), info) =
            (driver::find_device(ordinal)?, discovery::describe(ordinal)?);
        let (major, minor) = info.compute_capability.expect("a GPU has one");
        let compiler = Compiler::new((10 * major + minor) as i32)?;
        // Cubins run on any driver of their major version or later.
        if compiler.version / 1000 > driver_version / 1000 {
            let (driver, needed) =
                (driver::version_text(driver_version), driver::version_text(compiler.version));
            return Err(ErrorKind::DriverTooOld { driver, needed }.into());
        }
        // SAFETY: the device exists.
        let handle = unsafe { cu!(cuDevicePrimaryCtxRetain(=> device)) }?;
        let context = Context { device, handle };
        context.make_current();
        // The driver's priorities are more urgent the lower they are.
        let mut greatest = 0;
        // SAFETY: the call only writes its results.
        unsafe { cu!(cuCtxGetStreamPriorityRange(=> &mut greatest)) }?;
        let streams = |pool: usize| {
            let stream = |index| {
                Stream::new(ordinal, if is_urgent_stream(index, pool) { greatest } else { 0 })
            };
            (0..pool + SPECIAL_STREAMS).map(stream).collect()
        };
        let cuda = Self {
            info,
            ordinal,
            max_priority: greatest.unsigned_abs() as u8,
            can_overlap: major >= 9,
            streams: streams(pool.unwrap_or(POOL_STREAMS)),
            lanes: streams(MAX_POOL),
            events: Vec::new(),
            graphs: FxHashMap::default(),
            free_base_words: (1..BASE_WORDS).collect(),
            codes: Vec::new(),
            control: Control::default(),
            clock: Clock::start()?,
            table: Vec::new(),
            context,
        };
        Ok((cuda, compiler))
    }

    fn event(&self, event: EventId) -> sys::CUevent {
        self.events[event.0 as usize].handle
    }
}

impl Backend for Cuda {
    fn properties(&self) -> Properties {
        Properties {
            info: self.info.clone(),
            max_priority: self.max_priority,
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: self.streams.len() - SPECIAL_STREAMS,
            gpu: Some(self.ordinal),
            family: 1,
            checks_races: false,
        }
    }

    fn enter(&mut self) {
        self.context.make_current();
    }

    fn load(&mut self, id: KernelId, kernel: &Kernel) -> Result<()> {
        self.codes.push(Code::Missing);
        self.control.prepare(kernel.translation.can_fault)?;
        self.codes[id.index()] = Code::Translated(Module::load(kernel)?);
        Ok(())
    }

    fn load_foreign(&mut self, id: KernelId, foreign: &Foreign) -> Result<Interface> {
        self.codes.push(Code::Missing);
        let (code, interface) = foreign::load(foreign, self.context.device)?;
        self.control.prepare(interface.can_fault)?;
        self.codes[id.index()] = code;
        Ok(interface)
    }

    fn allocate(&mut self, space: Space, bytes: usize) -> Result<u64> {
        let (mut device, mut host, mut available, mut total) = (0, null_mut(), 0, 0);
        // SAFETY: each call only writes its results.
        unsafe {
            let (call, status, memory) = match space {
                Space::Device => ("cuMemAlloc", sys::cuMemAlloc_v2(&mut device, bytes), "device"),
                Space::Host => (
                    "cuMemHostAlloc",
                    sys::cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP),
                    "pinned",
                ),
            };
            if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                if space == Space::Device {
                    cu!(cuMemGetInfo_v2(&mut available, &mut total))?;
                }
                return Err(ErrorKind::OutOfMemory { memory, requested: bytes, available }.into());
            }
            check(call, status).map(|()| device | host as u64)
        }
    }

    unsafe fn free(&mut self, space: Space, address: u64, _: usize) {
        // SAFETY: the block is ours and unused. Freeing fails only with the context.
        let _ = unsafe {
            match space {
                Space::Device => cu!(cuMemFree_v2(address)),
                Space::Host => cu!(cuMemFreeHost(address as *mut _)),
            }
        };
    }

    unsafe fn launch(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        expected: Expected,
    ) -> Result<()> {
        let code = &self.codes[calls[0].kernel.index()];
        let mut shared = self.control.parameter(0, expected.brief);
        if let Code::Native(status) = code {
            // SAFETY: the contracts are the same.
            return unsafe {
                self.streams[stream].native()?.run(&calls[0], status.as_ref(), shared)
            };
        }
        let has_steps = calls[calls.len() - 1].after > 0;
        if has_steps {
            shared = self.control.with_counters(shared, stream);
        }
        let overlap = self.can_overlap && expected.brief && code.can_start_early();
        code.with_parameters(&shared, calls, &mut self.table, |geometry, parameters| {
            let counted_blocks = if has_steps { geometry.grid.iter().product() } else { 0 };
            // SAFETY: the code gave the parameters, and the caller vouches for the addresses.
            unsafe {
                self.streams[stream].launch(geometry, parameters, overlap, expected.priority)
            }?;
            self.control.count(stream, counted_blocks);
            Ok(())
        })
    }

    unsafe fn round_trip(
        &mut self,
        stream: usize,
        [mut upload, download]: [Option<Transfer>; 2],
        call: Call<'_>,
        expected: Expected,
    ) -> Result<()> {
        // SAFETY: the parameters are those of `ab_round_trip`, and the contracts are the same.
        unsafe {
            let mut geometry = match &self.codes[call.kernel.index()] {
                Code::Translated(module) if !module.round_trip.is_null() => {
                    Geometry { function: module.round_trip, ..module.geometry(&[call]) }
                }
                _ => {
                    return super::round_trip_in_turn(
                        self,
                        stream,
                        [upload, download],
                        call,
                        expected,
                    );
                }
            };
            // Several blocks would all have to wait for the upload.
            let blocks: u32 = geometry.grid.iter().product();
            upload
                .take_if(|_| blocks > 1)
                .into_iter()
                .try_for_each(|upload| self.copy(stream, upload))?;
            // A kernel of a few work-items still needs threads for its copies.
            geometry.block[0] = module::BLOCK_THREADS as u32 / geometry.block[1];
            let signal = self.control.next_signal(stream);
            let shared = self.control.with_counters(self.control.parameter(0, true), stream);
            let trip = signal.parameter([upload, download]);
            let parameters = [
                (&raw const shared).cast::<c_void>(),
                call.record.as_ptr().cast(),
                (&raw const trip).cast(),
            ];
            let parameters = &mut parameters.map(<*const c_void>::cast_mut);
            self.streams[stream].launch(geometry, parameters, self.can_overlap, 0)?;
            self.control.count(stream, if blocks > 1 { blocks } else { 0 });
            self.streams[stream].signal = Some(signal);
        }
        Ok(())
    }

    unsafe fn copy(&mut self, stream: usize, transfer: Transfer) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { transfer::copy(self.streams[stream].extend()?, transfer) }
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { transfer::zero(self.streams[stream].extend()?, span) }
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        let flags = if timed {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        // SAFETY: the call has no preconditions.
        let handle = unsafe { cu!(cuEventCreate(=> flags as u32)) }?;
        self.events.push(Event { handle, recorded: timed.then(Instant::now), signal: None });
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        let Event { recorded, signal, .. } = &mut self.events[event.0 as usize];
        (*recorded, *signal) = (recorded.map(|_| Instant::now()), self.streams[stream].signal);
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuEventRecord(self.event(event), self.streams[stream].extend()?)) }
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuStreamWaitEvent(self.streams[stream].extend()?, self.event(event), 0)) }
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
        // SAFETY: the signal came from `self.control`.
        if self.events[event.0 as usize].signal.is_some_and(|signal| unsafe { signal.is_raised() })
        {
            return Ok(true);
        }
        // SAFETY: the event lives as long as `self`.
        match unsafe { sys::cuEventQuery(self.event(event)) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos> {
        // SAFETY: the events live as long as `self`.
        let milliseconds =
            unsafe { cu!(cuEventElapsedTime_v2(=> self.event(start), self.event(end))) }?;
        Ok((milliseconds * 1e6) as Nanos)
    }

    fn reached_at(&mut self, event: EventId) -> Result<Instant> {
        let Event { handle, recorded, .. } = &mut self.events[event.0 as usize];
        self.clock.time_of(handle, recorded.expect("the event is timed"))
    }

    fn take_fault(&mut self, stream: usize, serial: u32) -> Option<Failure> {
        // SAFETY: the executor asks only about finished launches of kernels that can fault.
        let fault = unsafe { self.control.take_fault(serial, self.streams[stream].handle) };
        self.streams[stream].ends_in_brief_kernel &= fault.is_none();
        fault
    }

    fn build_graph(
        &mut self,
        id: GraphId,
        nodes: &[GraphNode<'_>],
        edges: &[(u32, u32)],
    ) -> Result<()> {
        // Keeping half the words unused gives destroyed graphs time to finish.
        let limit = BASE_WORDS / 2;
        if self.graphs.len() == limit {
            return Err(ErrorKind::Limit { what: "graphs", limit, actual: limit + 1 }.into());
        }
        let (word, overlap) = (self.free_base_words[0], self.can_overlap);
        let shared = self.control.parameter(word, true);
        let graph = Graph::build(&self.codes, &mut self.lanes, (nodes, edges), shared, overlap)?;
        self.free_base_words.pop_front();
        self.graphs.insert(id, (graph, word));
        Ok(())
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        patches: &[Call<'_>],
        first_serial: u32,
    ) -> Result<()> {
        let stream = self.streams[stream].extend()?;
        let (graph, _) = self.graphs.get_mut(&id).ok_or_else(super::no_graph)?;
        // SAFETY: lowering reuses an id only for nodes that fit, and the contracts are the same.
        unsafe { graph.launch(&self.codes, patches, first_serial, stream) }
    }

    fn destroy_graph(&mut self, id: GraphId) {
        self.free_base_words.extend(self.graphs.remove(&id).map(|(_, word)| word));
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.context.make_current();
        // SAFETY: the events are ours, and nothing uses them again.
        self.events.iter().for_each(|event| drop(unsafe { cu!(cuEventDestroy_v2(event.handle)) }));
    }
}
