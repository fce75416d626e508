//! The sequential model: each command runs in full when it is submitted.

use std::ops::Range;

use super::program::{Action, Command, Extent, Memory, Mode, Part, blend, initial_values};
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
    /// With the error of an earlier task.
    Fails,
}

#[derive(Default)]
struct Array {
    extent: Extent,
    values: Vec<u32>,
    /// Empty while all is good.
    health: Vec<Health>,
}

pub(super) struct Model {
    rank: usize,
    arrays: Vec<Array>,
}

impl Model {
    pub(super) fn new(rank: usize) -> Self {
        Self { rank, arrays: Vec::new() }
    }

    pub(super) fn create(&mut self, whole: &Part, memory: Memory) {
        let values =
            if memory == Memory::Vector { initial_values(whole) } else { vec![0; whole.len()] };
        self.arrays.resize_with(whole.buffer, Array::default);
        self.arrays.push(Array { extent: whole.extent(), values, health: Vec::new() });
    }

    /// Where each row of the part lies in its array.
    fn rows(&self, part: &Part) -> impl Iterator<Item = Range<usize>> + use<> {
        let [_, height, width] = self.arrays[part.buffer].extent;
        let [planes, rows, columns] = part.ranges.clone();
        let firsts =
            planes.flat_map(move |plane| rows.clone().map(move |row| plane * height + row));
        firsts.map(move |row| row * width + columns.start..row * width + columns.end)
    }

    pub(super) fn values(&self, part: &Part) -> Vec<u32> {
        let (all, mut values) = (&self.arrays[part.buffer].values, Vec::with_capacity(part.len()));
        self.rows(part).for_each(|row| values.extend_from_slice(&all[row]));
        values
    }

    pub(super) fn health(&self, part: &Part) -> Health {
        let health = &self.arrays[part.buffer].health;
        if health.is_empty() {
            return Health::Good;
        }
        self.rows(part).flat_map(|row| &health[row]).copied().max().unwrap_or(Health::Good)
    }

    pub(super) fn set_values(&mut self, part: &Part, mut values: &[u32]) {
        self.rows(part).for_each(|row| {
            let new = values.split_off(..row.len()).expect("there is a value for each element");
            self.arrays[part.buffer].values[row].copy_from_slice(new);
        });
        self.heal(part);
    }

    pub(super) fn heal(&mut self, part: &Part) {
        let (rows, health) = (self.rows(part), &mut self.arrays[part.buffer].health);
        if !health.is_empty() {
            rows.for_each(|row| health[row].fill(Health::Good));
        }
    }

    pub(super) fn damage(&mut self, part: &Part, damage: Health) {
        let (rows, Array { values, health, .. }) = (self.rows(part), &mut self.arrays[part.buffer]);
        health.resize(values.len(), Health::Good);
        rows.for_each(|row| health[row].iter_mut().for_each(|old| *old = damage.max(*old)));
    }

    pub(super) fn run(&mut self, command: &Command) -> Outcome {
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
        self.damage(target, damage);
        outcome
    }

    fn compute(&self, command: &Command, mut values: Vec<u32>) -> Vec<u32> {
        let sources: Vec<_> = command.sources.iter().map(|part| self.values(part)).collect();
        let (scalar, [_, height, width]) = (command.scalar, command.target.extent());
        for (index, value) in values.iter_mut().enumerate() {
            *value = match command.action {
                Action::Update => blend(*value, 0, 0, scalar),
                Action::Combine => blend(*value, sources[0][index], sources[1][index], scalar),
                Action::Gather => {
                    let id = [index / width / height, index / width % height, index % width];
                    let axes = id.into_iter().zip(command.sources[0].extent());
                    let at = axes.fold(0, |at, (id, len)| at * len + pick(id, scalar, len, 0));
                    blend(*value, sources[0][at], id[3 - self.rank] as u32, scalar)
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
