//! Thin owners of the CUDA driver's objects, and the kernels in `peers`.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null_mut};

use anyhow::{Result, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUstream_flags};
use cudarc::nvrtc;

use crate::program::Kernel;

const SOURCE: &str = concat!(
    include_str!("../../peers/ticks.h"),
    include_str!("../../peers/kernels.cuh"),
    include_str!("../../peers/cg.cuh"),
    include_str!("../../peers/cholesky.cuh"),
);

pub(crate) const MOST_STREAMS: usize = 16;

/// A device address.
pub(super) type Address = sys::CUdeviceptr;

/// A driver object that any thread may use.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub(super) T);

// SAFETY: the driver's contexts, modules, functions, streams and events are thread-safe.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

pub(super) type Stream = Handle<sys::CUstream>;
pub(super) type Function = Handle<sys::CUfunction>;

/// The first GPU's primary context, which lives as long as the process.
pub(crate) struct Context {
    device: sys::CUdevice,
    handle: Handle<sys::CUcontext>,
}

impl Context {
    pub(crate) fn new() -> Result<Self> {
        let (mut device, mut handle) = (0, null_mut());
        // SAFETY: the library is the CUDA driver, and the pointers are to live locals.
        unsafe {
            ensure!(sys::is_culib_present(), "there is no CUDA driver");
            sys::cuInit(0).result()?;
            sys::cuDeviceGet(&mut device, 0).result()?;
            sys::cuDevicePrimaryCtxRetain(&mut handle, device).result()?;
        }
        let context = Self { device, handle: Handle(handle) };
        context.bind_to_thread()?;
        context.synchronize()?;
        Ok(context)
    }

    pub(super) fn bind_to_thread(&self) -> Result<()> {
        // SAFETY: the context is never released.
        Ok(unsafe { sys::cuCtxSetCurrent(self.handle.0) }.result()?)
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no arguments.
        Ok(unsafe { sys::cuCtxSynchronize() }.result()?)
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, self.device) }.result()?;
        Ok(value)
    }
}

/// The context with the kernels loaded and the streams made, all for the life of the process.
pub(crate) struct Gpu {
    pub(super) context: Context,
    pub(super) streams: Vec<Stream>,
    pub(super) urgent_stream: Stream,
    module: Handle<sys::CUmodule>,
}

impl Gpu {
    pub(crate) fn new() -> Result<Self> {
        let context = Context::new()?;
        let major =
            context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor =
            context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let cubin = compile(&format!("--gpu-architecture=sm_{major}{minor}"))?;
        let mut module = null_mut();
        // SAFETY: `cubin` is a whole image from NVRTC.
        unsafe { sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()) }.result()?;
        let streams = (0..MOST_STREAMS).map(|_| Stream::new(0)).collect::<Result<_>>()?;
        // The driver clamps the priority to its highest.
        let urgent_stream = Stream::new(-100)?;
        Ok(Self { context, streams, urgent_stream, module: Handle(module) })
    }

    pub(super) fn function(&self, name: &str) -> Result<Function> {
        let (name, mut function) = (CString::new(name)?, null_mut());
        // SAFETY: the module is never unloaded, and the name ends in a zero.
        unsafe { sys::cuModuleGetFunction(&mut function, self.module.0, name.as_ptr()) }
            .result()?;
        Ok(Handle(function))
    }
}

