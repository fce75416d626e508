//! What GPUs there are and what they offer, without creating a context.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::*;

use super::driver::{self, cu};
use crate::api::{DeviceInfo, DeviceKind};
use crate::error::Result;

pub(crate) fn count() -> usize {
    (0..).take_while(|&ordinal| driver::find_device(ordinal).is_ok()).count()
}

pub(crate) fn describe(ordinal: usize) -> Result<DeviceInfo> {
    let (device, _) = driver::find_device(ordinal)?;
    // SAFETY: the device exists, and the name's buffer is longer than the length given.
    unsafe {
        let attribute =
            |attribute| cu!(cuDeviceGetAttribute(=> attribute, device)).map(|value| value as u32);
        let mut name = [0; 256];
        cu!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
        let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
        let compute_units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let capability = (
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        Ok(DeviceInfo {
            memory_bytes: cu!(cuDeviceTotalMem_v2(=> device))?,
            compute_capability: Some(capability),
            ..DeviceInfo::new(name, DeviceKind::Gpu, compute_units)
        })
    }
}
