//! Makes a failing case small.
//!
//! It edits the programs themselves, not the numbers that they were drawn from: taking a step out
//! then leaves all the others as they are, which a failure that depends on timing needs.

use std::ops::Range;

use anabranch::Schedule;

use super::program::{Action, Command, Memory, Mode, Step};
use super::setup::{Case, Room, Setup};

/// `fails` returns a candidate, or a variant of it, if that fails as the case did.
pub(super) fn shrink(case: Case, fails: impl FnMut(Case) -> Option<Case>) -> Case {
    let mut shrinker = Shrinker { case, fails, has_shrunk: true };
    while std::mem::take(&mut shrinker.has_shrunk) {
        shrinker.remove_from(|case| &mut case.programs);
        SETUP_EDITS.iter().for_each(|edit| _ = shrinker.edit(|case| edit(&mut case.setup)));
        for program in 0..shrinker.case.programs.len() {
            shrinker.shrink_steps(&|case| &mut case.programs[program].steps);
        }
    }
    shrinker.case
}

/// Says whether that changed it.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    let changes = *place != value;
    *place = value;
    changes
}

fn drop_device(Setup { devices, queues, .. }: &mut Setup, gone: usize) -> bool {
    for queue in queues {
        queue.devices.retain(|&device| device != gone);
        queue.devices.iter_mut().for_each(|device| *device -= usize::from(*device > gone));
    }
    devices.remove(gone);
    !devices.is_empty()
}

const SETUP_EDITS: &[fn(&mut Setup) -> bool] = &[
    |setup| set(&mut setup.fault, None),
    |setup| setup.fault.as_mut().is_some_and(|fault| set(&mut fault.times, 1)),
    |setup| set(&mut setup.threads, 1),
    |setup| set(&mut setup.compiles, false),
    |setup| set(&mut setup.is_timed, false),
    |setup| set(&mut setup.room, Room::Ample),
    |setup| set(&mut setup.queues, Default::default()),
    |setup| {
        setup
            .queues
            .iter_mut()
            .filter_map(|queue| set(&mut queue.kind, Default::default()).then_some(()))
            .count()
            > 0
    },
    |setup| drop_device(setup, 0),
    |setup| drop_device(setup, setup.devices.len() - 1),
    |setup| setup.schedule == Schedule::Auto && set(&mut setup.schedule, Schedule::Streams),
    |setup| set(&mut setup.schedule, Schedule::Serial),
];

const COMMAND_EDITS: &[fn(&mut Command) -> bool] = &[
    |command| {
        let Command { action, sources, is_faulty, .. } = command;
        set(action, Action::Update) | set(is_faulty, false) | !std::mem::take(sources).is_empty()
    },
    |command| set(&mut command.is_slow, false) | set(&mut command.follows, false),
    |command| set(&mut command.queue, 0),
    |command| set(&mut command.mode, Mode::ReadWrite),
];

/// Finds a list of steps in any copy of the case.
type Steps<'a> = &'a dyn Fn(&mut Case) -> &mut Vec<Step>;

struct Shrinker<F> {
    case: Case,
    fails: F,
    has_shrunk: bool,
}

impl<F: FnMut(Case) -> Option<Case>> Shrinker<F> {
    /// Keeps the edit, if it says that it changed anything and the case still fails.
    fn edit(&mut self, edit: impl FnOnce(&mut Case) -> bool) -> bool {
        let mut candidate = self.case.clone();
        let smaller = edit(&mut candidate).then(|| (self.fails)(candidate)).flatten();
        let is_kept = smaller.map(|smaller| self.case = smaller).is_some();
        self.has_shrunk |= is_kept;
        is_kept
    }

    /// Takes out ever shorter runs of a list, from its end.
    fn remove_from<T>(&mut self, list: impl Fn(&mut Case) -> &mut Vec<T>) {
        let mut run = list(&mut self.case).len().next_power_of_two();
        while run > 0 {
            let len = list(&mut self.case).len();
            for start in (0..len).step_by(run).rev() {
                let within = |len: usize| Range { start, end: len.min(start + run) };
                self.edit(|case| {
                    let list = list(case);
                    list.drain(within(list.len())).count() > 0
                });
            }
            run /= 2;
        }
    }

    fn shrink_steps(&mut self, steps: Steps<'_>) {
        self.remove_from(steps);
        for index in (0..steps(&mut self.case).len()).rev() {
            match steps(&mut self.case)[index] {
                Step::Create(..) => drop(self.edit(|case| match &mut steps(case)[index] {
                    Step::Create(_, memory) => set(memory, Memory::Vector),
                    _ => unreachable!("it was matched"),
                })),
                Step::Submit(_) => self.simplify(|case| match &mut steps(case)[index] {
                    Step::Submit(command) => command,
                    _ => unreachable!("it was matched"),
                }),
                Step::Guard { .. } => self.shrink_guard(steps, index),
                Step::Record { .. } => self.shrink_commands(|case| match &mut steps(case)[index] {
                    Step::Record { commands, .. } => commands,
                    _ => unreachable!("it was matched"),
                }),
                _ => {}
            }
        }
    }

    fn shrink_guard(&mut self, steps: Steps<'_>, index: usize) {
        let inner: Steps<'_> = &|case| match &mut steps(case)[index] {
            Step::Guard { meanwhile, .. } => meanwhile,
            _ => unreachable!("it is a guard"),
        };
        self.shrink_steps(inner);
        self.edit(|case| {
            let (meanwhile, after) = (std::mem::take(inner(case)), index + 1);
            let changes = !meanwhile.is_empty();
            steps(case).splice(after..after, meanwhile);
            changes
        });
    }

    fn shrink_commands(&mut self, commands: impl Fn(&mut Case) -> &mut Vec<Command>) {
        self.remove_from(&commands);
        for index in 0..commands(&mut self.case).len() {
            self.simplify(|case| &mut commands(case)[index]);
        }
    }

    fn simplify(&mut self, command: impl Fn(&mut Case) -> &mut Command) {
        COMMAND_EDITS.iter().for_each(|edit| _ = self.edit(|case| edit(command(case))));
    }
}

#[test]
fn shrinking_leaves_only_what_the_failure_needs() {
    let case = super::cases::Kind::default().small(0, crate::support::Backend::Simulator);
    let needs = ["Gather", "HostTask"];
    let fails =
        |case: Case| needs.iter().all(|word| case.to_string().contains(word)).then_some(case);
    let small = shrink(fails(case).expect("the case has both"), fails).to_string();
    // The setup, and for each command at most its program and its recording.
    assert!(small.lines().count() <= 7 && small.contains("Serial"), "{small}");
}
