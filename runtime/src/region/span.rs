//! A region at an address.

use super::{Region, Shape, streaming};

/// A run this long is part of a transfer that would not stay in the caches.
const STREAMING_BYTES: usize = 512 << 10;

/// An address for empty ranges, aligned for any element.
pub(crate) const DANGLING: u64 = 256;

/// The bytes of a region within one allocation, on the host or on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// Of the region's first byte.
    pub(crate) address: u64,
    pub(crate) extent: [usize; 3],
    pub(crate) plane_pitch: usize,
    pub(crate) row_pitch: usize,
}

impl Span {
    /// `region` of a buffer of `shape` that starts at `base`.
    #[inline]
    pub(crate) fn new(base: u64, shape: Shape, region: &Region) -> Self {
        let (plane_pitch, row_pitch) = (shape[1] * shape[2], shape[2]);
        let [plane, row, byte] = if region.is_empty() { [0; 3] } else { region.start };
        let address = base + (plane * plane_pitch + row * row_pitch + byte) as u64;
        Self { address, extent: region.extent(), plane_pitch, row_pitch }
    }

    /// As many bytes as this span has, without gaps, at `address`.
    pub(crate) fn packed_at(&self, address: u64) -> Self {
        Self::new(address, self.extent, &Region::whole(self.extent))
    }

    /// Where `part` is, if this is where `whole` is.
    pub(crate) fn part(&self, whole: &Region, part: &Region) -> Self {
        let address = self.at(std::array::from_fn(|axis| part.start[axis] - whole.start[axis]));
        Self { address, extent: part.extent(), ..*self }
    }

    /// The address after its last byte. It must not be empty.
    pub(crate) fn end(&self) -> u64 {
        self.at(self.extent.map(|length| length - 1)) + 1
    }

    fn at(&self, [plane, row, byte]: [usize; 3]) -> u64 {
        self.address + (plane * self.plane_pitch + row * self.row_pitch + byte) as u64
    }

    pub(crate) fn bytes(&self) -> usize {
        self.extent.iter().product()
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let [planes, rows, width] = self.extent;
        (rows == 1 || width == self.row_pitch) && (planes == 1 || rows * width == self.plane_pitch)
    }

    /// The address of each plane.
    pub(crate) fn planes(&self) -> impl Iterator<Item = u64> + use<> {
        let Self { address, plane_pitch, .. } = *self;
        (0..self.extent[0]).map(move |plane| address + (plane * plane_pitch) as u64)
    }

    /// The address and length of each row, or of the whole span if `as_one`.
    pub(crate) fn runs(&self, as_one: bool) -> impl Iterator<Item = (u64, usize)> + use<> {
        let span = if as_one { Self { extent: [1, 1, self.bytes()], ..*self } } else { *self };
        span.planes().flat_map(move |plane| {
            (0..span.extent[1])
                .map(move |row| (plane + (row * span.row_pitch) as u64, span.extent[2]))
        })
    }

    /// # Safety
    /// Both spans must be host memory of equal extent that nothing else is using, bar readers of
    /// `source`.
    pub(crate) unsafe fn copy_from(&self, source: &Self) {
        // SAFETY: the contracts are the same.
        unsafe { self.copy_runs(source, usize::MAX) }
    }

    /// Like [`copy_from`](Self::copy_from), for a destination that will not be read soon.
    ///
    /// # Safety
    /// The same.
    pub(crate) unsafe fn stream_from(&self, source: &Self) {
        // SAFETY: the contracts are the same.
        unsafe { self.copy_runs(source, STREAMING_BYTES) }
    }

    unsafe fn copy_runs(&self, source: &Self, streaming_bytes: usize) {
        let as_one = self.is_contiguous() && source.is_contiguous();
        for ((to, bytes), (from, _)) in self.runs(as_one).zip(source.runs(as_one)) {
            let copy = if bytes >= streaming_bytes {
                streaming::copy
            } else {
                std::ptr::copy_nonoverlapping
            };
            // SAFETY: each run lies within its span, which the caller vouches for.
            unsafe { copy(from as *const u8, to as *mut u8, bytes) };
        }
    }

    /// # Safety
    /// The span must be host memory that nothing else is using.
    pub(crate) unsafe fn zero(&self) {
        for (address, bytes) in self.runs(self.is_contiguous()) {
            // SAFETY: each run lies within the span, which the caller vouches for.
            unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes) };
        }
    }
}
