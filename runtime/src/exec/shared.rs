//! The state that a runtime's handles and threads share, and its life cycle.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytemuck::Pod;
use crossbeam::utils::CachePadded;
use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use super::engine::{Completion, Engine};
use super::front::Front;
use super::storage::Pinned;
use super::workers::Workers;
use super::{Counters, ForeignKey, Loaded, Storage, dispatcher, exit};
use crate::api::Schedule;
use crate::backend::Properties;
use crate::backend::cuda::Compiler;
use crate::error::{Error, Result};
use crate::ir::{
    Access, Action, Courier, DeviceId, DeviceSet, Fence, Label, MAX_DEVICES, MemoryId, NodeId,
    QueueId, Space,
};
use crate::lower::{Batching, Flush};
use crate::plan::RecordedLaunch;
use crate::sync::{
    AtomicBool, AtomicU64, AtomicUsize, Condvar, Mutex, Parker, SegQueue, Unparker, thread,
};
use crate::trace::{Recorder, RecordingId, Request};

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) schedule: Schedule,
    pub(crate) device_memory_limit: usize,
    pub(crate) streams: Option<usize>,
    pub(crate) recorder: Arc<Recorder>,
}

/// What threads tell each other without a lock.
pub(super) struct Signals {
    /// Tasks submitted so far.
    pub(super) submitted: CachePadded<AtomicU64>,
    /// Those that the engine has taken from the inbox.
    pub(super) taken: CachePadded<AtomicU64>,
    /// The dispatcher is spinning or at work, so waking it is free.
    pub(super) awake: CachePadded<AtomicBool>,
    /// Submitters leave their tasks to the dispatcher. Changed only under the front's lock.
    pub(super) bursting: CachePadded<AtomicBool>,
    /// Threads that drive the engine while they wait. The dispatcher keeps out of their way.
    pub(super) drivers: CachePadded<AtomicUsize>,
    pub(super) wanted: CachePadded<AtomicBool>,
    /// The dispatcher naps while it waits for the device, so it will look again by itself.
    pub(super) watching: AtomicBool,
    /// Some range holds no good data.
    pub(super) poisoned: AtomicBool,
    /// Some buffer has been evicted, or is on a device only in part.
    pub(super) crowded: AtomicBool,
    /// Some device has a memory of its own.
    pub(super) has_gpu: AtomicBool,
    /// The last handle is gone.
    pub(super) closing: AtomicBool,
    unparker: Unparker,
}

impl Signals {
    /// Has the dispatcher look at the engine.
    pub(super) fn wake(&self) {
        self.wanted.store(true, Ordering::SeqCst);
        self.unparker.unpark();
    }
}

pub(crate) struct Shared {
    pub(super) front: CachePadded<Mutex<Front>>,
    pub(super) inbox_taken: Condvar,
    pub(super) backlog: CachePadded<Backlog>,
    pub(super) engine: CachePadded<Mutex<Engine>>,
    pub(super) progressed: Condvar,
    pub(super) completions: SegQueue<Completion>,
    pub(super) signals: Arc<Signals>,
    /// One entry for each device. Holding this also keeps another from being opened.
    pub(super) compilers: Mutex<Vec<Option<Compiler>>>,
    pub(super) foreign: Mutex<FxHashMap<ForeignKey, Arc<Loaded>>>,
    pub(super) workers: Workers,
    /// Once a message has asked for our threads' help.
    pub(super) courier: OnceLock<&'static dyn Courier>,
    copiers: OnceLock<Option<rayon::ThreadPool>>,
    pub(crate) recorder: Arc<Recorder>,
    pub(super) devices: [OnceLock<Properties>; MAX_DEVICES],
    pub(super) config: Config,
    cores: usize,
}

/// How long a thread spins for news where cores are scarce: about the price of sleeping.
pub(super) const BRIEF_SPIN: Duration = Duration::from_micros(50);

impl Shared {
    pub(super) fn has_gpu(&self) -> bool {
        self.signals.has_gpu.load(Ordering::Relaxed)
    }

    /// Whether cores are plentiful and kernels do not need them, so that spinning harms nobody.
    pub(super) fn is_patient(&self) -> bool {
        self.cores > 4 && self.has_gpu()
    }

    /// Ends a guard, or gives up on an action that is still waiting.
    pub(crate) fn withdraw(self: &Arc<Self>, task: NodeId) {
        self.complete(Completion::Finished(task, None));
    }

