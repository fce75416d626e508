//! Pools device or pinned memory, since the driver takes 50 µs to 100 ms to allocate it.
//!
//! A block comes back only when nothing uses it any more, so reuse needs no ordering.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::backend::Backend;
use crate::error::{ErrorKind, Result};
use crate::ir::{Block, Space};
use crate::sync::Instant;

/// Blocks up to this size are cut from slabs; larger ones are multiples of it.
const SMALL_BYTES: usize = 256 << 10;
const SLAB_BYTES: usize = 2 << 20;
/// Unused memory that is kept however little was ever in use.
const MIN_CACHE_BYTES: usize = 256 << 20;
/// Left to kernels' code and stacks and to libraries' workspaces, or a 32nd of a small device.
const HEADROOM_BYTES: usize = 2 << 30;
/// Between questions to the driver about its free memory.
const RECOUNT: Duration = Duration::from_millis(100);

struct Slab {
    bytes: usize,
    blocks_in_use: usize,
}

pub(super) struct Pool {
    space: Space,
    limit: usize,
    /// The limit, or what the device could give us when it was last asked if that is less.
    capacity: usize,
    counted: Option<Instant>,
    free_small: FxHashMap<usize, Vec<u64>>,
    free_large: BTreeSet<Block>,
    slabs: BTreeMap<u64, Slab>,
    uncut: Range<u64>,
    /// What trimming would return: free large blocks and empty slabs.
    idle: usize,
    pub(super) in_use: usize,
    peak_in_use: usize,
    /// All that the back end has given us.
    pub(super) reserved: usize,
}

/// Four sizes to each doubling among small blocks.
pub(super) fn rounded(bytes: usize) -> usize {
    let step =
        if bytes > SMALL_BYTES { SMALL_BYTES } else { (bytes.next_power_of_two() / 8).max(256) };
    bytes.max(1).next_multiple_of(step)
}

impl Pool {
    pub(super) fn new(space: Space, limit: usize) -> Self {
        Self {
            space,
            limit,
            capacity: limit,
            counted: None,
            free_small: FxHashMap::default(),
            free_large: BTreeSet::new(),
            slabs: BTreeMap::new(),
            uncut: 0..0,
            idle: 0,
            in_use: 0,
            peak_in_use: 0,
            reserved: 0,
        }
    }

    /// Asks the device what it has free, if `more` bytes might not fit. Other programs come and go.
    pub(super) fn recount(&mut self, backend: &mut dyn Backend, more: usize) {
        let is_short =
            self.capacity < self.limit && self.in_use.saturating_add(more) > self.budget();
        if self.counted.is_none_or(|counted| is_short && counted.elapsed() > RECOUNT) {
            self.capacity = self.limit.min(self.reserved.saturating_add(backend.free_memory()));
            self.counted = Some(Instant::now());
        }
    }

    /// The most that one task can have.
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// What buffers may take before some are evicted.
    pub(super) fn budget(&self) -> usize {
        match self.capacity < self.limit {
            true => self.capacity - HEADROOM_BYTES.min(self.capacity / 32),
            false => self.limit,
        }
    }

    /// A block that was used before, if one fits.
    pub(super) fn reuse(&mut self, bytes: usize) -> Option<Block> {
        let bytes = rounded(bytes);
        let block = if bytes <= SMALL_BYTES {
            Block { bytes, address: self.free_small.get_mut(&bytes)?.pop()? }
        } else {
            let fitting =
                Block { bytes, address: 0 }..Block { bytes: bytes + bytes / 4, address: 0 };
            let block = *self.free_large.range(fitting).next()?;
            self.free_large.take(&block)?
        };
        Some(self.hand_out(block))
    }

    /// Takes no more from the back end than brings the pool to `ceiling`.
    pub(super) fn allocate(
        &mut self,
        backend: &mut dyn Backend,
        bytes: usize,
        ceiling: usize,
    ) -> Result<Block> {
        match self.reuse(bytes) {
            Some(block) => Ok(block),
            None => self.allocate_anew(backend, bytes, ceiling),
        }
    }

