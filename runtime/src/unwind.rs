//! Keeps a panic in a user's closure or destructor from unwinding into the runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{ErrorKind, Result};

/// Turns a panic into an error with its message.
pub(crate) fn catch(job: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|payload| {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        let message = text.unwrap_or("(no message)").to_owned();
        drop_quietly(payload);
        Err(ErrorKind::Panicked { message }.into())
    })
}

/// For code whose panic has nobody to go to. The panic hook has already reported it.
pub(crate) fn run_quietly(job: impl FnOnce()) {
    std::mem::forget(catch_unwind(AssertUnwindSafe(job)));
}

pub(crate) fn drop_quietly<T>(value: T) {
    run_quietly(move || drop(value));
}
