//! Makes programs fit a memory limit, by the rule that the manual gives. Nothing in them may then
//! fail for lack of memory.

use std::collections::BTreeMap;

use super::program::{Action, Command, Extent, Memory, Part, Program, Step};

/// Blocks are aligned and rounded to this.
const GRAIN: usize = 256;
/// Larger blocks are multiples of this.
const SMALL_BYTES: usize = 256 << 10;
/// The one buffer that may stay on its device. It is made while no guard holds up a release.
const RESIDENT: usize = 1;

/// Gives commands that would not fit an action that can be cut. Returns the limit, raised if a
/// single row of such an action needs more.
pub(super) fn fit(programs: &mut [Program], threads: usize, limit: usize) -> usize {
    let needs = programs.iter_mut().map(|Program { rank, steps }| {
        let mut room = Room { rank: *rank, limit, resident: 0, extents: BTreeMap::new() };
        room.fit(steps);
        [room.limit, room.resident]
    });
    let [limit, resident] = needs.fold([limit, 0], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
    // Small blocks share a slab, of a sixteenth of the limit.
    let slab = if resident > 0 { (limit + threads * resident) / 8 } else { 0 };
    limit + threads * (resident + slab)
}

struct Room {
    rank: usize,
    limit: usize,
    resident: usize,
    extents: BTreeMap<usize, Extent>,
}

impl Room {
    fn fit(&mut self, steps: &mut [Step]) {
        for step in steps {
            match step {
                Step::Create(whole, memory) => {
                    self.extents.insert(whole.buffer, whole.extent());
                    if *memory == Memory::Device && whole.buffer == RESIDENT {
                        self.resident = self.bytes(whole, false);
                    } else if *memory == Memory::Device {
                        *memory = Memory::Zeroed;
                    }
                }
                Step::Submit(command) => self.fit_command(command),
                Step::Record { commands, .. } => {
                    commands.iter_mut().for_each(|it| self.fit_command(it))
                }
                Step::Guard { meanwhile, .. } => self.fit(meanwhile),
                Step::Prefetch { part, to_host, .. } => {
                    *to_host |= self.bytes(part, false) > self.limit
                }
                _ => {}
            }
        }
    }

    fn fit_command(&mut self, command: &mut Command) {
        if matches!(command.action, Action::HostTask | Action::Refused)
            || self.need(command) <= self.limit
        {
            return;
        }
        if !matches!(command.action, Action::Update | Action::Combine | Action::Fill) {
            (command.action, command.is_faulty) = (Action::Update, false);
            command.sources.remove(0);
        }
        let mut row = command.clone();
        for part in row.sources.iter_mut().chain([&mut row.target]) {
            let first = &mut part.ranges[3 - self.rank];
            *first = 0..first.len().min(1);
        }
        self.limit = self.limit.max(self.need(&row));
    }

    fn need(&self, command: &Command) -> usize {
        let mut parts = Vec::<Part>::new();
        for mut part in command.parts().cloned() {
            while let Some(other) = parts.iter().position(|other| other.overlaps(&part)) {
                for (axis, other) in part.ranges.iter_mut().zip(parts.swap_remove(other).ranges) {
                    *axis = axis.start.min(other.start)..axis.end.max(other.end);
                }
            }
            parts.push(part);
        }
        let keeps_pitch = command.action == Action::Foreign;
        let delay = GRAIN * usize::from(command.is_slow);
        parts.iter().map(|part| self.bytes(part, keeps_pitch)).sum::<usize>() + delay
    }

    fn bytes(&self, part: &Part, keeps_pitch: bool) -> usize {
        let [_, height, width] =
            if keeps_pitch { self.extents[&part.buffer] } else { part.extent() };
        let [planes, rows, columns] = part.extent();
        let elements = match part.len() {
            0 => 0,
            _ => ((planes - 1) * height + rows - 1) * width + columns,
        };
        // A part keeps its place within a grain.
        let offset = if part.extent() == self.extents[&part.buffer] { 0 } else { GRAIN - 1 };
        let bytes = elements * size_of::<u32>() + offset;
        match bytes {
            ..=SMALL_BYTES => bytes.next_multiple_of(GRAIN).max(bytes + bytes / 4),
            _ => (bytes + bytes / 4).next_multiple_of(SMALL_BYTES),
        }
    }
}
