//! Compares what was seen of a run with the sequential model.
//!
//! It does so afterwards, when it is known which commands an injected failure has struck. Such a
//! command counts as having failed in its turn, and all else must be as the model says.

use anabranch::prelude::*;

use super::model::{Health, Model, Outcome};
use super::program::{Command, Memory, Part, QUEUES, blend};

/// What an event stands for.
pub(super) enum Work<'a> {
    Command(&'a Command),
    Replay(&'a [Command]),
    Prefetch(&'a Part),
    /// A fill with zeros.
    Reset(&'a Part),
    /// Something that touches none of the program's buffers.
    Aside,
}

pub(super) enum Seen<'a> {
    Created(&'a Part, Memory),
    /// A call that only an injected failure can make fail.
    Call(Result<(), Error>),
    /// With its queue.
    Submitted(usize, Work<'a>, Event),
    /// What a guard found, and the scalar that it then blends in if it writes.
    Guarded(&'a Part, Option<u32>, Result<Vec<u32>, Error>),
    Replaced(&'a Part, u32, Result<(), Error>),
    Cleared(&'a Part, Result<(), Error>),
    Waited(usize, Result<(), Error>),
}

/// Panics at the first difference. Returns how many errors an injected failure caused, which it
/// may only if `has_struck`.
pub(super) fn judge(rank: usize, seen: &[Seen<'_>], has_struck: bool) -> u64 {
    let mut judge =
        Judge { model: Model::new(rank), has_struck, injected: 0, has_failed: [false; QUEUES] };
    seen.iter().for_each(|seen| judge.weigh(seen));
    judge.injected
}

struct Judge {
    model: Model,
    has_struck: bool,
    injected: u64,
    /// For each queue, since the last wait for it.
    has_failed: [bool; QUEUES],
}

fn failing_if(fails: bool) -> Outcome {
    if fails { Outcome::Fails } else { Outcome::Succeeds }
}

impl Judge {
    fn is_injected(&self, error: &Error) -> bool {
        self.has_struck && error.kind().to_string().contains("injected failure")
    }

    #[track_caller]
    fn expect<T>(
        &mut self,
        result: &Result<T, Error>,
        outcome: &Outcome,
        what: impl Fn() -> String,
    ) {
        let is_right = match (result, outcome) {
            (Err(error), _) if self.is_injected(error) => return self.injected += 1,
            (Ok(_), outcome) => *outcome == Outcome::Succeeds,
            (Err(_), Outcome::Succeeds) => false,
            (Err(error), Outcome::FailsAs(name)) => error.task_name() == Some(name),
            (Err(error), Outcome::Fails) => {
                error.task_name().is_some_and(|name| name.starts_with("faulty"))
            }
        };
        assert!(
            is_right,
            "{} gave {:?}, but the model says {outcome:?}",
            what(),
            result.as_ref().map(drop)
        );
    }

    fn reading(&self, part: &Part) -> Outcome {
        failing_if(self.model.health(part) != Health::Good)
    }

    fn weigh(&mut self, seen: &Seen<'_>) {
        match seen {
            Seen::Created(whole, memory) => self.model.create(whole, *memory),
            Seen::Call(result) => self.expect(result, &Outcome::Succeeds, || "a call".into()),
            Seen::Submitted(queue, work, event) => {
                let result = event.wait();
                self.has_failed[*queue] |= result.is_err();
                self.weigh_work(work, &result);
            }
            Seen::Guarded(part, writes, found) => {
                self.expect(found, &self.reading(part), || format!("the guard of {part}"));
                found.iter().for_each(|found| self.weigh_values(part, found, *writes));
            }
            Seen::Replaced(part, value, result) => {
                self.expect(result, &Outcome::Succeeds, || format!("replacing {part}"));
                if result.is_ok() {
                    self.model.set_values(part, &vec![*value; part.len()]);
                }
            }
            Seen::Cleared(part, result) => {
                let fails = match self.model.health(part) {
                    Health::Lost => true,
                    Health::PerhapsTouched => result.is_err(),
                    // A failed copy may have lost what a refused command then marked.
                    Health::Untouched => self.has_struck && result.is_err(),
                    Health::Good => false,
                };
                self.expect(result, &failing_if(fails), || format!("clearing {part}"));
                if result.is_ok() {
                    self.model.heal(part);
                }
            }
            Seen::Waited(queue, result) => {
                let fails = std::mem::take(&mut self.has_failed[*queue]);
                self.expect(result, &failing_if(fails), || format!("the wait for queue {queue}"));
            }
        }
    }

    fn weigh_work(&mut self, work: &Work<'_>, result: &Result<(), Error>) {
        match *work {
            Work::Command(command) => self.weigh_command(command, result),
            Work::Reset(part) => self.weigh_command(&Command::fill(part.clone(), 0), result),
            // After an injected failure, each range has the model's values or gives that error.
            Work::Replay(commands) => {
                let outcomes: Vec<_> =
                    commands.iter().map(|command| self.model.run(command)).collect();
                let failure = outcomes.iter().find(|&outcome| *outcome != Outcome::Succeeds);
                self.expect(result, failure.unwrap_or(&Outcome::Succeeds), || "a replay".into());
            }
            Work::Prefetch(part) => {
                self.expect(result, &self.reading(part), || format!("the prefetch of {part}"))
            }
            Work::Aside => self.expect(result, &Outcome::Succeeds, || "a delay or barrier".into()),
        }
    }

    fn weigh_command(&mut self, command: &Command, result: &Result<(), Error>) {
        if result.as_ref().is_err_and(|error| self.is_injected(error)) {
            self.injected += 1;
            return self.model.damage(&command.target, Health::PerhapsTouched);
        }
        let outcome = self.model.run(command);
        self.expect(result, &outcome, || format!("`{command}`"));
    }

    fn weigh_values(&mut self, part: &Part, found: &[u32], writes: Option<u32>) {
        let mut values = self.model.values(part);
        assert_eq!(found.len(), values.len());
        if let Some(at) = found.iter().zip(&values).position(|(found, value)| found != value) {
            panic!("element {at} of {part} is {}, not {}", found[at], values[at]);
        }
        if let Some(scalar) = writes {
            values.iter_mut().for_each(|old| *old = blend(*old, 0, 0, scalar));
            self.model.set_values(part, &values);
        }
    }
}
