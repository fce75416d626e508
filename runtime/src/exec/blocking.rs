//! The wait-for graph: turns a wait that could never end into an error.
//!
//! Device work finishes by itself, so only guards and running host tasks can hold a task up for
//! good. Each belongs to one thread. A thread that holds any and is about to sleep lists itself
//! here, then follows what it waits for through the other sleepers, looking for its own holds. The
//! graph is one for the process, since a cycle may cross runtimes.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::workers;
use crate::error::{ErrorKind, Result};
use crate::ir::Hold;
use crate::sync::{AtomicU64, Mutex, thread_local};

/// A cycle can also close while its threads sleep, such as when a task turns out to need memory.
const FIRST_RECHECK: Duration = Duration::from_millis(20);
const LAST_RECHECK: Duration = Duration::from_secs(2);

/// Something that a thread waits for.
pub(crate) trait Blocker: Send + Sync {
    /// The holds that must end before it can happen, each described for the user.
    fn holds(&self) -> Vec<(Hold, String)>;
}

struct Sleeper {
    holds: FxHashSet<Hold>,
    blocker: Arc<dyn Blocker>,
}

static SLEEPERS: Mutex<Vec<Sleeper>> = Mutex::new(Vec::new());

thread_local! {
    static HELD: RefCell<FxHashSet<Hold>> = RefCell::default();
    static INSISTS: Cell<bool> = const { Cell::new(false) };
}

impl Hold {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Says that this thread has a hold, until it is dropped.
pub(crate) struct Holding {
    pub(crate) hold: Hold,
    not_send: PhantomData<*const ()>,
}

impl Holding {
    pub(crate) fn new(hold: Hold) -> Self {
        // The list is gone only while the thread's destructors run.
        let _ = HELD.try_with(|held| held.borrow_mut().insert(hold));
        Self { hold, not_send: PhantomData }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let _ = HELD.try_with(|held| held.borrow_mut().remove(&self.hold));
    }
}

/// Runs waits that must not be given up. Another wait of a cycle gets the error instead, so every
/// cycle must have one that does not insist.
pub(super) fn insist<R>(wait: impl FnOnce() -> R) -> R {
    INSISTS.with(|insists| insists.set(true));
    let outcome = wait();
    INSISTS.with(|insists| insists.set(false));
    outcome
}

/// Calls `sleep`, with the longest that it may take, until it returns true.
pub(crate) fn block(
    blocker: Arc<dyn Blocker>,
    mut sleep: impl FnMut(Option<Duration>) -> bool,
) -> Result<()> {
    let holds = HELD.try_with(|held| held.borrow().clone()).unwrap_or_default();
    let Some(&key) = holds.iter().next() else {
        while !sleep(None) {}
        return Ok(());
    };
    let insists = INSISTS.with(Cell::get);
    let _replacement =
        workers::stand_aside().or_else(|error| if insists { Ok(None) } else { Err(error) })?;
    let is_mine = |sleeper: &Sleeper| sleeper.holds.contains(&key);
    SLEEPERS.lock().push(Sleeper { holds, blocker });
    let (mut timeout, mut woken) = (FIRST_RECHECK, false);
    loop {
        let mut sleepers = SLEEPERS.lock();
        let me = sleepers.iter().position(is_mine).expect("only this thread removes its entry");
        let cycle = if woken || insists { None } else { find_cycle(&sleepers, me) };
        if woken || cycle.is_some() {
            // Leaving under the same lock lets the cycle's other threads wait on in peace.
            let _mine = sleepers.swap_remove(me);
            drop(sleepers);
            return cycle.map_or(Ok(()), |held| Err(ErrorKind::Deadlock { held }.into()));
        }
        drop(sleepers);
        woken = sleep(Some(timeout));
        timeout = LAST_RECHECK.min(2 * timeout);
    }
}

/// Describes the holds along a path from `me` back to itself.
fn find_cycle(sleepers: &[Sleeper], me: usize) -> Option<String> {
    let mut visited = vec![false; sleepers.len()];
    let mut open = vec![(me, String::new())];
    while let Some((sleeper, path)) = open.pop() {
        for (hold, description) in sleepers[sleeper].blocker.holds() {
            match sleepers.iter().position(|holder| holder.holds.contains(&hold)) {
                Some(holder) if holder == me => {
                    return Some(format!("{path}{description}, which this thread holds"));
                }
                Some(holder) if !std::mem::replace(&mut visited[holder], true) => {
                    open.push((holder, format!("{path}{description}, whose thread waits for ")));
                }
                _ => {}
            }
        }
    }
    None
}
