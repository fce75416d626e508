//! Kernels in CUDA C++, PTX or a cubin.

use std::fmt;
use std::sync::Arc;

use super::{Queue, Runtime};
use crate::backend::cuda::Compiler;
use crate::error::Result;
use crate::exec::{ForeignKey, Loaded};
use crate::foreign::{Binary, Foreign};
use crate::ir::Space;

/// A `__global__` function for [`Handler::launch`](super::Handler::launch). Clones are cheap.
///
/// It belongs to the runtime of the queue that it was made for, and stays loaded until that ends;
/// making the same kernel again loads nothing. On the CPU its code is not looked at.
#[derive(Clone)]
pub struct ForeignKernel {
    pub(super) runtime: Runtime,
    pub(super) name: Arc<str>,
    /// `None` on the CPU.
    pub(super) loaded: Option<Arc<Loaded>>,
}

impl ForeignKernel {
    /// Compiles CUDA C++ with NVRTC. `name` is as C++ would write it, such as `blas::axpy<float>`.
    /// An error carries the compiler's log.
    pub fn from_source(queue: &Queue, source: &str, name: &str) -> Result<Self> {
        Self::from_source_with(queue, source, name, &[])
    }

    /// The same with further options for NVRTC, such as `-DTILE=16` or `--use_fast_math`.
    pub fn from_source_with(
        queue: &Queue,
        source: &str,
        name: &str,
        options: &[&str],
    ) -> Result<Self> {
        let content = format!("source {options:?} {source}");
        Self::load(queue, name, content.as_bytes(), |compiler| match compiler {
            Some(compiler) => compiler.compile_foreign(source, name, options),
            None => Ok(unexamined(name, Vec::new())),
        })
    }

    /// Has the driver compile PTX. `symbol` is the name after `.entry`.
    pub fn from_ptx(queue: &Queue, ptx: &str, symbol: &str) -> Result<Self> {
        // The newline keeps the driver from taking the text for a binary.
        let image = [b"\n", ptx.as_bytes(), b"\0"].concat();
        Self::load(queue, symbol, &image, |_| Ok(unexamined(symbol, image.clone())))
    }

    /// Loads a cubin or a fat binary. `symbol` is mangled unless the kernel is `extern "C"`.
    ///
    /// # Safety
    /// The image must be whole, since the driver is not told its length.
    pub unsafe fn from_cubin(queue: &Queue, image: &[u8], symbol: &str) -> Result<Self> {
        Self::load(queue, symbol, image, |_| Ok(unexamined(symbol, [image, b"\0"].concat())))
    }

    fn load(
        queue: &Queue,
        name: &str,
        content: &[u8],
        build: impl FnOnce(Option<&Compiler>) -> Result<Binary>,
    ) -> Result<Self> {
        let (runtime, shared) = (queue.runtime().clone(), &queue.runtime().handle.shared);
        let hash =
            blake3::Hasher::new().update(format!("{name:?}").as_bytes()).update(content).finalize();
        let load = || {
            shared.load_foreign(ForeignKey::Kernel(hash), |compiler| {
                build(compiler).map(Foreign::Kernel)
            })
        };
        let loaded = (shared.properties.compute == Space::Device).then(load).transpose()?;
        Ok(Self { runtime, name: name.into(), loaded })
    }
}

fn unexamined(symbol: &str, image: Vec<u8>) -> Binary {
    Binary { name: symbol.into(), image, symbol: symbol.into(), parameters: None }
}

impl fmt::Debug for ForeignKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ForeignKernel").field(&self.name).finish()
    }
}
