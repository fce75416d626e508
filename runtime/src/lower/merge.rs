//! Groups independent launches of one kernel and similar extent, level by level.

use std::ops::Range;

use super::{ClassId, Lowerer};

struct Group {
    family: ClassId,
    level: u32,
    len: u32,
    /// The previous group of the same level.
    sibling: Option<u32>,
    /// Where its next member goes.
    cursor: u32,
}

/// The grouping of one stretch of the window. Its vectors are reused.
#[derive(Default)]
pub(super) struct Scratch {
    groups: Vec<Group>,
    /// The newest group of each level.
    levels: Vec<Option<u32>>,
    group_of: Vec<u32>,
    order: Vec<u32>,
}

impl Scratch {
    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Appends the stretch's indices to `members` group by group, lowest level first, and returns
    /// where each group lies.
    pub(super) fn arrange(&mut self, first: usize, members: &mut Vec<u32>) -> Vec<Range<usize>> {
        self.order.clear();
        self.order.extend(0..self.groups.len() as u32);
        self.order.sort_by_key(|&group| self.groups[group as usize].level);
        let mut end = members.len() as u32;
        for &group in &self.order {
            let group = &mut self.groups[group as usize];
            group.cursor = end;
            end += group.len;
        }
        members.resize(end as usize, 0);
        for (index, &group) in (first as u32..).zip(&self.group_of) {
            let cursor = &mut self.groups[group as usize].cursor;
            members[*cursor as usize] = index;
            *cursor += 1;
        }
        let groups = self.order.iter().map(|&group| &self.groups[group as usize]);
        groups.map(|group| (group.cursor - group.len) as usize..group.cursor as usize).collect()
    }
}

impl Lowerer {
    /// Groups a stretch of batchable entries into `self.scratch`.
    pub(super) fn group(&mut self, stretch: Range<usize>) {
        let first_seq = self.first_seq() + stretch.start as u64;
        let Scratch { groups, levels, group_of, .. } = &mut self.scratch;
        groups.clear();
        levels.clear();
        group_of.clear();
        for entry in &self.window[stretch] {
            let inside =
                self.deps[entry.deps.clone()].iter().filter_map(|dep| dep.checked_sub(first_seq));
            let level = inside
                .map(|dep| groups[group_of[dep as usize] as usize].level + 1)
                .max()
                .unwrap_or(0);
            if level as usize == levels.len() {
                levels.push(None);
            }
            let newest = &mut levels[level as usize];
            let class = self.timings.class(entry.class.expect("only launches are batched"));
            let open = std::iter::successors(*newest, |&group| groups[group as usize].sibling)
                .find(|&group| groups[group as usize].family == class.family)
                .filter(|&group| groups[group as usize].len < class.kernel.merge_limit.into());
            let group = open.unwrap_or_else(|| {
                groups.push(Group {
                    family: class.family,
                    level,
                    len: 0,
                    sibling: *newest,
                    cursor: 0,
                });
                *newest.insert(groups.len() as u32 - 1)
            });
            groups[group as usize].len += 1;
            group_of.push(group);
        }
    }
}
