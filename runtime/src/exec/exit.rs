//! The end of a runtime, whether its last handle goes or the process exits.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Shared;
use super::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::DeviceSet;

/// How long the exit waits for a thread that is calling a device: first to finish all that it has
/// to hand over, and then to return from one call.
const EXIT_PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

static IS_OVERDUE: AtomicBool = AtomicBool::new(false);

static RUNTIMES: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Called for each device that a runtime opens.
pub(super) fn register(shared: &Arc<Shared>, uses_driver: bool) {
    let mut runtimes = RUNTIMES.lock();
    runtimes
        .retain(|runtime| runtime.strong_count() > 0 && runtime.as_ptr() != Arc::as_ptr(shared));
    runtimes.push(Arc::downgrade(shared));
    // Hooks run in reverse order, and ours must precede the one that the driver has just added.
    static HOOKED: [Once; 2] = [const { Once::new() }; 2];
    HOOKED[usize::from(uses_driver)].call_once(|| {
        // SAFETY: the hook is a plain function that lives as long as the process.
        unsafe { libc::atexit(at_exit) };
    });
}

/// Fails once the process is waiting to exit. The driver must not be called while it shuts down.
#[inline]
pub(super) fn check_not_overdue() -> Result<()> {
    match IS_OVERDUE.load(Ordering::Relaxed) {
        false => Ok(()),
        true => Err(ErrorKind::DeviceLost { cause: "the process is exiting".into() }.into()),
    }
}

extern "C" fn at_exit() {
    let runtimes = std::mem::take(&mut *RUNTIMES.lock());
    for shared in runtimes.iter().filter_map(Weak::upgrade) {
        let hurry = || {
            IS_OVERDUE.store(true, Ordering::Relaxed);
            shared.engine.try_lock_for(EXIT_PATIENCE[1])
        };
        match shared.engine.try_lock_for(EXIT_PATIENCE[0]).or_else(hurry) {
            Some(mut engine) => finish(&shared, &mut engine),
            None => write_dumps_now(&shared),
        }
        shared.recorder.wait_for_dumps();
        // Dropping it here could call a driver that is shutting down.
        std::mem::forget(shared);
    }
}

/// A panic that aborts runs no exit hook, so the dumps are written as it begins.
pub(super) fn dump_before_abort() {
    static HOOKED: Once = Once::new();
    if cfg!(panic = "abort") {
        HOOKED.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic);
                let runtimes = RUNTIMES.lock().clone();
                let live = runtimes.iter().filter_map(Weak::upgrade);
                live.filter(|shared| shared.recorder.is_free()).for_each(|it| write_dumps_now(&it));
            }));
        });
    }
}

/// Goes without the counters if the engine is taken.
fn write_dumps_now(shared: &Shared) {
    let counters =
        shared.engine.try_lock().map(|engine| engine.counters(DeviceSet::ALL)).unwrap_or_default();
    shared.recorder.write_dumps(&counters).err().iter().for_each(report_unseen);
}

/// Unlike `eprintln!`, this does not panic if the stream is closed.
pub(super) fn report_unseen(error: &Error) {
    let _ = writeln!(std::io::stderr(), "anabranch: nobody saw this error: {error}");
}

/// Stops the engine for good, writes the dump, and prints what would otherwise be lost.
pub(super) fn finish(shared: &Arc<Shared>, engine: &mut Engine) {
    if engine.is_stopped() {
        return;
    }
    let (mut errors, abandoned) = engine.stop(shared);
    shared.front.lock().shut_down = true;
    shared.inbox_taken.notify_all();
    errors.extend(shared.recorder.write_dumps(&engine.counters(DeviceSet::ALL)).err());
    errors.iter().for_each(report_unseen);
    if abandoned > 0 {
        let _ = writeln!(
            std::io::stderr(),
            "anabranch: host tasks abandoned at exit: {abandoned}; wait for the queue first"
        );
    }
}
