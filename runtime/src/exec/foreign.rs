//! Loads foreign kernels and kinds of native command, each once.

use std::any::TypeId;
use std::sync::Arc;

use super::Shared;
use crate::backend::cuda::Compiler;
use crate::error::Result;
use crate::foreign::{Foreign, Interface};
use crate::ir::KernelId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ForeignKey {
    /// The type of a native command's closure, and whether it has a status.
    Native(TypeId, bool),
    /// All that a kernel is made from.
    Kernel(blake3::Hash),
}

pub(crate) struct Loaded {
    pub(crate) id: KernelId,
    pub(crate) interface: Interface,
}

impl Shared {
    pub(crate) fn load_foreign(
        &self,
        key: ForeignKey,
        build: impl FnOnce(Option<&Compiler>) -> Result<Foreign>,
    ) -> Result<Arc<Loaded>> {
        let known = || self.foreign.lock().get(&key).cloned();
        if let Some(loaded) = known() {
            return Ok(loaded);
        }
        let compiler = self.compiler.lock();
        if let Some(loaded) = known() {
            return Ok(loaded);
        }
        let foreign = build(compiler.as_ref())?;
        let loaded = Arc::new(self.engine.lock().load_foreign(self, &foreign)?);
        self.foreign.lock().insert(key, loaded.clone());
        Ok(loaded)
    }
}
