//! Prints a case, a step to a line.

use std::fmt::{self, Display, Formatter};

use super::program::{Command, Part, Step};
use super::setup::Case;

impl Display for Part {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let padding = self.ranges[..2].iter().take_while(|&range| *range == (0..1)).count();
        write!(f, "b{}{:?}", self.buffer, &self.ranges[padding..])
    }
}

impl Display for Command {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { queue, action, scalar, target, mode, .. } = self;
        write!(f, "queue {queue}: {action:?}({scalar}) {mode:?} {target}")?;
        self.sources.iter().try_for_each(|source| write!(f, ", read {source}"))?;
        let traits = [
            (self.is_faulty, "faulty"),
            (self.is_slow, "slow"),
            (self.follows, "after the last event"),
        ];
        traits.iter().filter(|(has, _)| *has).try_for_each(|(_, word)| write!(f, ", {word}"))
    }
}

fn write_steps(f: &mut Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
    steps.iter().try_for_each(|step| {
        write!(f, "{:indent$}", "")?;
        match step {
            Step::Create(whole, memory) => writeln!(f, "create {whole} as {memory:?}"),
            Step::Drop(buffer) => writeln!(f, "drop b{buffer}"),
            Step::Take(whole) => writeln!(f, "into_vec {whole}"),
            Step::Submit(command) => writeln!(f, "{command}"),
            Step::Guard { part, writes, meanwhile } => {
                writeln!(
                    f,
                    "{} {part}",
                    if writes.is_some() { "host_write" } else { "host_read" }
                )?;
                write_steps(f, meanwhile, indent + 4)
            }
            Step::WaitForQueue(queue) => writeln!(f, "queue {queue}: wait"),
            Step::WaitForLastEvent => writeln!(f, "wait for the last event"),
            Step::Barrier(queue) => writeln!(f, "queue {queue}: barrier"),
            Step::Record { graph, queue, commands } => {
                writeln!(f, "queue {queue}: record g{graph}")?;
                commands.iter().try_for_each(|command| writeln!(f, "{:indent$}    {command}", ""))
            }
            Step::Replay { graph, queue } => writeln!(f, "queue {queue}: replay g{graph}"),
            Step::ClearError(part) => writeln!(f, "clear_error {part}"),
            Step::Replace(part, value) => writeln!(f, "host_discard_write {part} with {value}"),
            Step::Prefetch { part, queue, to_host } => {
                writeln!(
                    f,
                    "queue {queue}: prefetch{} {part}",
                    if *to_host { "_to_host" } else { "" }
                )
            }
        }
    })
}

impl Display for Case {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.setup)?;
        self.programs.iter().try_for_each(|program| {
            writeln!(f, "a program of rank {}:", program.rank)?;
            write_steps(f, &program.steps, 4)
        })
    }
}
