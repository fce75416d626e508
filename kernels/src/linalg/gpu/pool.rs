//! Library handles are lent to streams, and kept for later runtimes when a stream goes.
//!
//! Destroying one waits for the whole device, which would stall the process's other runtimes and
//! spoil a graph that one of them is capturing.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch::{NativeResult, NativeStream};
use cudarc::driver::CudaContext;

/// A handle, and the context that it needs kept alive.
type Entry<H> = (H, Arc<CudaContext>);

pub(super) struct Pool<H>(Mutex<Vec<Entry<H>>>);

impl<H> Pool<H> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Entry<H>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An idle handle of the stream's context, or else a new one.
    pub(super) fn lend(
        &'static self,
        stream: &NativeStream,
        create: impl FnOnce() -> NativeResult<H>,
    ) -> NativeResult<Lent<H>> {
        let context = stream.cudarc().context();
        let reused = {
            let mut idle = self.idle();
            let index = idle.iter().position(|(_, its)| its.cu_ctx() == context.cu_ctx());
            index.map(|index| idle.swap_remove(index))
        };
        let entry = match reused {
            Some(entry) => entry,
            None => (create()?, context.clone()),
        };
        Ok(Lent { entry: ManuallyDrop::new(entry), pool: self })
    }
}

pub(super) struct Lent<H: 'static> {
    entry: ManuallyDrop<Entry<H>>,
    pool: &'static Pool<H>,
}

impl<H> Deref for Lent<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.entry.0
    }
}

impl<H> Drop for Lent<H> {
    fn drop(&mut self) {
        // SAFETY: the entry is not used again.
        self.pool.idle().push(unsafe { ManuallyDrop::take(&mut self.entry) });
    }
}