    /// The block is no larger than it must be.
    pub(super) fn allocate_anew(
        &mut self,
        backend: &mut dyn Backend,
        bytes: usize,
        ceiling: usize,
    ) -> Result<Block> {
        let size = rounded(bytes);
        if size > SMALL_BYTES {
            let block = self.reserve(backend, size, ceiling)?;
            return Ok(self.hand_out(block));
        }
        if self.uncut.end - self.uncut.start < size as u64 {
            let left = ceiling.saturating_sub(self.reserved - self.idle);
            let slab_bytes = (ceiling / 16).min(left).clamp(size, SLAB_BYTES);
            let Block { bytes, address } = self.reserve(backend, slab_bytes, ceiling)?;
            self.slabs.insert(address, Slab { bytes, blocks_in_use: 0 });
            self.uncut = address..address + bytes as u64;
        }
        let block = Block { bytes: size, address: self.uncut.start };
        self.uncut.start += size as u64;
        Ok(self.hand_out(block))
    }

    fn hand_out(&mut self, block: Block) -> Block {
        self.idle -= match self.slab_of(block) {
            Some(slab) => {
                slab.blocks_in_use += 1;
                if slab.blocks_in_use == 1 { slab.bytes } else { 0 }
            }
            None => block.bytes,
        };
        self.in_use += block.bytes;
        self.peak_in_use = self.peak_in_use.max(self.in_use);
        block
    }

    pub(super) fn give_back(&mut self, block: Block) {
        self.in_use -= block.bytes;
        let Some(slab) = self.slab_of(block) else {
            self.free_large.insert(block);
            return self.idle += block.bytes;
        };
        slab.blocks_in_use -= 1;
        self.idle += if slab.blocks_in_use == 0 { slab.bytes } else { 0 };
        self.free_small.entry(block.bytes).or_default().push(block.address);
    }

    fn slab_of(&mut self, block: Block) -> Option<&mut Slab> {
        let slabs = (block.bytes <= SMALL_BYTES).then_some(&mut self.slabs)?;
        slabs.range_mut(..=block.address).next_back().map(|(_, slab)| slab)
    }

    /// The block counts as idle.
    fn reserve(
        &mut self,
        backend: &mut dyn Backend,
        bytes: usize,
        ceiling: usize,
    ) -> Result<Block> {
        // Freeing waits for the device, so it is not done in vain.
        let available = ceiling.saturating_sub(self.reserved - self.idle);
        if bytes > available {
            let (memory, requested) = ("device", bytes);
            return Err(ErrorKind::OutOfMemory { memory, requested, available }.into());
        }
        let is_hoarding = self.reserved - self.in_use > self.peak_in_use.max(MIN_CACHE_BYTES);
        if is_hoarding || bytes > ceiling.saturating_sub(self.reserved) {
            self.trim(backend);
        }
        let address = backend.allocate(self.space, bytes).or_else(|_| {
            self.trim(backend);
            self.counted = None;
            backend.allocate(self.space, bytes)
        })?;
        (self.reserved, self.idle) = (self.reserved + bytes, self.idle + bytes);
        Ok(Block { bytes, address })
    }

    /// Returns what is unused to the back end.
    pub(super) fn trim(&mut self, backend: &mut dyn Backend) {
        let mut unused = Vec::from_iter(std::mem::take(&mut self.free_large));
        if unused.iter().map(|block| block.bytes).sum::<usize>() < self.idle {
            let empty = self.slabs.extract_if(.., |_, slab| slab.blocks_in_use == 0);
            unused.extend(empty.map(|(address, Slab { bytes, .. })| Block { bytes, address }));
            let is_kept = |address: u64| {
                let slab = self.slabs.range(..=address).next_back();
                slab.is_some_and(|(start, slab)| address < start + slab.bytes as u64)
            };
            self.free_small.values_mut().for_each(|free| free.retain(|&address| is_kept(address)));
            if !is_kept(self.uncut.start) {
                self.uncut = 0..0;
            }
        }
        for block in unused {
            // SAFETY: the back end allocated this block, and no part of it is handed out.
            unsafe { backend.free(self.space, block.address, block.bytes) };
        }
        self.reserved -= std::mem::take(&mut self.idle);
    }
}
