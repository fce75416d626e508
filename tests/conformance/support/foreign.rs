//! One piece of arithmetic in CUDA C++, as a foreign kernel and as a native command.

use anabranch::cudarc::driver::{result, sys};
use anabranch::prelude::*;
use anabranch::{ForeignKernel, LaunchConfig, NativeResult, NativeStream, Pod, RawView, Zeroable};

pub(crate) const SOURCE: &str = r#"
struct Layout { unsigned long long extent[3], source[3], target[3]; };

__global__ void blend(unsigned scalar, Layout layout, const unsigned* __restrict__ source, unsigned* target) {
    const auto& [extent, from, to] = layout;
    for (auto i = blockIdx.x * 64ull + threadIdx.x; i < extent[0] * extent[1] * extent[2]; i += 64 * gridDim.x) {
        const auto plane = i / extent[2] / extent[1], row = i / extent[2] % extent[1], column = i % extent[2];
        unsigned& old = target[plane * to[0] + row * to[1] + column];
        old = old * 31 + source[plane * from[0] + row * from[1] + column] * 7 + scalar;
    }
}
"#;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Layout([[usize; 3]; 3]);

impl Layout {
    pub(crate) fn new<const N: usize>(
        extent: [usize; N],
        source: [usize; N],
        target: [usize; N],
    ) -> Self {
        let padded = |axes: [usize; N]| {
            std::array::from_fn(|axis| (axis + N).checked_sub(3).map_or(1, |axis| axes[axis]))
        };
        Self([extent, source, target].map(padded))
    }

    pub(crate) fn config(&self) -> LaunchConfig {
        let blocks = self.0[0].iter().product::<usize>() / 1024 + 1;
        LaunchConfig { grid_dim: (blocks as u32, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 }
    }
}

/// Takes a scalar, a [`Layout`], the source and the target.
pub(crate) fn blend_kernel(queue: &Queue) -> ForeignKernel {
    ForeignKernel::from_source(queue, SOURCE, "blend").unwrap()
}

/// The same from within a native command, which then reports `status` unless that is zero.
///
/// # Safety
/// The views must be the command's, and have one extent.
pub(crate) unsafe fn enqueue_blend<const N: usize>(
    stream: &NativeStream,
    (mut scalar, status): (u32, u32),
    (source, target): (RawView<u32, N>, RawView<u32, N, true>),
) -> NativeResult {
    let mut layout = Layout::new(target.extent(), source.strides(), target.strides());
    let LaunchConfig { grid_dim, block_dim, .. } = layout.config();
    let (mut source, mut target) = (source.as_ptr(), target.as_mut_ptr());
    let mut parameters = [
        (&raw mut scalar).cast(),
        (&raw mut layout).cast(),
        (&raw mut source).cast(),
        (&raw mut target).cast(),
    ];
    // SAFETY: these are the kernel's parameters, and it stays within the views.
    unsafe {
        result::launch_kernel(
            stream.function(SOURCE, "blend")?,
            grid_dim,
            block_dim,
            0,
            stream.raw(),
            &mut parameters,
        )?;
        if status != 0 {
            sys::cuMemsetD32Async(stream.status()? as u64, status, 1, stream.raw()).result()?;
        }
    }
    Ok(())
}
