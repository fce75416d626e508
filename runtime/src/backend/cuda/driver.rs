//! Opens the driver, and turns its status codes into errors.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use crate::error::{Error, ErrorKind, Result};

/// Event timing, as cudarc calls it, is the newest thing that we use.
const OLDEST_VERSION: i32 = 12_080;

/// The codes after which the driver's documentation requires a new process.
const STICKY: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// Calls the driver. The last form returns what the call writes through its first argument.
macro_rules! cu {
    ($function:ident(=> $($argument:expr),*)) => {
        $crate::backend::cuda::driver::output(stringify!($function), |out| cudarc::driver::sys::$function(out, $($argument),*))
    };
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use cu;

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(error(call, status)) }
}

/// # Safety
/// `write` must initialise its argument if it succeeds.
pub(super) unsafe fn output<T>(
    call: &'static str,
    write: impl FnOnce(*mut T) -> CUresult,
) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(call, write(value.as_mut_ptr()))?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

#[cold]
fn error(call: &'static str, status: CUresult) -> Error {
    let mut text: *const c_char = std::ptr::null();
    // SAFETY: the driver sets the pointer to a static string, or to null for an unknown code.
    let description = unsafe {
        let _ = sys::cuGetErrorString(status, &mut text);
        text.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy())
    };
    let message = format!("{} ({status:?})", description.unwrap_or_default());
    match STICKY.contains(&(status as u32)) {
        true => ErrorKind::DeviceLost { cause: message },
        false => ErrorKind::Device { call, message },
    }
    .into()
}

pub(super) fn from_cudarc(failure: DriverError) -> Error {
    error("a call through cudarc", failure.0)
}

pub(super) fn version_text(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Initialises the driver, and returns the device with this ordinal and the driver's CUDA version.
pub(super) fn find_device(ordinal: usize) -> Result<(sys::CUdevice, i32)> {
    // SAFETY: loading the driver runs only its initialisers, and each call gets valid arguments.
    unsafe {
        // cudarc panics on a missing library, so look first.
        if !sys::is_culib_present() {
            return Err(ErrorKind::NoDriver { reason: "libcuda was not found".into() }.into());
        }
        let visible = match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => cu!(cuDeviceGetCount(=>))? as usize,
            CUresult::CUDA_ERROR_NO_DEVICE => 0,
            status => {
                return Err(
                    ErrorKind::NoDriver { reason: format!("cuInit returned {status:?}") }.into()
                );
            }
        };
        if ordinal >= visible {
            return Err(ErrorKind::NoDevice { ordinal, visible }.into());
        }
        let version = cu!(cuDriverGetVersion(=>))?;
        if version < OLDEST_VERSION {
            return Err(ErrorKind::DriverTooOld {
                driver: version_text(version),
                needed: version_text(OLDEST_VERSION),
            }
            .into());
        }
        Ok((cu!(cuDeviceGet(=> ordinal as i32))?, version))
    }
}
