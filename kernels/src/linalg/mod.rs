//! Dense linear algebra as commands: cuBLAS and cuSOLVER on a GPU, faer on the CPU.
//!
//! Each function is the action of one command, and takes the arguments of its BLAS or LAPACK
//! namesake. Matrices are row-major, and may be slices of a larger one. A command whose extents do
//! not fit together is refused. Each function names its command, so call `Handler::name` after it.
//!
//! ```
//! use anabranch::prelude::*;
//! use anabranch_kernels::linalg::{Transpose::{No, Yes}, gemm};
//!
//! let queue = Queue::new()?;
//! let a = Buffer::from_vec([2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let c = Buffer::<f64, 2>::zeroed([2, 2]);
//! queue.submit(|h| gemm(h, No, Yes, 1.0, h.read(&a), h.read(&a), 0.0, h.write(&c)));
//! assert_eq!(c.into_vec()?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), Error>(())
//! ```

mod commands;
mod cpu;
mod gpu;
mod operations;
mod scalar;
mod tiled;

pub use commands::{gemm, potrf, syrk, trsm};
pub use operations::{Diagonal, Side, Transpose, Triangle};
pub use scalar::Scalar;
pub use tiled::Tiles;
