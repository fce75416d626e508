//! The CUDA back end, on the raw driver.
//!
//! cudarc's safe layer tracks events per buffer and synchronises on drops, which is the runtime's
//! own job, so only its bindings are used. The device's primary context is shared with any other
//! CUDA code in the process. Each method that calls the driver enters that context itself.

mod cache;
mod clock;
mod code;
mod compiler;
mod context;
mod control;
pub(crate) mod discovery;
mod driver;
mod event;
mod foreign;
mod functions;
mod graph;
mod graphs;
mod interop;
mod library;
mod memory;
mod module;
mod native;
mod signature;
mod stream;
mod transfer;
mod workspaces;

use std::ffi::c_void;
use std::rc::Rc;
use std::time::Instant;

use clock::Clock;
use code::Code;
pub(crate) use compiler::Compiler;
use context::{Context, Entered, Relaxed};
use control::{Control, Signal};
pub use cudarc;
pub use cudarc::driver::LaunchConfig;
use driver::cu;
use event::Event;
use functions::Functions;
use graph::Resources;
use graphs::Graphs;
pub use interop::LentSlice;
pub(crate) use interop::{CudaSlice, CudaStream, Marker, check_device, import};
pub use library::load_cuda_library;
use module::{Geometry, Module};
pub use native::NativeStream;
use stream::Stream;
use transfer::Way;

