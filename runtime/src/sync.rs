//! The one door through which the executor reaches locks, atomics, threads and the clock.
//!
//! In this crate's unit tests they are a model checker's, so a runtime can exist there only within
//! `model::check`.

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

#[cfg(not(test))]
pub(crate) use {
    crossbeam::queue::SegQueue,
    crossbeam::sync::{Parker, Unparker},
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::hint::spin_loop,
    std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
    std::time::Instant,
    std::{thread, thread_local},
};
#[cfg(test)]
pub(crate) use {
    model::{Condvar, Instant, Mutex, MutexGuard, Parker, SegQueue, Unparker, spin_loop, thread},
    shuttle::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
    shuttle::thread_local,
};
