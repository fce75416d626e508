//! The CUDA back end, on the raw driver.
//!
//! cudarc's safe layer tracks events per buffer and synchronises on drops, which is the runtime's
//! own job, so only its bindings are used. The device's primary context is shared with any other
//! CUDA code in the process.

mod cache;
mod compiler;
mod control;
mod driver;
mod graph;
mod module;
mod transfer;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

pub(crate) use compiler::Compiler;
use control::{BASE_WORDS, Control, Signal};
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUresult};
use driver::{check, cu};
use graph::Graph;
use module::{Geometry, Module};
use rustc_hash::FxHashMap;

use super::{Backend, Call, EventId, Expected, Kernel, Properties, Transfer};
use crate::error::{ErrorKind, Result};
use crate::ir::{KernelId, Space};
use crate::kernel::abi::Fault;
use crate::lower::{Batching, GraphId, Nanos};
use crate::region::Span;

/// The driver has eight hardware queues by default; more streams would share them.
const POOL_STREAMS: usize = 8;
const STREAMS: usize = POOL_STREAMS + 2;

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

#[derive(Clone, Copy)]
struct Stream {
    /// Null until first used.
    handle: sys::CUstream,
    /// The last thing on it is a brief kernel, which the next one may overlap.
    ends_in_brief_kernel: bool,
    /// The last thing on it raises this.
    signal: Option<Signal>,
}

struct Event {
    handle: sys::CUevent,
    /// Tells of completion about a microsecond before the driver does.
    signal: Option<Signal>,
}

pub(crate) struct Cuda {
    name: String,
    /// Programmatic dependent launch, from compute capability 9.0: a kernel's blocks start while
    /// the one before it runs, and wait for it on the device. It hides a third of the gap between
    /// kernels, but waiting blocks take room, so it is only for brief ones.
    can_overlap: bool,
    streams: [Stream; STREAMS],
    events: Vec<Event>,
    graphs: FxHashMap<GraphId, Graph>,
    graphs_built: usize,
    modules: Vec<Option<Module>>,
    control: Control,
    table: Vec<u64>,
    // Last, so that it is dropped last.
    context: Context,
}

// SAFETY: driver objects may be used from any thread whose current context is theirs, which `enter`
// sees to, and `&mut self` keeps graph calls from running at once.
unsafe impl Send for Cuda {}

fn module<'a>(modules: &'a [Option<Module>], call: &Call<'_>) -> &'a Module {
    modules[call.kernel.index()].as_ref().expect("only loaded kernels are launched")
}

impl Cuda {
    pub(crate) fn open(ordinal: usize) -> Result<(Self, Compiler)> {
        let (device, driver_version) = driver::find_device(ordinal)?;
        // SAFETY: the device exists, and the name's buffer is longer than the length given.
        unsafe {
            let attribute = |attribute| cu!(cuDeviceGetAttribute(=> attribute, device));
            let architecture = 10
                * attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let compiler = Compiler::new(architecture)?;
            // Cubins run on any driver of their major version or later.
            if compiler.version / 1000 > driver_version / 1000 {
                let (driver, needed) =
                    (driver::version_text(driver_version), driver::version_text(compiler.version));
                return Err(ErrorKind::DriverTooOld { driver, needed }.into());
            }
            let mut name = [0; 256];
            cu!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            let cuda = Self {
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned(),
                can_overlap: architecture >= 90,
                streams: [Stream { handle: null_mut(), ends_in_brief_kernel: false, signal: None };
                    STREAMS],
                events: Vec::new(),
                graphs: FxHashMap::default(),
                graphs_built: 0,
                modules: Vec::new(),
                control: Control::default(),
                table: Vec::new(),
                context: Context { device, handle: cu!(cuDevicePrimaryCtxRetain(=> device))? },
            };
            Ok((cuda, compiler))
        }
    }

    /// The stream, for something that is about to be put on it.
    fn stream(&mut self, index: usize) -> Result<sys::CUstream> {
        let stream = &mut self.streams[index];
        (stream.ends_in_brief_kernel, stream.signal) = (false, None);
        if stream.handle.is_null() {
            // SAFETY: the call has no preconditions.
            stream.handle = unsafe {
                cu!(cuStreamCreate(=> sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
            }?;
        }
        Ok(stream.handle)
    }

    fn event(&self, event: EventId) -> sys::CUevent {
        self.events[event.0 as usize].handle
    }

    /// # Safety
    /// The parameters must be those that `entry.cu` declares for the function, with valid addresses.
    unsafe fn enqueue(
        &mut self,
        stream: usize,
        Geometry { function, grid, block }: Geometry,
        parameters: &mut [*mut c_void],
        brief: bool,
    ) -> Result<()> {
        let overlap = self.can_overlap && brief && self.streams[stream].ends_in_brief_kernel;
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: 0,
            hStream: self.stream(stream)?,
            attrs: &mut attribute,
            numAttrs: overlap.into(),
        };
        // SAFETY: a brief kernel waits for the one before it, and the caller vouches for the rest.
        unsafe { cu!(cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut())) }?;
        self.streams[stream].ends_in_brief_kernel = brief;
        Ok(())
    }
}

