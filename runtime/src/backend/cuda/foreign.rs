//! Loads code that did not come from the kernel language.

use std::ffi::{CStr, CString, c_void};

use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction_attribute, CUjit_option};
use smallvec::SmallVec;

use super::code::Code;
use super::driver::cu;
use super::module::Geometry;
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::{ARGUMENTS, Binary, Dimensions, Foreign, Interface, Parameter};

const LOG_BYTES: usize = 16 << 10;

struct Image(sys::CUmodule);

impl Image {
    fn load(kernel: &str, image: &[u8]) -> Result<Self> {
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void];
        // SAFETY: whoever gave the image vouches that it is whole, and the log has the size given.
        let handle = unsafe {
            cu!(cuModuleLoadDataEx(=> image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        };
        handle.map(Self).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            explain(kernel, error, &log)
        })
    }

    fn function(&self, name: &CStr) -> Result<sys::CUfunction> {
        // SAFETY: the module is loaded. Left to its first launch, loading could wait for other kernels.
        unsafe {
            let function = cu!(cuModuleGetFunction(=> self.0, name.as_ptr()))?;
            cu!(cuFuncLoad(function)).map(|()| function)
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: an image goes before its first launch, or with its back end.
        let _ = unsafe { cu!(cuModuleUnload(self.0)) };
    }
}

fn explain(kernel: &str, error: Error, details: &str) -> Error {
    let advice = match error.kind() {
        ErrorKind::Device { message, .. } if message.contains("UNSUPPORTED_PTX_VERSION") => {
            "the PTX is newer than the driver; update the driver, or pass a cubin\n"
        }
        ErrorKind::Device { .. } => "",
        _ => return error,
    };
    ErrorKind::Compile { kernel: kernel.into(), log: format!("{advice}{error}\n{details}") }.into()
}

pub(super) struct ForeignModule {
    _image: Image,
    pub(super) function: sys::CUfunction,
    /// Where each argument is in a record.
    words: Vec<usize>,
}

impl ForeignModule {
    pub(super) fn load(binary: &Binary, device: sys::CUdevice) -> Result<(Self, Interface)> {
        let Binary { name, image, symbol, parameters } = binary;
        let image = Image::load(name, image)?;
        let function =
            image.function(&CString::new(&**symbol).unwrap_or_default()).map_err(|error| {
                explain(name, error, "a kernel that is not `extern \"C\"` goes by its mangled name")
            })?;
        let mut interface = Interface { parameters: parameters.clone(), ..Interface::default() };
        describe(function, device, &mut interface)?;
        let words = interface.parameters.iter().flatten().scan(ARGUMENTS, |next, parameter| {
            Some(std::mem::replace(next, *next + parameter.passed_bytes().div_ceil(8)))
        });
        Ok((Self { _image: image, function, words: words.collect() }, interface))
    }

    pub(super) fn geometry(&self, record: &[u64]) -> Geometry {
        let Dimensions { grid, block, shared_bytes } = Dimensions::of(record);
        Geometry { function: self.function, grid, block, shared_bytes: shared_bytes as u32 }
    }

    pub(super) fn parameters(&self, record: &[u64]) -> SmallVec<[*mut c_void; 16]> {
        self.words.iter().map(|&word| record[word..].as_ptr().cast_mut().cast()).collect()
    }
}

/// The functions of `status.cu`.
pub(super) struct StatusModule {
    _image: Image,
    pub(super) report: sys::CUfunction,
    pub(super) begin: sys::CUfunction,
}

pub(super) fn load(foreign: &Foreign, device: sys::CUdevice) -> Result<(Code, Interface)> {
    let code = match foreign {
        Foreign::Native { status: None } => Code::Native(None),
        Foreign::Native { status: Some(cubin) } => {
            let image = Image::load("status", cubin)?;
            let (report, begin) = (image.function(c"ab_report")?, image.function(c"ab_begin")?);
            Code::Native(Some(StatusModule { _image: image, report, begin }))
        }
        Foreign::Kernel(binary) => {
            let (module, interface) = ForeignModule::load(binary, device)?;
            return Ok((Code::Foreign(module), interface));
        }
    };
    Ok((code, Interface::declared(foreign)))
}

/// Completes the interface, and lets the kernel have all the shared memory that the device offers.
fn describe(
    function: sys::CUfunction,
    device: sys::CUdevice,
    interface: &mut Interface,
) -> Result<()> {
    use CUfunction_attribute::*;
    // SAFETY: the function is loaded, and each call only writes its results.
    unsafe {
        let attribute = |attribute| cu!(cuFuncGetAttribute(=> attribute, function));
        let offered = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let dynamic = cu!(cuDeviceGetAttribute(=> offered, device))?
            - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        cu!(cuFuncSetAttribute(
            function,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            dynamic
        ))?;
        interface.max_shared_bytes = dynamic as usize;
        interface.max_block_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as usize;
        // The driver tells the number of parameters only by refusing the index after the last.
        let parameter = |index: usize| {
            let (mut offset, mut bytes) = (0, 0);
            cu!(cuFuncGetParamInfo(function, index, &mut offset, &mut bytes)).ok()?;
            Some(Parameter::sized(bytes))
        };
        interface.parameters.get_or_insert_with(|| (0..).map_while(parameter).collect());
    }
    Ok(())
}
