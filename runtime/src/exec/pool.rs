//! Pools device or pinned memory, since the driver takes 50 µs to 100 ms to allocate it.
//!
//! A block comes back only when nothing uses it any more, so reuse needs no ordering.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::backend::Backend;
use crate::error::{ErrorKind, Result};
use crate::ir::Space;

/// Blocks up to this size are cut from slabs; larger ones are multiples of it.
const SMALL_BYTES: usize = 256 << 10;
const SLAB_BYTES: usize = 2 << 20;
/// Unused memory that is kept however little was ever in use.
const MIN_CACHE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block {
    pub(super) bytes: usize,
    pub(super) address: u64,
}

pub(super) struct Pool {
    space: Space,
    limit: usize,
    free_small: FxHashMap<usize, Vec<u64>>,
    free_large: BTreeSet<Block>,
    slabs: Vec<Block>,
    uncut: Range<u64>,
    small_in_use: usize,
    in_use: usize,
    peak_in_use: usize,
    /// All that the back end has given us.
    pub(super) reserved: usize,
}

/// Four sizes to each doubling among small blocks.
fn rounded(bytes: usize) -> usize {
    let step =
        if bytes > SMALL_BYTES { SMALL_BYTES } else { (bytes.next_power_of_two() / 8).max(256) };
    bytes.max(1).next_multiple_of(step)
}

impl Pool {
    pub(super) fn new(space: Space, limit: usize) -> Self {
        Self {
            space,
            limit,
            free_small: FxHashMap::default(),
            free_large: BTreeSet::new(),
            slabs: Vec::new(),
            uncut: 0..0,
            small_in_use: 0,
            in_use: 0,
            peak_in_use: 0,
            reserved: 0,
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

    pub(super) fn allocate(&mut self, backend: &mut dyn Backend, bytes: usize) -> Result<Block> {
        if let Some(block) = self.reuse(bytes) {
            return Ok(block);
        }
        let size = rounded(bytes);
        if size > SMALL_BYTES {
            let block = self.reserve(backend, size, bytes)?;
            return Ok(self.hand_out(block));
        }
        if self.uncut.end - self.uncut.start < size as u64 {
            let slab = self.reserve(backend, (self.limit / 16).clamp(size, SLAB_BYTES), bytes)?;
            self.slabs.push(slab);
            self.uncut = slab.address..slab.address + slab.bytes as u64;
        }
        let block = Block { bytes: size, address: self.uncut.start };
        self.uncut.start += size as u64;
        Ok(self.hand_out(block))
    }

    fn hand_out(&mut self, block: Block) -> Block {
        self.small_in_use += usize::from(block.bytes <= SMALL_BYTES);
        self.in_use += block.bytes;
        self.peak_in_use = self.peak_in_use.max(self.in_use);
        block
    }

    fn reserve(
        &mut self,
        backend: &mut dyn Backend,
        bytes: usize,
        requested: usize,
    ) -> Result<Block> {
        let hoarding = self.reserved - self.in_use > self.peak_in_use.max(MIN_CACHE_BYTES);
        if hoarding || bytes > self.limit - self.reserved {
            self.trim(backend);
        }
        let available = self.limit - self.reserved;
        if bytes > available {
            return Err(ErrorKind::OutOfMemory { memory: "device", requested, available }.into());
        }
        let address = backend.allocate(self.space, bytes).or_else(|_| {
            self.trim(backend);
            backend.allocate(self.space, bytes)
        })?;
        self.reserved += bytes;
        Ok(Block { bytes, address })
    }

    pub(super) fn give_back(&mut self, block: Block) {
        self.in_use -= block.bytes;
        if block.bytes <= SMALL_BYTES {
            self.small_in_use -= 1;
            self.free_small.entry(block.bytes).or_default().push(block.address);
        } else {
            self.free_large.insert(block);
        }
    }

    /// Returns what is unused to the back end.
    pub(super) fn trim(&mut self, backend: &mut dyn Backend) {
        let mut unused = std::mem::take(&mut self.free_large);
        if self.small_in_use == 0 {
            unused.extend(self.slabs.drain(..));
            self.free_small.clear();
            self.uncut = 0..0;
        }
        for block in unused {
            // SAFETY: the back end allocated this block, and no part of it is handed out.
            unsafe { backend.free(self.space, block.address, block.bytes) };
            self.reserved -= block.bytes;
        }
    }
}
