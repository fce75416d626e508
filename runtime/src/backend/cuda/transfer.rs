//! Copies and zeroing of spans, with one driver call for each contiguous span or plane.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute};

use super::context::Context;
use super::driver::cu;
use crate::backend::Transfer;
use crate::error::{ErrorKind, Result};
use crate::ir::Space;
use crate::region::Span;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of every device that the driver supports.
const MAX_PITCH: usize = i32::MAX as usize;

/// Which of the driver's calls a copy takes.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Upload,
    Download,
    Within,
    /// Between these contexts. It works with or without peer access.
    Across {
        from: sys::CUcontext,
        into: sys::CUcontext,
    },
}

impl Way {
    /// Into the memory of `own`, or out of it.
    #[inline]
    pub(super) fn of(transfer: &Transfer, own: &Context, peers: &[Context]) -> Result<Self> {
        match (transfer.from, transfer.into) {
            (Space::Host, _) => return Ok(Self::Upload),
            (_, Space::Host) => return Ok(Self::Download),
            _ if peers.is_empty() => return Ok(Self::Within),
            _ => {}
        }
        // Not its context: memory from a stream-ordered pool has none.
        let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        let (mut ordinal, address) = (0i32, transfer.source.address);
        // SAFETY: this attribute is an `int`.
        unsafe { cu!(cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address)) }?;
        let owner = peers.iter().find(|peer| peer.ordinal == ordinal as usize);
        Ok(owner.map_or(Self::Within, |peer| Self::Across { from: peer.handle, into: own.handle }))
    }
}

/// # Safety
/// As for [`Backend::copy`](crate::backend::Backend::copy), and the way must be the transfer's.
pub(super) unsafe fn copy(
    stream: sys::CUstream,
    way: Way,
    Transfer { destination, source, .. }: Transfer,
) -> Result<()> {
    let as_one = destination.is_contiguous() && source.is_contiguous();
    if !as_one && destination.row_pitch.max(source.row_pitch) <= MAX_PITCH {
        let plane = |span: Span, address| Span { address, ..span };
        // SAFETY: each plane lies within its span.
        let outcome = destination.planes().zip(source.planes()).try_for_each(|(to, from)| unsafe {
            copy_plane(stream, way, plane(destination, to), plane(source, from))
        });
        match outcome {
            // The driver may refuse pitches that it did not choose. What is copied twice stays right.
            Err(error) if matches!(error.kind(), ErrorKind::Device { .. }) => {}
            outcome => return outcome,
        }
    }
    // SAFETY: each run lies within its span.
    destination.runs(as_one).zip(source.runs(as_one)).try_for_each(
        |((to, bytes), (from, _))| unsafe {
            match way {
                Way::Upload => cu!(cuMemcpyHtoDAsync_v2(to, from as *const _, bytes, stream)),
                Way::Download => cu!(cuMemcpyDtoHAsync_v2(to as *mut _, from, bytes, stream)),
                Way::Within => cu!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                Way::Across { from: theirs, into: ours } => {
                    cu!(cuMemcpyPeerAsync(to, ours, from, theirs, bytes, stream))
                }
            }
        },
    )
}

/// Copies the first plane of a span.
///
/// # Safety
/// As for [`copy`].
unsafe fn copy_plane(stream: sys::CUstream, way: Way, to: Span, from: Span) -> Result<()> {
    macro_rules! plane {
        ($parameters:ident, $memory:ident, $($field:ident: $value:expr),*) => {
            sys::$parameters {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: CUmemorytype::$memory,
                srcHost: null(),
                srcDevice: from.address,
                srcArray: null_mut(),
                srcPitch: from.row_pitch,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: CUmemorytype::$memory,
                dstHost: null_mut(),
                dstDevice: to.address,
                dstArray: null_mut(),
                dstPitch: to.row_pitch,
                WidthInBytes: from.extent[2],
                Height: from.extent[1],
                $($field: $value),*
            }
        };
    }
    let Way::Across { from: theirs, into: ours } = way else {
        // SAFETY: the plane lies within both spans, whose addresses are unified ones.
        return unsafe {
            cu!(cuMemcpy2DAsync_v2(&plane!(CUDA_MEMCPY2D, CU_MEMORYTYPE_UNIFIED,), stream))
        };
    };
    let rows = from.extent[1];
    let plane = plane!(CUDA_MEMCPY3D_PEER, CU_MEMORYTYPE_DEVICE,
        srcContext: theirs, srcZ: 0, srcLOD: 0, srcHeight: rows,
        dstContext: ours, dstZ: 0, dstLOD: 0, dstHeight: rows, Depth: 1
    );
    // SAFETY: the plane lies within both spans, each of which is in its context.
    unsafe { cu!(cuMemcpy3DPeerAsync(&plane, stream)) }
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
