//! Kernels in CUDA C++, PTX or a cubin.

use std::fmt;
use std::sync::Arc;

use super::{Queue, Runtime};
use crate::backend::cuda::Compiler;
use crate::error::{ErrorKind, Result};
use crate::exec::{ForeignKey, Loaded};
use crate::foreign::{Binary, Foreign};

/// A `__global__` function for [`Handler::launch`](super::Handler::launch). Clones are cheap.
///
/// It belongs to the runtime of the queue that it was made for, and stays loaded until that ends;
/// making the same kernel again loads nothing. On the CPU its code is not looked at.
#[derive(Clone)]
pub struct ForeignKernel {
    pub(super) runtime: Runtime,
    pub(super) name: Arc<str>,
    key: ForeignKey,
    /// Kept for the runtime's other GPUs.
    build: Arc<Build>,
    /// `None` on the CPU.
    loaded: Option<Arc<Loaded>>,
}

type Build = dyn Fn(Option<&Compiler>) -> Result<Binary> + Send + Sync;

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
        let (source, symbol) = (source.to_owned(), name.to_owned());
        let options = Vec::from_iter(options.iter().map(|&option| option.to_owned()));
        Self::load(queue, name, content.as_bytes(), move |compiler| {
            let options = Vec::from_iter(options.iter().map(String::as_str));
            match compiler {
                Some(compiler) => compiler.compile_foreign(&source, &symbol, &options),
                None => Ok(unexamined(&symbol, Vec::new())),
            }
        })
    }

    /// Has the driver compile PTX. `symbol` is the name after `.entry`.
    pub fn from_ptx(queue: &Queue, ptx: &str, symbol: &str) -> Result<Self> {
        // The newline keeps the driver from taking the text for a binary.
        Self::load_image(queue, symbol, &[b"\n", ptx.as_bytes(), b"\0"].concat())
    }

    /// Loads a cubin or a fat binary. `symbol` is mangled unless the kernel is `extern "C"`.
    ///
    /// # Safety
    /// The image must be whole, since the driver is not told its length.
    pub unsafe fn from_cubin(queue: &Queue, image: &[u8], symbol: &str) -> Result<Self> {
        Self::load_image(queue, symbol, &[image, b"\0"].concat())
    }

    fn load_image(queue: &Queue, symbol: &str, image: &[u8]) -> Result<Self> {
        let owned = (symbol.to_owned(), image.to_vec());
        Self::load(queue, symbol, image, move |_| Ok(unexamined(&owned.0, owned.1.clone())))
    }

    fn load(
        queue: &Queue,
        name: &str,
        content: &[u8],
        build: impl Fn(Option<&Compiler>) -> Result<Binary> + Send + Sync + 'static,
    ) -> Result<Self> {
        let hash =
            blake3::Hasher::new().update(format!("{name:?}").as_bytes()).update(content).finalize();
        let (runtime, key, build) =
            (queue.runtime().clone(), ForeignKey::Kernel(hash), Arc::new(build));
        let kernel = Self { runtime, name: name.into(), key, build, loaded: None };
        Ok(Self { loaded: kernel.loaded_for(queue.runtime())?, ..kernel })
    }

    /// Sees that it is on the GPUs of a handle to its runtime, if that has any.
    pub(super) fn loaded_for(&self, runtime: &Runtime) -> Result<Option<Arc<Loaded>>> {
        if !Arc::ptr_eq(&self.runtime.handle, &runtime.handle) {
            return Err(ErrorKind::Foreign { what: format!("kernel `{}`", self.name) }.into());
        }
        let load = |gpus| match &self.loaded {
            Some(loaded) if loaded.devices.covers(gpus) => Ok(loaded.clone()),
            _ => runtime.handle.shared.load_foreign(gpus, self.key, |compiler| {
                (self.build)(compiler).map(Foreign::Kernel)
            }),
        };
        runtime.gpus().map(load).transpose()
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
