//! The end of a runtime, whether its last handle goes or the process exits.

use std::io::Write;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Shared;
use super::engine::Engine;

/// A thread inside a driver call may keep the engine for a while, but must not hold up the exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

static RUNTIMES: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn register(shared: &Arc<Shared>) {
    let mut runtimes = RUNTIMES.lock();
    runtimes.retain(|runtime| runtime.strong_count() > 0);
    runtimes.push(Arc::downgrade(shared));
    // Hooks run in reverse order, and ours must precede the one that the driver has just added.
    static HOOKED: [Once; 2] = [const { Once::new() }; 2];
    HOOKED[usize::from(shared.properties.gpu.is_some())].call_once(|| {
        // SAFETY: the hook is a plain function that lives as long as the process.
        unsafe { libc::atexit(at_exit) };
    });
}

extern "C" fn at_exit() {
    let runtimes = std::mem::take(&mut *RUNTIMES.lock());
    for shared in runtimes.iter().filter_map(Weak::upgrade) {
        if let Some(mut engine) = shared.engine.try_lock_for(EXIT_PATIENCE) {
            finish(&shared, &mut engine);
        }
        // Dropping it here could call a driver that is shutting down.
        std::mem::forget(shared);
    }
}

/// Stops the engine for good, writes the dump, and prints what would otherwise be lost.
pub(super) fn finish(shared: &Arc<Shared>, engine: &mut Engine) {
    if engine.is_stopped() {
        return;
    }
    let (mut errors, abandoned) = engine.stop(shared);
    shared.front.lock().shut_down = true;
    shared.inbox_taken.notify_all();
    errors.extend(shared.write_dump().err());
    // Unlike `eprintln!`, this does not panic if the stream is closed.
    let mut stderr = std::io::stderr().lock();
    for error in errors {
        let _ = writeln!(stderr, "anabranch: nobody saw this error: {error}");
    }
    if abandoned > 0 {
        let _ = writeln!(
            stderr,
            "anabranch: host tasks abandoned at exit: {abandoned}; wait for the queue first"
        );
    }
}
