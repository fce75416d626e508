//! The kernels that native commands launch themselves. All streams of a device share them.

use std::cell::RefCell;

use cudarc::driver::sys;
use rustc_hash::FxHashMap;

use super::Compiler;
use super::foreign::ForeignModule;
use crate::error::Result;

pub(super) struct Functions {
    compiler: Compiler,
    device: sys::CUdevice,
    /// By source and name.
    loaded: RefCell<FxHashMap<[&'static str; 2], ForeignModule>>,
}

impl Functions {
    pub(super) fn new(compiler: Compiler, device: sys::CUdevice) -> Self {
        Self { compiler, device, loaded: RefCell::default() }
    }

    pub(super) fn get(&self, source: &'static str, name: &'static str) -> Option<sys::CUfunction> {
        self.loaded.borrow().get(&[source, name]).map(|module| module.function)
    }

    pub(super) fn load(&self, source: &'static str, name: &'static str) -> Result<sys::CUfunction> {
        let kernel = self.compiler.compile_foreign(source, name, &[])?;
        let (module, _) = ForeignModule::load(&kernel, self.device)?;
        Ok(self.loaded.borrow_mut().entry([source, name]).or_insert(module).function)
    }
}
