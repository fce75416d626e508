//! Keeps an existing CUDA C++ kernel, and mixes it with a Rust kernel and a raw driver call.

use anabranch::cudarc::driver::sys::cuMemcpyDtoDAsync_v2;
use anabranch::prelude::*;
use anabranch::{ForeignKernel, LaunchConfig};
use anabranch_kernels::saxpy;

const SOURCE: &str = r#"
// Reverses each block's stretch of x, through shared memory.
template <class T> __global__ void reverse_blocks(T* x) {
    extern __shared__ T tile[];
    T* mine = x + blockIdx.x * blockDim.x;
    tile[threadIdx.x] = mine[threadIdx.x];
    __syncthreads();
    mine[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
"#;

const BLOCK: usize = 256;
const LEN: usize = 1024 * BLOCK;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    let reverse = ForeignKernel::from_source(&queue, SOURCE, "reverse_blocks<float>")?;
    let x = Buffer::from(Vec::from_iter((0..LEN).map(|i| (i % BLOCK) as f32))).named("x");
    let y = Buffer::<f32>::zeroed(LEN).named("y");

    queue.submit(|h| {
        h.name("duplicate");
        // SAFETY: the copy reads `x` and writes all of `y`, on the command's stream.
        unsafe {
            h.native((h.read(&x), h.overwrite(&y)), |stream, (x, y)| {
                let (to, from) = (y.as_mut_ptr() as u64, x.as_ptr() as u64);
                Ok(cuMemcpyDtoDAsync_v2(to, from, size_of::<[f32; LEN]>(), stream.raw())
                    .result()?)
            })
        }
        .on_cpu(|(x, y)| {
            y.copy_from_slice(x);
            Ok(())
        });
    });

    let config = LaunchConfig {
        grid_dim: ((LEN / BLOCK) as u32, 1, 1),
        block_dim: (BLOCK as u32, 1, 1),
        shared_mem_bytes: size_of::<[f32; BLOCK]>() as u32,
    };
    queue.submit(|h| {
        // SAFETY: the grid covers `y` exactly, and each block keeps to its own stretch.
        unsafe { h.launch(&reverse, config, (h.read_write(&y),)) }.on_cpu(|(y,)| {
            y.chunks_mut(BLOCK).for_each(<[f32]>::reverse);
            Ok(())
        });
    });

    queue.submit(|h| h.parallel_for(LEN, saxpy(1.0, h.read(&x), h.read_write(&y))));

    let expected = (BLOCK - 1) as f32;
    assert!(y.host_read()?.iter().all(|&sum| sum == expected));
    println!(
        "each of {LEN} elements and its mirror sum to {expected} on {}",
        queue.runtime().device_name()
    );
    Ok(())
}