impl Backend for Cuda {
    fn properties(&self) -> Properties {
        Properties {
            name: self.name.clone(),
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: POOL_STREAMS,
            is_gpu: true,
            checks_races: false,
        }
    }

    fn enter(&mut self) {
        self.context.make_current();
    }

    fn load(&mut self, id: KernelId, kernel: &Kernel) -> Result<()> {
        self.modules.push(None);
        self.control.prepare(kernel.translation.can_fault)?;
        self.modules[id.index()] = Some(Module::load(kernel)?);
        Ok(())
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
        let module = module(&self.modules, &calls[0]);
        let geometry = module.geometry(calls);
        let has_steps = calls[calls.len() - 1].after > 0;
        let counted_blocks = if has_steps { geometry.grid.iter().product() } else { 0 };
        let mut shared = self.control.parameter(0, expected.brief);
        if has_steps {
            shared = self.control.with_counters(shared, stream);
        }
        let mut parameters = module.parameters(&shared, calls, &mut self.table);
        // SAFETY: the module gave the parameters, and the caller vouches for the addresses.
        unsafe { self.enqueue(stream, geometry, &mut parameters, expected.brief) }?;
        self.control.count(stream, counted_blocks);
        Ok(())
    }

    unsafe fn round_trip(
        &mut self,
        stream: usize,
        [mut upload, download]: [Option<Transfer>; 2],
        call: Call<'_>,
        expected: Expected,
    ) -> Result<()> {
        let module = module(&self.modules, &call);
        let mut geometry = Geometry { function: module.round_trip, ..module.geometry(&[call]) };
        // SAFETY: the parameters are those of `ab_round_trip`, and the contracts are the same.
        unsafe {
            if geometry.function.is_null() {
                return super::round_trip_in_turn(self, stream, [upload, download], call, expected);
            }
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
            self.enqueue(stream, geometry, &mut parameters.map(<*const c_void>::cast_mut), true)?;
            self.control.count(stream, if blocks > 1 { blocks } else { 0 });
            self.streams[stream].signal = Some(signal);
        }
        Ok(())
    }

    unsafe fn copy(&mut self, stream: usize, transfer: Transfer) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { transfer::copy(self.stream(stream)?, transfer) }
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { transfer::zero(self.stream(stream)?, span) }
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        let flags = if timed {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        // SAFETY: the call has no preconditions.
        let handle = unsafe { cu!(cuEventCreate(=> flags as u32)) }?;
        self.events.push(Event { handle, signal: None });
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        self.events[event.0 as usize].signal = self.streams[stream].signal;
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuEventRecord(self.event(event), self.stream(stream)?)) }
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuStreamWaitEvent(self.stream(stream)?, self.event(event), 0)) }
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

    fn take_fault(&mut self, stream: usize, serial: u32) -> Option<Fault> {
        // SAFETY: the executor asks only about finished launches of kernels that can fault.
        let fault = unsafe { self.control.take_fault(serial, self.streams[stream].handle) };
        self.streams[stream].ends_in_brief_kernel &= fault.is_none();
        fault
    }

    fn build_graph(&mut self, id: GraphId, calls: &[Call<'_>], edges: &[(u32, u32)]) -> Result<()> {
        // Far fewer graphs than words are ever cached or in flight.
        self.graphs_built += 1;
        let log = self.control.parameter(1 + self.graphs_built % (BASE_WORDS - 1), true);
        self.graphs.insert(id, Graph::build(&self.modules, calls, edges, log, self.can_overlap)?);
        Ok(())
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        calls: &[Call<'_>],
        first_serial: u32,
    ) -> Result<()> {
        let stream = self.stream(stream)?;
        let graph = self.graphs.get_mut(&id).ok_or_else(super::no_graph)?;
        // SAFETY: lowering reuses an id only for nodes that fit, and the contracts are the same.
        unsafe { graph.launch(&self.modules, calls, first_serial, stream) }
    }

    fn destroy_graph(&mut self, id: GraphId) {
        self.graphs.remove(&id);
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.context.make_current();
        // SAFETY: these objects are ours, and nothing uses them again.
        unsafe {
            self.events.iter().for_each(|event| drop(cu!(cuEventDestroy_v2(event.handle))));
            for stream in self.streams.iter().filter(|stream| !stream.handle.is_null()) {
                // The reset of a fault's claim, or the end of a kernel that has signalled, may be left.
                let _ = cu!(cuStreamSynchronize(stream.handle));
                let _ = cu!(cuStreamDestroy_v2(stream.handle));
            }
        }
    }
}
