//! The CUDA back end, on the raw driver.
//!
//! cudarc's safe layer tracks events per buffer and synchronises on drops, which is the runtime's
//! own job, so only its bindings are used. The device's primary context is shared with any other
//! CUDA code in the process.

mod cache;
mod compiler;
mod driver;
mod faults;
mod graph;
mod module;
mod transfer;

use std::ffi::CStr;
use std::ptr::null_mut;

pub(crate) use compiler::Compiler;
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUresult};
use driver::{check, cu};
use faults::{BASE_WORDS, FaultLog};
use graph::Graph;
use module::{Geometry, Module};
use rustc_hash::FxHashMap;

use super::{Backend, Call, EventId, Expected, GraphNodes, Kernel, Properties, SERIALS_PER_STREAM};
use crate::error::{ErrorKind, Result};
use crate::ir::{KernelId, Space};
use crate::kernel::abi::Fault;
use crate::lower::{Batching, GraphId, Nanos};
use crate::region::Span;

pub(crate) fn xn(name: &str) -> Option<u32> {
    static X: std::sync::LazyLock<Vec<(String, u32)>> = std::sync::LazyLock::new(|| {
        std::env::var("AB_X")
            .unwrap_or_default()
            .split(',')
            .map(|p| {
                let (a, b) = p.split_once('=').unwrap_or((p, "1"));
                (a.to_owned(), b.parse().unwrap())
            })
            .collect()
    });
    X.iter().find(|(n, _)| n == name).map(|p| p.1)
}
pub(crate) fn x(name: &str) -> bool {
    xn(name).is_some()
}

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
}

pub(crate) struct Cuda {
    name: String,
    /// Programmatic dependent launch, from compute capability 9.0: a kernel's blocks start while
    /// the one before it runs, and wait for it on the device. It hides a third of the gap between
    /// kernels, but waiting blocks take room, so it is only for brief ones.
    can_overlap: bool,
    streams: [Stream; STREAMS],
    events: Vec<sys::CUevent>,
    graphs: FxHashMap<GraphId, Graph>,
    graphs_built: usize,
    modules: Vec<Option<Module>>,
    faults: FaultLog,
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
                streams: [Stream { handle: null_mut(), ends_in_brief_kernel: false }; STREAMS],
                events: Vec::new(),
                graphs: FxHashMap::default(),
                graphs_built: 0,
                modules: Vec::new(),
                faults: FaultLog::default(),
                table: Vec::new(),
                context: Context { device, handle: cu!(cuDevicePrimaryCtxRetain(=> device))? },
            };
            Ok((cuda, compiler))
        }
    }

    /// The stream, for something that is about to be put on it.
    fn stream(&mut self, index: usize) -> Result<sys::CUstream> {
        let stream = &mut self.streams[index];
        stream.ends_in_brief_kernel = false;
        if stream.handle.is_null() {
            // SAFETY: the call has no preconditions.
            stream.handle = unsafe {
                cu!(cuStreamCreate(=> sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
            }?;
        }
        Ok(stream.handle)
    }

    fn event(&self, event: EventId) -> sys::CUevent {
        self.events[event.0 as usize]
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
        if kernel.translation.can_fault {
            self.faults.allocate(STREAMS * SERIALS_PER_STREAM as usize)?;
        }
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
        let overlap = self.can_overlap
            && expected.brief
            && self.streams[stream].ends_in_brief_kernel
            && !x("NOSPDL");
        let handle = self.stream(stream)?;
        let (module, log) =
            (module(&self.modules, &calls[0]), self.faults.parameter(0, expected.brief));
        let Geometry { function, grid, block } = module.geometry(calls, calls.len() > 1);
        let mut parameters =
            module.parameters(&log, calls, (calls.len() > 1).then_some(&mut self.table));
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
            hStream: handle,
            attrs: &mut attribute,
            numAttrs: overlap.into(),
        };
        // SAFETY: the parameters are those that `entry.cu` declares, and every entry point waits
        // for the kernel before it. The caller vouches for the addresses.
        unsafe { cu!(cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut())) }?;
        self.streams[stream].ends_in_brief_kernel = expected.brief;
        Ok(())
    }

    unsafe fn copy(
        &mut self,
        stream: usize,
        space: Space,
        destination: Span,
        source: Span,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { transfer::copy(self.stream(stream)?, space, destination, source) }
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
        self.events.push(unsafe { cu!(cuEventCreate(=> flags as u32)) }?);
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuEventRecord(self.event(event), self.stream(stream)?)) }
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        // SAFETY: both objects live as long as `self`.
        unsafe { cu!(cuStreamWaitEvent(self.stream(stream)?, self.event(event), 0)) }
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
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
        let fault = unsafe { self.faults.take(serial, self.streams[stream].handle) };
        self.streams[stream].ends_in_brief_kernel &= fault.is_none();
        fault
    }

    fn build_graph(
        &mut self,
        id: GraphId,
        nodes: GraphNodes<'_>,
        edges: &[(u32, u32)],
    ) -> Result<()> {
        // Far fewer graphs than words are ever cached or in flight.
        self.graphs_built += 1;
        let log = self.faults.parameter(1 + self.graphs_built % (BASE_WORDS - 1), true);
        self.graphs.insert(
            id,
            Graph::build(&self.modules, nodes, edges, log, self.can_overlap && !x("NOGPDL"))?,
        );
        Ok(())
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        nodes: GraphNodes<'_>,
        first_serial: u32,
    ) -> Result<()> {
        let stream = self.stream(stream)?;
        let graph = self.graphs.get_mut(&id).ok_or_else(super::no_graph)?;
        // SAFETY: lowering reuses an id only for nodes that fit, and the contracts are the same.
        unsafe { graph.launch(&self.modules, nodes, first_serial, stream) }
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
            self.events.iter().for_each(|&event| drop(cu!(cuEventDestroy_v2(event))));
            for stream in self.streams.iter().filter(|stream| !stream.handle.is_null()) {
                // Only the reset of a fault's claim can still be on it.
                let _ = cu!(cuStreamSynchronize(stream.handle));
                let _ = cu!(cuStreamDestroy_v2(stream.handle));
            }
        }
    }
}
