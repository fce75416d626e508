//! A kernel's CUDA source, built as host C++ in which undefined behaviour traps.
//!
//! `tests/differential` includes this file too, so it uses nothing of the crate.

use std::process::Command;
use std::{env, fs};

use libloading::Library;

pub(super) struct HostProgram(Library);

impl HostProgram {
    pub(super) fn build(source: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("program.cu"), source).unwrap();
        fs::write(folder.path().join("main.cpp"), include_str!("host_cuda.h")).unwrap();
        let output = Command::new(env::var("CXX").unwrap_or("c++".into()))
            .args(["-std=c++17", "-w", "-shared", "-fPIC", "-ffp-contract=off"])
            .args([
                "-fsanitize=undefined,float-cast-overflow",
                "-fsanitize-undefined-trap-on-error",
            ])
            .args(["main.cpp", "-o", "program.so"])
            .current_dir(&folder)
            .output()
            .expect("these tests need a C++ compiler: install g++, or set CXX");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // SAFETY: the library has no initialisers.
        Self(unsafe { Library::new(folder.path().join("program.so")) }.unwrap())
    }

    /// Returns the code of the first fault, or zero, and its details.
    ///
    /// # Safety
    /// The record must be one of this kernel, with the addresses of memories that cover its extent.
    pub(super) unsafe fn launch(&self, record: &[u64]) -> (u32, [u64; 2]) {
        type Entry = unsafe extern "C" fn(*const u64, &mut [u64; 2]) -> u32;
        let mut details = [0; 2];
        // SAFETY: `host_cuda.h` defines this function, and the caller vouches for the record.
        let code = unsafe { self.0.get::<Entry>("launch").unwrap()(record.as_ptr(), &mut details) };
        (code, details)
    }
}