use super::{Backend, Call, EventId, Expected, Failure, GraphNode, Kernel, Properties, Transfer};
use crate::api::DeviceInfo;
use crate::error::{ErrorKind, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{KernelId, Space};
use crate::lower::{Batching, GraphId, MAX_POOL, Nanos, SPECIAL_STREAMS, is_urgent_stream};
use crate::region::Span;

/// The driver has eight hardware queues by default; more streams would share them.
const POOL_STREAMS: usize = 8;

struct Mark {
    event: Event,
    /// When it was last recorded, if it is timed.
    recorded: Option<Instant>,
    /// Tells of completion about a microsecond before the driver does.
    signal: Option<Signal>,
}

pub(crate) struct Cuda {
    info: DeviceInfo,
    max_priority: u8,
    /// Programmatic dependent launch, from compute capability 9.0: a kernel's blocks start while
    /// the one before it runs, and wait for it on the device. It hides a third of the gap between
    /// kernels, but waiting blocks take room, so it is only for brief ones.
    can_overlap: bool,
    streams: Vec<Stream>,
    marks: Vec<Mark>,
    graphs: Graphs,
    codes: Vec<Code>,
    control: Control,
    clock: Clock,
    table: Vec<u64>,
    /// The GPUs that it may copy from.
    peers: Vec<Context>,
    // Last, so that the context is current and alive while the other fields are dropped.
    while_dropping: Option<(Entered, Relaxed)>,
    context: Context,
}

// SAFETY: driver objects may be used from any thread that has entered their context, and `&mut self`
// keeps graph calls from running at once. All that share an `Rc` are within it.
unsafe impl Send for Cuda {}

impl Cuda {
    pub(crate) fn open(ordinal: usize, pool: Option<usize>) -> Result<(Self, Compiler)> {
        let ((_, driver_version), info) =
            (driver::find_device(ordinal)?, discovery::describe(ordinal)?);
        let (major, minor) = info.compute_capability.expect("a GPU has one");
        let compiler = Compiler::new((10 * major + minor) as i32)?;
        // Cubins run on any driver of their major version or later.
        if compiler.version / 1000 > driver_version / 1000 {
            let (driver, needed) =
                (driver::version_text(driver_version), driver::version_text(compiler.version));
            return Err(ErrorKind::DriverTooOld { driver, needed }.into());
        }
        let context = Context::retain(ordinal)?;
        let _entered = context.enter();
        // The driver's priorities are more urgent the lower they are.
        let mut greatest = 0;
        // SAFETY: the call only writes its results.
        unsafe { cu!(cuCtxGetStreamPriorityRange(=> &mut greatest)) }?;
        let functions = Rc::new(Functions::new(compiler.clone(), context.device));
        let streams = |pool: usize| {
            let stream = |index| {
                let priority = if is_urgent_stream(index, pool) { greatest } else { 0 };
                Stream::new(ordinal, priority, functions.clone())
            };
            (0..pool + SPECIAL_STREAMS).map(stream).collect()
        };
        let can_overlap = major >= 9;
        let cuda = Self {
            info,
            max_priority: greatest.unsigned_abs() as u8,
            can_overlap,
            streams: streams(pool.unwrap_or(POOL_STREAMS)),
            marks: Vec::new(),
            graphs: Graphs::new(streams(MAX_POOL), can_overlap),
            codes: Vec::new(),
            control: Control::default(),
            clock: Clock::default(),
            table: Vec::new(),
            peers: Vec::new(),
            while_dropping: None,
            context,
        };
        Ok((cuda, compiler))
    }

    /// Makes a call that the order of work rests on. After a failure the executor gives up on all
    /// that is in flight and lets go of its memory, so that work is waited for here. A lost context
    /// has stopped it already, and makes these waits fail at once.
    #[inline]
    fn ordering<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _entered = self.context.enter_to_enqueue();
        call(self).inspect_err(|_| {
            let _relaxed = Relaxed::new();
            self.streams.iter().for_each(Stream::drain);
        })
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
            gpu: Some(self.context.ordinal),
            family: 1,
            checks_races: false,
        }
    }

    fn load(&mut self, id: KernelId, kernel: &Kernel) -> Result<()> {
        let _entered = self.context.enter();
        self.codes.push(Code::Missing);
        self.control.prepare(kernel.translation.can_fault)?;
        if kernel.translation.blocks.most.is_some() {
            self.control.workspaces.prepare()?;
        }
        self.codes[id.index()] = Code::Translated(Module::load(kernel)?);
        Ok(())
    }

    fn load_foreign(&mut self, id: KernelId, foreign: &Foreign) -> Result<Interface> {
        let _entered = self.context.enter();
        self.codes.push(Code::Missing);
        let (code, interface) = foreign::load(foreign, self.context.device)?;
        self.control.prepare(interface.can_fault)?;
        self.codes[id.index()] = code;
        Ok(interface)
    }

    /// A second device on the same card is a peer too, so that one card exercises the same calls.
    fn meet(&mut self, peer: usize) {
        // A GPU that is in use has its context already, so retaining that does not fail.
        if self.peers.iter().all(|known| known.ordinal != peer)
            && let Ok(peer) = Context::retain(peer)
        {
            self.context.reach(&peer);
            self.peers.push(peer);
        }
    }

    fn free_memory(&mut self) -> usize {
        let _entered = self.context.enter();
        // It fails only with the context. The allocation that follows then says so.
        memory::available().unwrap_or(usize::MAX)
    }

    fn allocate(&mut self, space: Space, bytes: usize) -> Result<u64> {
        let _entered = self.context.enter();
        memory::allocate(space, bytes)
    }

    unsafe fn free(&mut self, space: Space, address: u64, _: usize) {
        let _entered = self.context.enter();
        // SAFETY: the contracts are the same.
        unsafe { memory::free(space, address) }
    }

    unsafe fn launch(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        expected: Expected,
    ) -> Result<()> {
        let _entered = self.context.enter_to_enqueue();
        let code = &self.codes[calls[0].kernel.index()];
        let mut shared = self.control.parameter(0, expected.brief);
        if let Code::Native(status) = code {
            let _relaxed = Relaxed::new();
            // SAFETY: the contracts are the same.
            return unsafe {
                self.streams[stream].native()?.run(&calls[0], status.as_ref(), shared)
            };
        }
        let has_steps = calls[calls.len() - 1].after > 0;
        if has_steps {
            shared = self.control.with_counters(shared, stream);
        } else if code.needs_workspace(calls) {
            shared = shared.with_workspace(self.control.workspaces.of_stream(stream));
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
        let _entered = self.context.enter_to_enqueue();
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
        let _entered = self.context.enter_to_enqueue();
        let way = Way::of(&transfer, &self.context, &self.peers)?;
        // SAFETY: the contracts are the same.
        unsafe { transfer::copy(self.streams[stream].extend()?, way, transfer) }
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        let _entered = self.context.enter_to_enqueue();
        // SAFETY: the contracts are the same.
        unsafe { transfer::zero(self.streams[stream].extend()?, span) }
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        let event = self.ordering(|_| Event::new(timed))?;
        self.marks.push(Mark { event, recorded: timed.then(Instant::now), signal: None });
        Ok(EventId(self.marks.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        self.ordering(|Self { marks, streams, .. }| {
            let Mark { event, recorded, signal } = &mut marks[event.0 as usize];
            (*recorded, *signal) = (recorded.map(|_| Instant::now()), streams[stream].signal);
            // SAFETY: the stream lives as long as `self`.
            unsafe { event.record(streams[stream].extend()?) }
        })
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.ordering(|Self { marks, streams, .. }| unsafe {
            marks[event.0 as usize].event.hold_up(streams[stream].extend()?)
        })
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
        let index = event.0 as usize;
        // SAFETY: the signal came from `self.control`.
        if self.marks[index].signal.is_some_and(|signal| unsafe { signal.is_raised() }) {
            return Ok(true);
        }
        self.ordering(|cuda| {
            let _relaxed = Relaxed::new();
            cuda.marks[index].event.is_reached()
        })
    }

    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos> {
        let _entered = self.context.enter();
        let [start, end] = [start, end].map(|event| &self.marks[event.0 as usize].event);
        Ok((start.milliseconds_to(end)? * 1e6) as Nanos)
    }

    fn reached_at(&mut self, event: EventId) -> Result<Instant> {
        let _entered = self.context.enter();
        let Mark { event, recorded, .. } = &mut self.marks[event.0 as usize];
        self.clock.time_of(event, recorded.expect("the event is timed"))
    }

    fn take_fault(&mut self, stream: usize, serial: u32) -> Option<Failure> {
        // SAFETY: the executor asks only about finished launches of kernels that can fault.
        let fault = unsafe { self.control.take_fault(serial) }?;
        let _entered = self.context.enter();
        // SAFETY: the serial is that stream's. These fail only with the context, which the next poll
        // reports.
        let _ = (self.streams[stream].extend())
            .and_then(|stream| unsafe { self.control.reset_claim(serial, stream) });
        Some(fault)
    }

    fn build_graph(
        &mut self,
        id: GraphId,
        nodes: &[GraphNode<'_>],
        edges: &[(u32, u32)],
    ) -> Result<()> {
        let _entered = self.context.enter();
        self.graphs.destroy(id, &mut self.streams);
        self.graphs.build(id, (nodes, edges), &self.codes, &mut self.control)
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        patches: &[Call<'_>],
        first_serial: u32,
    ) -> Result<()> {
        let _entered = self.context.enter();
        let resources = Resources { codes: &self.codes, workspaces: &mut self.control.workspaces };
        // SAFETY: lowering reuses an id only for nodes that fit, and the contracts are the same.
        unsafe {
            self.graphs.launch(id, resources, (patches, first_serial), (&mut self.streams, stream))
        }
    }

    fn destroy_graph(&mut self, id: GraphId) {
        let _entered = self.context.enter();
        self.graphs.destroy(id, &mut self.streams);
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.while_dropping = Some(self.context.enter());
        // The reset of a fault's claim, or the end of a kernel that has signalled, may be left.
        self.streams.iter().for_each(Stream::drain);
    }
}
