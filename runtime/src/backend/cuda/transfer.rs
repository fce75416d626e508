//! Copies and zeroing of spans, with one driver call for each contiguous span or plane.

use cudarc::driver::sys::{self, CUmemorytype};

use super::driver::cu;
use crate::backend::Transfer;
use crate::error::Result;
use crate::ir::Space;
use crate::region::Span;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of every device that the driver supports.
const MAX_PITCH: usize = i32::MAX as usize;

/// # Safety
/// As for [`Backend::copy`](crate::backend::Backend::copy).
pub(super) unsafe fn copy(
    stream: sys::CUstream,
    Transfer { from: origin, into, destination, source }: Transfer,
) -> Result<()> {
    let as_one = destination.is_contiguous() && source.is_contiguous();
    if as_one || destination.row_pitch.max(source.row_pitch) > MAX_PITCH {
        // SAFETY: each run lies within its span.
        return destination.runs(as_one).zip(source.runs(as_one)).try_for_each(
            |((to, bytes), (from, _))| unsafe {
                match into {
                    _ if origin == into => cu!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                    Space::Device => cu!(cuMemcpyHtoDAsync_v2(to, from as *const _, bytes, stream)),
                    Space::Host => cu!(cuMemcpyDtoHAsync_v2(to as *mut _, from, bytes, stream)),
                }
            },
        );
    }
    destination.planes().zip(source.planes()).try_for_each(|(to, from)| {
        let plane = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: std::ptr::null(),
            srcDevice: from,
            srcArray: std::ptr::null_mut(),
            srcPitch: source.row_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: std::ptr::null_mut(),
            dstDevice: to,
            dstArray: std::ptr::null_mut(),
            dstPitch: destination.row_pitch,
            WidthInBytes: source.extent[2],
            Height: source.extent[1],
        };
        // SAFETY: the plane lies within both spans, whose addresses are unified ones.
        unsafe { cu!(cuMemcpy2DAsync_v2(&plane, stream)) }
    })
}

/// # Safety
/// As for [`Backend::zero`](crate::backend::Backend::zero).
pub(super) unsafe fn zero(stream: sys::CUstream, span: Span) -> Result<()> {
    let [_, rows, width] = span.extent;
    // SAFETY: each run or plane lies within the span.
    unsafe {
        if span.is_contiguous() || span.row_pitch > MAX_PITCH {
            span.runs(span.is_contiguous())
                .try_for_each(|(start, bytes)| cu!(cuMemsetD8Async(start, 0, bytes, stream)))
        } else {
            span.planes().try_for_each(|start| {
                cu!(cuMemsetD2D8Async(start, span.row_pitch, 0, width, rows, stream))
            })
        }
    }
}
