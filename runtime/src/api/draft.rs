//! A command while it is being described, and the checks that span its accessors.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::buffer_core::Core;
use super::event::RecordedCommands;
use super::host_task::RepeatableJob;
use crate::error::{Error, ErrorKind};
use crate::exec::{Command, Job, QueueOrder};
use crate::ir::{Access, Action, Label, Launch, Mode, NodeId};
use crate::kernel::abi::{KernelDef, PRIORITY_SHIFT, TAG};
use crate::region::Region;

const MAX_ACCESSORS: usize = 1024;

pub(super) struct Draft {
    pub(super) label: Label,
    pub(super) accesses: SmallVec<[Access; 16]>,
    /// The action is this, or else the launch, or else nothing.
    pub(super) action: Option<Box<Action>>,
    pub(super) launch: Option<(&'static KernelDef, Launch)>,
    /// The buffer of each access, kept alive until the command has been submitted.
    pub(super) used: SmallVec<[Arc<Core>; 16]>,
    pub(super) repeatable: Option<RepeatableJob>,
    /// What it was told to depend on: tasks, and commands of recordings.
    pub(super) after: Vec<NodeId>,
    pub(super) after_recorded: Vec<RecordedCommands>,
    pub(super) priority: u8,
    /// A bit for each buffer's id modulo 64, and whether two accessors have shared one.
    seen_buffers: u64,
    may_overlap: bool,
    has_action: bool,
    has_name: bool,
    refusal: Option<Error>,
}

impl Draft {
    #[inline]
    pub(super) fn new(location: &'static Location<'static>, priority: u8) -> Self {
        Self {
            label: Label { name: "command".into(), location },
            accesses: SmallVec::new(),
            action: None,
            launch: None,
            seen_buffers: 0,
            may_overlap: false,
            used: SmallVec::new(),
            repeatable: None,
            after: Vec::new(),
            after_recorded: Vec::new(),
            priority,
            has_action: false,
            has_name: false,
            refusal: None,
        }
    }

    /// Returns its index.
    #[inline(always)]
    pub(super) fn add_access(&mut self, access: Access, core: &Arc<Core>) -> u16 {
        // A command with too many accessors for this type is refused.
        let index = u16::try_from(self.used.len()).unwrap_or(0);
        let bit = 1 << (access.buffer.0 % 64);
        (self.may_overlap, self.seen_buffers) =
            (self.may_overlap | (self.seen_buffers & bit != 0), self.seen_buffers | bit);
        self.accesses.push(access);
        self.used.push(core.clone());
        index
    }

    pub(super) fn set_name(&mut self, name: Cow<'static, str>) {
        (self.label.name, self.has_name) = (name, true);
    }

    /// Called once the user's closure has returned.
    #[inline]
    pub(super) fn check(&mut self) {
        // Over 64 accessors always share a bit, so this also finds a command with too many.
        if self.may_overlap {
            self.check_overlaps();
        }
        if self.priority > 0 {
            self.apply_priority();
        }
        self.give_up();
    }

    #[cold]
    pub(super) fn refuse(&mut self, error: impl Into<Error>) {
        self.refusal.get_or_insert_with(|| error.into());
    }

    #[cold]
    pub(super) fn refuse_extent(
        &mut self,
        parameter: &str,
        access: u16,
        expected: &[usize],
        actual: &[usize],
    ) {
        let what = format!("argument `{parameter}`, {},", self.used[usize::from(access)].storage);
        self.refuse(ErrorKind::LengthMismatch {
            what,
            expected: expected.to_vec(),
            actual: actual.to_vec(),
        });
    }

    pub(super) fn overwrite(&mut self, access: u16) {
        // Beyond the limit the command is refused, and the index may be another accessor's.
        if self.accesses.len() <= MAX_ACCESSORS {
            self.accesses[usize::from(access)].mode = Mode::Overwrite;
        }
    }

    #[inline(always)]
    pub(super) fn begin_action(&mut self, name: impl Into<Cow<'static, str>>) {
        if std::mem::replace(&mut self.has_action, true) {
            self.refuse(ErrorKind::SecondAction);
        } else if !self.has_name {
            self.label.name = name.into();
        }
    }

    /// Takes the action.
    #[inline(always)]
    pub(super) fn command<'a>(&'a mut self, queue: &'a QueueOrder) -> Command<'a> {
        if !self.after_recorded.is_empty() {
            self.refuse_recorded_event();
        }
        let job = match (self.action.take(), &self.launch) {
            (None, Some((def, launch))) => Job::Launch(def, launch),
            (action, _) => {
                // The task may end before `submit` returns, and it must be the one to drop the closure.
                if let Some(Action::HostTask(_)) = action.as_deref() {
                    self.repeatable = None;
                }
                Job::Other(action.unwrap_or_else(|| Box::new(Action::Prefetch)))
            }
        };
        Command { queue, after: &self.after, label: &self.label, accesses: &self.accesses, job }
    }

    /// Such an event stands for nothing outside its recording.
    #[cold]
    fn refuse_recorded_event(&mut self) {
        let message = "a command cannot depend on one that was only recorded".into();
        self.refuse(ErrorKind::InvalidArgument { message });
        self.give_up();
    }

    /// Makes the refusal its action, if there is one.
    #[inline]
    fn give_up(&mut self) {
        if let Some(error) = &self.refusal {
            let error = error.in_task(&self.label);
            let refused = self.action.replace(Box::new(Action::Refuse(error.clone())));
            if let Some(Action::Exchange(exchange)) = refused.map(|action| *action) {
                exchange.abandon(&error);
            }
            self.accesses.retain(|access| !access.is_empty());
        }
    }

    #[cold]
    fn apply_priority(&mut self) {
        let launch = match (self.action.as_deref_mut(), &mut self.launch) {
            (Some(Action::Launch(launch)), _) | (_, Some((_, launch))) => launch,
            _ => return,
        };
        launch.record[TAG] |= u64::from(self.priority) << PRIORITY_SHIFT;
    }

    fn check_overlaps(&mut self) {
        let accesses = &self.accesses;
        if accesses.len() > MAX_ACCESSORS {
            return self.refuse(ErrorKind::Limit {
                what: "accessors",
                limit: MAX_ACCESSORS,
                actual: accesses.len(),
            });
        }
        for (index, writer) in
            accesses.iter().enumerate().filter(|(_, access)| access.mode.writes())
        {
            for other in accesses {
                if other.buffer == writer.buffer && !std::ptr::eq(other, writer) {
                    let storage = &self.used[index].storage;
                    let [a, b] =
                        [other, writer].map(|access| Region::of(access.part(), storage.shape));
                    if let Some(shared) = a.intersection(&b) {
                        let overlap = ErrorKind::Overlap {
                            buffer: storage.to_string(),
                            range: storage.describe(&shared),
                        };
                        return self.refuse(overlap);
                    }
                }
            }
        }
    }
}
