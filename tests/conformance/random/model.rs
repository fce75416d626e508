//! The sequential model: each command runs in full when it is submitted.

use std::ops::Range;

use super::program::{Action, Command, Memory, Mode, Part, blend, initial_values};
use super::ranks::pick;

/// The state of an element, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Good,
    /// In error, but the command never touched it.
    Untouched,
    /// In error, and the command was free to run or not.
    PerhapsTouched,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Succeeds,
    /// With an error that names this task.
    FailsAs(String),
    /// With an error that names some faulty task.
    Fails,
}

struct Array<const N: usize> {
    extent: [usize; N],
    values: Vec<u32>,
    health: Vec<Health>,
}

#[derive(Default)]
pub(super) struct Model<const N: usize>(Vec<Array<N>>);

/// The position of the element that comes at `index` in row-major order.
fn position<const N: usize>(mut index: usize, extent: [usize; N]) -> [usize; N] {
    let mut position = [0; N];
    for axis in (0..N).rev() {
        (position[axis], index) = (index % extent[axis], index / extent[axis]);
    }
    position
}

fn offset<const N: usize>(extent: [usize; N], along: impl Fn(usize) -> usize) -> usize {
    (0..N).fold(0, |offset, axis| offset * extent[axis] + along(axis))
}

impl<const N: usize> Model<N> {
    pub(super) fn create(&mut self, extent: [usize; N], memory: Memory) {
        let len = extent.iter().product();
        let values =
            if memory == Memory::Vector { initial_values(self.0.len(), len) } else { vec![0; len] };
        self.0.push(Array { extent, values, health: vec![Health::Good; len] });
    }

    /// Where each row of the part lies in its array.
    fn rows(&self, part: &Part<N>) -> Vec<Range<usize>> {
        let (extent, width) = (part.extent(), part.extent()[N - 1]);
        let row = |first| {
            let within = position(first, extent);
            let start =
                offset(self.0[part.buffer].extent, |axis| part.ranges[axis].start + within[axis]);
            start..start + width
        };
        (0..part.len()).step_by(width.max(1)).map(row).collect()
    }

    pub(super) fn values(&self, part: &Part<N>) -> Vec<u32> {
        let values = &self.0[part.buffer].values;
        self.rows(part).into_iter().map(|row| &values[row]).collect::<Vec<_>>().concat()
    }

    pub(super) fn health(&self, part: &Part<N>) -> Health {
        let health = &self.0[part.buffer].health;
        self.rows(part)
            .into_iter()
            .flat_map(|row| &health[row])
            .copied()
            .max()
            .unwrap_or(Health::Good)
    }

    pub(super) fn set_values(&mut self, part: &Part<N>, mut values: &[u32]) {
        for row in self.rows(part) {
            let new = values.split_off(..row.len()).expect("there is a value for each element");
            self.0[part.buffer].values[row].copy_from_slice(new);
        }
        self.heal(part);
    }

    pub(super) fn heal(&mut self, part: &Part<N>) {
        self.update_health(part, |_| Health::Good);
    }

    fn update_health(&mut self, part: &Part<N>, update: impl Fn(Health) -> Health) {
        for row in self.rows(part) {
            self.0[part.buffer].health[row].iter_mut().for_each(|health| *health = update(*health));
        }
    }

    pub(super) fn run(&mut self, command: &Command<N>) -> Outcome {
        let Command { action, target, sources, .. } = command;
        let discards =
            command.mode == Mode::Discard || matches!(action, Action::Fill | Action::Copy);
        let mut inputs = sources.iter().chain((!discards).then_some(target));
        let inherits = inputs.any(|part| self.health(part) != Health::Good);
        let faults = command.is_faulty && (*action != Action::Gather || target.len() > 0);
        let (damage, outcome) = match action {
            Action::Refused => (Health::Untouched, Outcome::FailsAs(command.name())),
            Action::HostTask if inherits && !discards => (Health::Untouched, Outcome::Fails),
            _ if inherits => (Health::PerhapsTouched, Outcome::Fails),
            _ if faults => (Health::Lost, Outcome::FailsAs(command.name())),
            _ => {
                let old = if discards { vec![0; target.len()] } else { self.values(target) };
                self.set_values(target, &self.compute(command, old));
                return Outcome::Succeeds;
            }
        };
        self.update_health(target, |health| health.max(damage));
        outcome
    }

    fn compute(&self, command: &Command<N>, mut values: Vec<u32>) -> Vec<u32> {
        let sources: Vec<_> = command.sources.iter().map(|part| self.values(part)).collect();
        let (scalar, extent) = (command.scalar, command.target.extent());
        for (index, value) in values.iter_mut().enumerate() {
            *value = match command.action {
                Action::Update => blend(*value, 0, 0, scalar),
                Action::Combine => blend(*value, sources[0][index], sources[1][index], scalar),
                Action::Gather => {
                    let (id, table) = (position(index, extent), command.sources[0].extent());
                    let at = offset(table, |axis| pick(id[axis], scalar, table[axis], 0));
                    blend(*value, sources[0][at], id[0] as u32, scalar)
                }
                Action::Fill => scalar,
                Action::Copy => sources[0][index],
                Action::HostTask | Action::Native | Action::Foreign => {
                    blend(*value, sources[0][index], 0, scalar)
                }
                Action::Empty | Action::Refused => *value,
            };
        }
        values
    }
}