fn compile(architecture: &str) -> Result<Vec<u8>> {
    let source = CString::new(SOURCE)?;
    // SAFETY: the library is NVRTC; the program is destroyed after its last use; the log ends in a
    // zero; and the image has the size that NVRTC asked for.
    unsafe {
        ensure!(nvrtc::sys::is_culib_present(), "NVRTC is not on the library path");
        let program = nvrtc::result::create_program(&source, None)?;
        if nvrtc::result::compile_program(program, &[architecture]).is_err() {
            let log = nvrtc::result::get_program_log(program)?;
            bail!("NVRTC: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        let mut size = 0;
        nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0_u8; size];
        nvrtc::sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        nvrtc::result::destroy_program(program)?;
        Ok(cubin)
    }
}

/// A launch with all its arguments worked out.
pub(super) struct Call {
    pub(super) function: Function,
    pub(super) grid: [u32; 2],
    pub(super) block: [u32; 2],
    scalars: [u32; 4],
    operands: Vec<Address>,
}

impl Call {
    pub(super) fn new(
        function: Function,
        [k, work]: [u32; 2],
        extent: [usize; 2],
        operands: Vec<Address>,
    ) -> Self {
        let [rows, cols] = extent.map(|length| length as u32);
        let block = if rows == 1 { [256, 1] } else { [128, 2] };
        let grid = [cols.div_ceil(block[0]), rows.div_ceil(block[1])];
        Self { function, grid, block, scalars: [k, work, rows, cols], operands }
    }

    /// A pointer to each argument, which is how the driver takes them. It only reads through them.
    #[inline]
    pub(super) fn parameters(&self) -> [*mut c_void; 4 + Kernel::MOST_OPERANDS] {
        let scalars = self.scalars.iter().map(|scalar| ptr::from_ref(scalar).cast::<c_void>());
        let operands = self.operands.iter().map(|operand| ptr::from_ref(operand).cast());
        let mut parameters = [null_mut(); _];
        for (parameter, argument) in parameters.iter_mut().zip(scalars.chain(operands)) {
            *parameter = argument.cast_mut();
        }
        parameters
    }
}

impl Stream {
    fn new(priority: i32) -> Result<Self> {
        let (mut stream, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuStreamCreateWithPriority(&mut stream, flags, priority) }.result()?;
        Ok(Self(stream))
    }

    /// # Safety
    /// The call must have the operands that its kernel declares, each live and of its extent.
    #[inline]
    pub(super) unsafe fn launch(self, call: &Call) -> Result<()> {
        // SAFETY: the caller vouches for the operands.
        unsafe { self.launch_raw(call.function, call.grid, call.block, &mut call.parameters()) }
    }

    /// Launches a kernel whose parameters have eight bytes each.
    ///
    /// # Safety
    /// The words must be what the kernel expects.
    #[inline]
    pub(super) unsafe fn launch_with<const COUNT: usize>(
        self,
        function: Function,
        grid: [u32; 2],
        block: [u32; 2],
        words: &mut [u64; COUNT],
    ) -> Result<()> {
        let mut parameters = words.each_mut().map(|word| ptr::from_mut(word).cast());
        // SAFETY: the caller vouches for the words.
        unsafe { self.launch_raw(function, grid, block, &mut parameters) }
    }

    #[inline]
    unsafe fn launch_raw(
        self,
        Handle(function): Function,
        [gx, gy]: [u32; 2],
        [bx, by]: [u32; 2],
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let parameters = parameters.as_mut_ptr();
        // SAFETY: the caller vouches for the arguments, and the driver copies them.
        let status = unsafe {
            sys::cuLaunchKernel(function, gx, gy, 1, bx, by, 1, 0, self.0, parameters, null_mut())
        };
        Ok(status.result()?)
    }

    /// # Safety
    /// Both ranges must stay live, and `from` unchanged, until the stream has done the copy.
    pub(super) unsafe fn upload<T>(self, to: Address, from: *const [T]) -> Result<()> {
        let bytes = from.len() * size_of::<T>();
        // SAFETY: the caller vouches for both ranges.
        Ok(unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.0) }.result()?)
    }

    /// # Safety
    /// Both ranges must stay live, and `to` untouched, until the stream has done the copy.
    pub(super) unsafe fn download<T>(self, to: *mut [T], from: Address) -> Result<()> {
        let bytes = to.len() * size_of::<T>();
        // SAFETY: the caller vouches for both ranges.
        Ok(unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.0) }.result()?)
    }

    pub(super) fn record(self, event: &Event) -> Result<()> {
        // SAFETY: both objects are live.
        Ok(unsafe { sys::cuEventRecord(event.0.0, self.0) }.result()?)
    }

    pub(super) fn wait_for(self, event: &Event) -> Result<()> {
        // SAFETY: both objects are live.
        Ok(unsafe { sys::cuStreamWaitEvent(self.0, event.0.0, 0) }.result()?)
    }

    pub(super) fn synchronize(self) -> Result<()> {
        // SAFETY: streams are never destroyed.
        Ok(unsafe { sys::cuStreamSynchronize(self.0) }.result()?)
    }
}

pub(super) struct Event(Handle<sys::CUevent>);

impl Event {
    pub(super) fn new() -> Result<Self> {
        let (mut event, flags) = (null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuEventCreate(&mut event, flags) }.result()?;
        Ok(Self(Handle(event)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the event's only owner.
        unsafe { sys::cuEventDestroy_v2(self.0.0) };
    }
}

pub(super) struct DeviceMemory(Address);

impl DeviceMemory {
    /// Room for `length` elements of four bytes.
    pub(super) fn new(length: usize) -> Result<Self> {
        Self::of_bytes(4 * length)
    }

    pub(super) fn of_bytes(bytes: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { sys::cuMemAlloc_v2(&mut address, bytes) }.result()?;
        Ok(Self(address))
    }

    pub(super) fn at(&self, element: usize) -> Address {
        self.0 + 4 * element as Address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        unsafe { sys::cuMemFree_v2(self.0) };
    }
}

/// Page-locked host memory. It hands out raw slices, since streams write to it on their own.
pub(super) struct PinnedMemory {
    start: Handle<*mut u32>,
    length: usize,
}

impl PinnedMemory {
    /// `length` zeros.
    pub(super) fn new(length: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a live local, and the zeros fill exactly the new allocation.
        unsafe {
            sys::cuMemHostAlloc(&mut start, 4 * length, 0).result()?;
            start.cast::<u32>().write_bytes(0, length);
        }
        Ok(Self { start: Handle(start.cast()), length })
    }

    pub(super) fn words(&self, range: std::ops::Range<usize>) -> *mut [u32] {
        assert!(range.end <= self.length);
        ptr::slice_from_raw_parts_mut(self.start.0.wrapping_add(range.start), range.len())
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        unsafe { sys::cuMemFreeHost(self.start.0.cast()) };
    }
}