    /// Runs a job that may block on a worker. It must not panic.
    pub(crate) fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        self.workers.run(job);
    }

    /// Whether recorded launches may be submitted as one task now. While any range carries an
    /// error they are not, so that those that read it can be skipped; nor once memory has been short,
    /// since that task needs all of their data at once.
    pub(crate) fn can_replay_as_one(&self, devices: DeviceSet) -> bool {
        devices.is_single()
            && self.properties(devices.first()).batching == Batching::MergedAndGraphs
            && self.config.schedule == Schedule::Auto
            && !self.signals.poisoned.load(Ordering::Relaxed)
            && !self.signals.crowded.load(Ordering::Relaxed)
    }

    /// How many of these launches, from the first, one program may have. They must have run before.
    pub(crate) fn room_for(&self, device: DeviceId, launches: &[RecordedLaunch]) -> usize {
        self.engine.lock().room_for(device, launches)
    }

    /// The failures of a queue's commands so far that nobody has seen. This does not wait.
    pub(crate) fn take_unseen(self: &Arc<Self>, queue: QueueId) -> Option<Error> {
        let mut engine = self.engine.lock();
        engine.pump(self, Flush::Pause);
        let unseen = engine.take_unseen(queue);
        self.leave(engine);
        unseen.inspect(Error::mark_seen)
    }

    /// Where a range that a guard holds on the device is.
    pub(crate) fn address(&self, access: &Access, memory: MemoryId) -> u64 {
        self.engine.lock().address(access, memory)
    }

    /// Runs a copy between ordinary and pinned memory on the copying threads.
    pub(super) fn copy_in_background(&self, copy: impl FnOnce() + Send + 'static) {
        // Two cores stay free for the submitter and for whoever drives the engine.
        let threads = self.cores.saturating_sub(2).clamp(1, 16);
        let pool = self.copiers.get_or_init(|| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .thread_name(|_| "anabranch-copy".into())
                .build()
                .ok()
        });
        match pool {
            Some(pool) => pool.spawn_fifo(copy),
            None => copy(),
        }
    }

    pub(crate) fn counters(&self) -> Counters {
        self.counters_of(DeviceSet::ALL)
    }

    pub(crate) fn counters_of(&self, devices: DeviceSet) -> Counters {
        self.engine.lock().counters(devices)
    }

    /// Zeroed pinned memory for a buffer that the caller adds to this runtime at once.
    #[track_caller]
    pub(crate) fn pinned_storage<T: Pod>(
        &self,
        device: DeviceId,
        extent: &[usize],
        bytes: usize,
    ) -> Result<Storage> {
        let block = self.engine.lock().allocate_pinned(device, bytes)?;
        let is_page_locked = self.properties(device).compute == Space::Device;
        let storage = Storage::from_pinned::<T>(Pinned { device, block, is_page_locked }, extent);
        // SAFETY: nobody else has the block yet.
        unsafe { storage.span(None).zero() };
        Ok(storage)
    }

    #[track_caller]
    pub(crate) fn shut_down(self: &Arc<Self>) -> Result<()> {
        let drained =
            self.submit_and_wait(&Label::here("shutdown"), &[], Action::Fence(Fence::Everything));
        drained.and(self.recorder.write_dumps(&self.counters()))
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.front.lock().shut_down
    }

    pub(crate) fn start_recording(&self, request: Request) -> Result<RecordingId> {
        if request.dump.is_some() {
            exit::dump_before_abort();
        }
        self.recorder.start(request, self.counters())
    }

    /// Ends a recording whose handle is gone.
    pub(crate) fn abandon_recording(&self, id: RecordingId) {
        self.recorder.abandon(id, &self.counters()).err().iter().for_each(exit::report_unseen);
    }
}

/// The users' share of a runtime. After the last one, the dispatcher drains the work and ends.
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
}

impl Handle {
    /// It has no device yet.
    pub(crate) fn start(config: Config) -> Result<Self> {
        let parker = Parker::new();
        let signals = Arc::new(Signals {
            submitted: CachePadded::default(),
            taken: CachePadded::default(),
            awake: CachePadded::default(),
            bursting: CachePadded::default(),
            drivers: CachePadded::default(),
            wanted: CachePadded::default(),
            watching: AtomicBool::new(false),
            poisoned: AtomicBool::new(false),
            crowded: AtomicBool::new(false),
            has_gpu: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            unparker: parker.unparker().clone(),
        });
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let shared = Arc::new(Shared {
            front: CachePadded::new(Mutex::new(Front::new())),
            inbox_taken: Condvar::new(),
            backlog: CachePadded::default(),
            engine: CachePadded::new(Mutex::new(Engine::new(config.recorder.clone()))),
            progressed: Condvar::new(),
            completions: SegQueue::new(),
            signals,
            compilers: Mutex::default(),
            foreign: Mutex::default(),
            workers: Workers::new(cores),
            courier: OnceLock::new(),
            copiers: OnceLock::new(),
            recorder: config.recorder.clone(),
            devices: Default::default(),
            config,
            cores,
        });
        let dispatched = shared.clone();
        thread::Builder::new()
            .name("anabranch-dispatch".into())
            .spawn(move || dispatcher::run(&dispatched, &parker))
            .map_err(|error| Error::io("start the dispatcher thread", &error))?;
        Ok(Self { shared })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.signals.closing.store(true, Ordering::SeqCst);
        self.shared.signals.wake();
    }
}
