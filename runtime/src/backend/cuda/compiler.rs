//! Compiles kernels with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::nvrtc::{result, sys};
use libloading::Library;

use super::cache::Cache;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::abi::{KernelDef, Translation};
use crate::kernel::program::program_text;
use crate::settings;

/// The names under which cudarc will look for the library, and so find the one loaded here.
const LIBRARY_NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

pub(crate) struct Compiler {
    /// As the driver counts versions.
    pub(super) version: i32,
    options: Vec<String>,
    cache: Option<Cache>,
}

/// Loads NVRTC from the loader's path or from a CUDA installation, and keeps it loaded.
fn load_nvrtc() -> bool {
    static LOADED: OnceLock<Option<Vec<Library>>> = OnceLock::new();
    // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
    let open = |path: &Path| unsafe { Library::new(path) }.ok();
    let from_folder = |folder: PathBuf| {
        let nvrtc = LIBRARY_NAMES.iter().find_map(|name| open(&folder.join(name)))?;
        // NVRTC opens this companion by name, which finds it only if it is already loaded.
        let siblings = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let builtins = siblings.filter(|entry| {
            entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so.")
        });
        Some(builtins.filter_map(|entry| open(&entry.path())).chain([nvrtc]).collect())
    };
    let installed = settings::cuda_roots().flat_map(|root| [root.join("lib64"), root.join("lib")]);
    LOADED
        .get_or_init(|| std::iter::once(PathBuf::new()).chain(installed).find_map(from_folder))
        .is_some()
}

impl Compiler {
    /// For a GPU whose compute capability, times ten, is `architecture`.
    pub(crate) fn new(architecture: i32) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is known to be there before it is called, with valid pointers.
        let found = unsafe {
            (load_nvrtc() || sys::is_culib_present())
                && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok()
        };
        if !found {
            return Err(ErrorKind::NoCompiler.into());
        }
        // Rust never fuses a multiplication with an addition, and the back ends must agree.
        let options = vec![
            format!("--gpu-architecture=sm_{architecture}"),
            "--fmad=false".into(),
            "--std=c++17".into(),
        ];
        Ok(Self {
            version: major * 1000 + minor * 10,
            options,
            cache: settings::kernel_cache().map(Cache::new),
        })
    }

    /// The kernel's cubin, from the disk cache if it is there.
    pub(crate) fn compile(&self, def: &KernelDef, translation: &Translation) -> Result<Vec<u8>> {
        let source = program_text(def.rank, translation);
        let build = || {
            self.run_nvrtc(&source)
                .map_err(|log| Error::from(ErrorKind::Compile { kernel: def.name, log }))
        };
        match &self.cache {
            Some(cache) => {
                cache.get_or_build(&format!("{} {:?}\n{source}", self.version, self.options), build)
            }
            None => build(),
        }
    }

    fn run_nvrtc(&self, source: &str) -> Result<Vec<u8>, String> {
        let source = CString::new(source).map_err(|error| error.to_string())?;
        let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
        // SAFETY: the program lives until it is destroyed here, and the cubin's buffer has the size
        // that NVRTC asks for.
        unsafe {
            let cubin = result::compile_program(program, &self.options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
                Ok(cubin)
            });
            let cubin = cubin.map_err(|error| match result::get_program_log(program) {
                Ok(log) => format!("{error}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy()),
                Err(_) => error.to_string(),
            });
            let _ = result::destroy_program(program);
            cubin
        }
    }
}
