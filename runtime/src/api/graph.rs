//! Recorded graphs: commands kept for replay.
//!
//! The first replay submits the commands one by one, which also times them and lets libraries set
//! themselves up. Once one has succeeded, each long run of launches goes to the device as a single
//! task.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::buffer_core::Core;
use super::host_task::{RepeatableJob, run_once_more};
use super::{Event, Runtime};
use crate::error::ErrorKind;
use crate::exec::{Command, Job, QueueOrder, Shared};
use crate::ir::{Accesses, Action, Label, Launch, Route};
use crate::kernel::abi::KernelDef;
use crate::plan::{Program, RecordedLaunch, Replay};

/// Fewer kernels than this are better batched with their neighbours.
const MIN_KERNELS: usize = 32;
/// A library call costs the host about as much as this many batched kernels.
const KERNELS_PER_NATIVE_COMMAND: usize = 16;

#[derive(Clone)]
pub(super) enum Repeatable {
    /// Without a definition, its kernel is loaded already.
    Launch(Option<&'static KernelDef>, Launch),
    Prefetch,
    Copy(Route),
    HostTask(RepeatableJob),
}

#[derive(Clone)]
pub(super) struct Recorded {
    pub(super) label: Label,
    pub(super) accesses: Accesses,
    pub(super) action: Repeatable,
    pub(super) buffers: Vec<Arc<Core>>,
}

impl Recorded {
    fn command<'a>(&'a self, queue: &'a QueueOrder) -> Command<'a> {
        let job = match &self.action {
            Repeatable::Launch(Some(def), launch) => Job::Launch(def, launch),
            Repeatable::Launch(None, launch) => {
                Job::Other(Box::new(Action::Launch(launch.clone())))
            }
            Repeatable::Prefetch => Job::Other(Box::new(Action::Prefetch)),
            &Repeatable::Copy(route) => Job::Other(Box::new(Action::Copy(route))),
            Repeatable::HostTask(job) => Job::Other(Box::new(run_once_more(job))),
        };
        Command { queue, after: &[], label: &self.label, accesses: &self.accesses, job }
    }

    /// `None` if it cannot be part of a device's graph.
    fn as_launch(&self, runtime: &Runtime) -> Option<RecordedLaunch> {
        let Repeatable::Launch(def, launch) = &self.action else { return None };
        let id_of = |def| runtime.handle.shared.id_of(def, runtime.devices);
        let kernel = def.map_or(Ok(launch.kernel), id_of).ok()?;
        let is_capturable = launch.native().is_none_or(|closures| closures.is_capturable);
        is_capturable.then(|| RecordedLaunch {
            label: self.label.clone(),
            accesses: self.accesses.clone(),
            launch: Launch { kernel, ..launch.clone() },
        })
    }
}

struct Content {
    commands: Vec<Recorded>,
    /// The replay that is to show that they work.
    trial: Mutex<Option<Event>>,
    /// With the commands that each stands for, in order.
    programs: OnceLock<Vec<(Range<usize>, Arc<Program>)>>,
}

/// Commands recorded by [`Queue::record`](super::Queue::record). It keeps their buffers alive.
#[derive(Clone)]
pub struct Graph {
    runtime: Runtime,
    content: Arc<Content>,
}

impl Graph {
    pub(super) fn new(runtime: &Runtime, commands: Vec<Recorded>) -> Self {
        let content = Content { commands, trial: Mutex::default(), programs: OnceLock::new() };
        Self { runtime: runtime.clone(), content: Arc::new(content) }
    }

    /// The number of commands.
    pub fn len(&self) -> usize {
        self.recorded().len()
    }

    /// Whether there are no commands.
    pub fn is_empty(&self) -> bool {
        self.recorded().is_empty()
    }

    pub(super) fn recorded(&self) -> &[Recorded] {
        &self.content.commands
    }

    pub(super) fn check_runtime(&self, runtime: &Runtime) -> Result<(), ErrorKind> {
        if !Arc::ptr_eq(&self.runtime.handle, &runtime.handle) {
            return Err(ErrorKind::Foreign { what: "the graph".into() });
        }
        let message = "the graph was recorded on a queue with other devices";
        match self.runtime.devices == runtime.devices {
            true => Ok(()),
            false => Err(ErrorKind::InvalidArgument { message: message.into() }),
        }
    }

    pub(super) fn replay(&self, queue: &QueueOrder, label: &Label) -> Event {
        let shared = &self.runtime.handle.shared;
        let Content { commands, trial, programs } = &*self.content;
        // Looking at the trial may make it evict, so this is asked again afterwards.
        let as_one = || shared.can_replay_as_one(self.runtime.devices);
        if as_one() && programs.get().is_none() {
            let latest = trial.lock().clone();
            match latest.as_ref().and_then(Event::has_succeeded) {
                Some(true) => drop(programs.get_or_init(|| self.plan(shared))),
                Some(false) => *trial.lock() = None,
                None => {}
            }
        }
        let programs = programs.get().filter(|_| as_one()).into_iter().flatten();
        let mut programs =
            programs.filter(|(_, program)| !program.is_rejected.load(Ordering::Relaxed)).peekable();
        let mut next = 0;
        let event = Event::replay(shared.submit_many(std::iter::from_fn(|| {
            let Some((range, program)) = programs.next_if(|(range, _)| range.start == next) else {
                next += 1;
                return commands.get(next - 1).map(|command| command.command(queue));
            };
            next = range.end;
            let job = Job::Other(Box::new(Action::Replay(Replay::of(program))));
            Some(Command { queue, after: &[], label, accesses: &program.accesses, job })
        })));
        if self.content.programs.get().is_none() {
            trial.lock().get_or_insert_with(|| event.clone());
        }
        event
    }

    /// Makes a program of each run of launches that is worth a graph.
    fn plan(&self, shared: &Shared) -> Vec<(Range<usize>, Arc<Program>)> {
        let (commands, mut programs, mut start) = (self.recorded(), Vec::new(), 0);
        let buffers =
            commands.iter().flat_map(|command| command.accesses.iter().zip(&command.buffers));
        let shapes: FxHashMap<_, _> =
            buffers.map(|(access, core)| (access.buffer, core.storage.shape)).collect();
        let weight = |RecordedLaunch { launch, .. }: &RecordedLaunch| {
            launch.native().map_or(1, |_| KERNELS_PER_NATIVE_COMMAND)
        };
        while start < commands.len() {
            let run: Vec<_> = commands[start..]
                .iter()
                .map_while(|command| command.as_launch(&self.runtime))
                .collect();
            let mut run = run.into_iter();
            while run.len() > 0 {
                let len = shared.room_for(self.runtime.devices.first(), run.as_slice());
                let launches: Vec<_> = run.by_ref().take(len).collect();
                if launches.iter().map(weight).sum::<usize>() >= MIN_KERNELS {
                    let program = Program::new(launches, |buffer| shapes[&buffer]);
                    programs.push((start..start + len, Arc::new(program)));
                }
                start += len;
            }
            start += 1;
        }
        programs
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("commands", &self.len()).finish_non_exhaustive()
    }
}
