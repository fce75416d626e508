//! Groups launches of one kernel and similar extent into merged launches.
//!
//! A *group* is the independent launches of one level. Consecutive groups of small launches share a
//! driver call as its *steps*, which the device runs one after another.

use std::ops::Range;

use super::{ClassId, Lowerer, Steps};

#[derive(Clone, Copy)]
struct Group {
    family: ClassId,
    level: u32,
    len: u16,
    limit: u16,
    is_small: bool,
    /// The previous group of the same level.
    sibling: Option<u32>,
    /// It is a further step of the call before it.
    continues: bool,
    /// Where its next member goes.
    cursor: u32,
}

/// The grouping of one stretch of the window. Its vectors are reused.
#[derive(Default)]
pub(super) struct Scratch {
    groups: Vec<Group>,
    /// The newest group of each level.
    levels: Vec<Option<u32>>,
    /// The group and level of each entry.
    entries: Vec<(u32, u32)>,
    /// The groups, lowest level first.
    order: Vec<u32>,
}

impl Scratch {
    /// Appends the stretch's indices to `members` call by call, and returns where each call lies.
    pub(super) fn arrange(
        &mut self,
        first: usize,
        members: &mut Vec<u32>,
    ) -> Vec<(Range<usize>, Steps)> {
        let (mut calls, mut end) = (Vec::<(Range<usize>, Steps)>::new(), members.len());
        for &group in &self.order {
            let group = &mut self.groups[group as usize];
            if !group.continues {
                calls.push((end..end, Steps::new()));
            }
            (group.cursor, end) = (end as u32, end + usize::from(group.len));
            let (call, steps) = calls.last_mut().expect("the first group starts a call");
            call.end = end;
            steps.push(group.len);
        }
        members.resize(end, 0);
        for (index, &(group, _)) in (first as u32..).zip(&self.entries) {
            let cursor = &mut self.groups[group as usize].cursor;
            members[*cursor as usize] = index;
            *cursor += 1;
        }
        calls
    }

    /// Whether the stretch could usually run two or more launches at once.
    pub(super) fn is_parallel(&self) -> bool {
        self.entries.len() >= 2 * self.levels.len()
    }

    /// Orders the groups and packs them into calls, whose number it returns.
    fn pack(&mut self) -> usize {
        self.order.clear();
        self.order.extend(0..self.groups.len() as u32);
        self.order.sort_by_key(|&group| self.groups[group as usize].level);
        let (mut calls, mut family, mut room) = (0, None, 0);
        for &group in &self.order {
            let group = &mut self.groups[group as usize];
            group.continues = group.is_small && family == Some(group.family) && group.len <= room;
            if !group.continues {
                (calls, family, room) = (calls + 1, Some(group.family), group.limit);
            }
            room -= group.len;
        }
        calls
    }
}

impl Lowerer {
    /// Groups a stretch of launches into `self.scratch`. Returns the calls and the groups.
    pub(super) fn merge(&mut self, stretch: Range<usize>) -> (usize, usize) {
        let first_seq = self.first_seq() + stretch.start as u64;
        let Scratch { groups, levels, entries, .. } = &mut self.scratch;
        groups.clear();
        levels.clear();
        entries.clear();
        for entry in &self.window[stretch] {
            // A dependency before the stretch wraps round to an index that is not there.
            let inside = self.deps[entry.deps.clone()]
                .iter()
                .map(|dep| entries.get(dep.wrapping_sub(first_seq) as usize));
            let level =
                inside.fold(0, |level, dep| level.max(dep.map_or(0, |&(_, level)| level + 1)));
            if level as usize == levels.len() {
                levels.push(None);
            }
            let newest = &mut levels[level as usize];
            let class = self.timings.class(entry.class.expect("only launches are batched"));
            let open = std::iter::successors(*newest, |&group| groups[group as usize].sibling)
                .find(|&group| groups[group as usize].family == class.family)
                .filter(|&group| groups[group as usize].len < class.kernel.merge_limit);
            let group = open.unwrap_or_else(|| {
                let (family, limit, is_small) =
                    (class.family, class.kernel.merge_limit, class.is_small && entry.batchable);
                groups.push(Group {
                    family,
                    level,
                    len: 0,
                    limit,
                    is_small,
                    sibling: *newest,
                    continues: false,
                    cursor: 0,
                });
                *newest.insert(groups.len() as u32 - 1)
            });
            groups[group as usize].len += 1;
            entries.push((group, level));
        }
        (self.scratch.pack(), self.scratch.groups.len())
    }
}
