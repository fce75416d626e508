//! Finds NVIDIA's libraries where CUDA is usually installed.

use std::path::{Path, PathBuf};

use libloading::Library;

use crate::settings;

/// Loads a library for good, and says whether it could.
pub(super) fn open(path: &Path) -> bool {
    // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
    unsafe { Library::new(path) }.map(std::mem::forget).is_ok()
}

/// Loads one of these files, and returns its folder, which is empty for the loader's path.
pub(super) fn find(names: &[&str]) -> Option<PathBuf> {
    let installed = settings::cuda_roots().flat_map(|root| [root.join("lib64"), root.join("lib")]);
    let mut folders = std::iter::once(PathBuf::new()).chain(installed);
    folders.find(|folder| names.iter().any(|name| open(&folder.join(name))))
}

/// Loads the first of these files of the CUDA toolkit, such as `libcublas.so.13`, that is on the
/// loader's path or where the runtime looks for NVRTC. It stays loaded.
///
/// cudarc searches only the loader's path, and panics if a library is missing. Once this has
/// returned true, it finds the library.
///
/// # Safety
/// Loading a library runs its initialisers, which must be harmless, as those of NVIDIA's are.
pub unsafe fn load_cuda_library(names: &[&str]) -> bool {
    find(names).is_some()
}
