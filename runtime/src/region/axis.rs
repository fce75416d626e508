//! A value for every position along one axis, stored per segment.
//!
//! The segments lie in sorted blocks, which is a B-tree of two levels. Unlike the standard one it has
//! cursors, so that one short search finds a segment, its end and its successors.

use std::ops::Range;

/// An insertion moves up to this many segments.
const BLOCK_SEGMENTS: usize = if cfg!(test) { 2 } else { 128 };

/// It is never empty.
#[derive(Clone, Debug)]
struct Block<T> {
    starts: Vec<usize>,
    values: Vec<T>,
}

/// The last of the first `count` segments of a block, or the map's first if there are none.
#[derive(Clone, Copy)]
struct Cursor {
    block: usize,
    count: usize,
}

/// A value holds from its start to the next. Ranges must not be empty.
#[derive(Clone, Debug)]
pub(super) struct AxisMap<T> {
    first: T,
    rest: Vec<Block<T>>,
}

impl<T: Clone> AxisMap<T> {
    pub(super) fn new(first: T) -> Self {
        Self { first, rest: Vec::new() }
    }

    /// The value, if there is just one.
    #[inline(always)]
    pub(super) fn uniform(&mut self) -> Option<&mut T> {
        self.rest.is_empty().then_some(&mut self.first)
    }

    #[inline(always)]
    fn locate(&self, position: usize) -> Cursor {
        let block = match self.rest.len() {
            0 => return Cursor { block: 0, count: 0 },
            1 => 0,
            _ => self.rest[1..].partition_point(|block| block.starts[0] <= position),
        };
        Cursor { block, count: self.rest[block].starts.partition_point(|&start| start <= position) }
    }

    /// The segment after this one, with its start, which for none is beyond every position.
    #[inline(always)]
    fn after(&self, Cursor { block, count }: Cursor) -> (Cursor, usize) {
        let start_at =
            |block: usize, index: usize| self.rest.get(block)?.starts.get(index).copied();
        match start_at(block, count) {
            Some(start) => (Cursor { block, count: count + 1 }, start),
            None => (
                Cursor { block: block + 1, count: 1 },
                start_at(block + 1, 0).unwrap_or(usize::MAX),
            ),
        }
    }

    #[inline(always)]
    fn value(&self, Cursor { block, count }: Cursor) -> &T {
        if count == 0 { &self.first } else { &self.rest[block].values[count - 1] }
    }

    #[inline(always)]
    fn value_mut(&mut self, Cursor { block, count }: Cursor) -> &mut T {
        if count == 0 { &mut self.first } else { &mut self.rest[block].values[count - 1] }
    }

    /// The segment that starts at `position`, which is made if need be.
    #[inline(always)]
    fn split(&mut self, position: usize) -> Cursor {
        let at @ Cursor { block, count } = self.locate(position);
        let start = if count == 0 { 0 } else { self.rest[block].starts[count - 1] };
        if start == position { at } else { self.divide(at, position) }
    }

    /// Divides a segment at a position within it, and returns the second part. Other cursors are
    /// no longer valid.
    #[inline(never)]
    fn divide(&mut self, at @ Cursor { block, count }: Cursor, position: usize) -> Cursor {
        let value = self.value(at).clone();
        if self.rest.is_empty() {
            self.rest = vec![Block { starts: Vec::new(), values: Vec::new() }];
        }
        let Block { starts, values } = &mut self.rest[block];
        starts.insert(count, position);
        values.insert(count, value);
        if starts.len() <= BLOCK_SEGMENTS {
            return Cursor { block, count: count + 1 };
        }
        let half = starts.len() / 2;
        let upper = Block { starts: starts.split_off(half), values: values.split_off(half) };
        self.rest.insert(block + 1, upper);
        self.locate(position)
    }

    #[inline(always)]
    pub(super) fn visit(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>, &T)) {
        let (mut at, mut start) = (self.locate(range.start), range.start);
        while start < range.end {
            let (next, end) = self.after(at);
            visit(start..end.min(range.end), self.value(at));
            (at, start) = (next, end);
        }
    }

    /// Like `visit`, but first splits the segments that reach outside `range`.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        range: Range<usize>,
        len: usize,
        mut update: impl FnMut(Range<usize>, &mut T),
    ) {
        let (mut at, mut start) = (self.split(range.start), range.start);
        while start < range.end {
            let (next, end) = self.after(at);
            if end.min(len) > range.end {
                self.divide(at, range.end);
                at = self.locate(start);
            }
            update(start..end.min(range.end), self.value_mut(at));
            (at, start) = (next, end);
        }
    }

    #[inline(always)]
    pub(super) fn assign(&mut self, range: Range<usize>, len: usize, value: &T) {
        if range == (0..len) {
            return *self = Self::new(value.clone());
        }
        let mut segments = 0;
        self.update(range.clone(), len, |_, old| {
            segments += 1;
            old.clone_from(value);
        });
        // A few divisions within a part are kept, since whatever made them tends to come back.
        if segments > 3 {
            self.join(range);
        }
    }

    /// Removes the divisions within a range that starts where a segment does.
    #[inline(never)]
    fn join(&mut self, range: Range<usize>) {
        let [first, last] = [range.start, range.end - 1].map(|position| self.locate(position));
        let mut index = first.block;
        let emptied = self.rest.extract_if(first.block..=last.block, |Block { starts, values }| {
            let from = if index == first.block { first.count } else { 0 };
            let to = if index == last.block { last.count } else { starts.len() };
            index += 1;
            starts.drain(from..to);
            values.drain(from..to);
            starts.is_empty()
        });
        emptied.for_each(drop);
    }

    /// Applies `simplify` to every value, then joins equal neighbours.
    pub(super) fn compact(&mut self, mut simplify: impl FnMut(&mut T))
    where
        T: PartialEq,
    {
        simplify(&mut self.first);
        for Block { starts, values } in std::mem::take(&mut self.rest) {
            for (start, mut value) in starts.into_iter().zip(values) {
                simplify(&mut value);
                let previous = self.rest.last().and_then(|block| block.values.last());
                if value == *previous.unwrap_or(&self.first) {
                    continue;
                }
                match self.rest.last_mut().filter(|block| block.starts.len() < BLOCK_SEGMENTS) {
                    Some(block) => {
                        block.starts.push(start);
                        block.values.push(value);
                    }
                    None => self.rest.push(Block { starts: vec![start], values: vec![value] }),
                }
            }
        }
    }
}

impl<T> AxisMap<T> {
    fn later_segments(&self) -> impl Iterator<Item = (&usize, &T)> {
        self.rest.iter().flat_map(|block| block.starts.iter().zip(&block.values))
    }
}

impl<T: PartialEq> PartialEq for AxisMap<T> {
    fn eq(&self, other: &Self) -> bool {
        self.first == other.first && self.later_segments().eq(other.later_segments())
    }
}
