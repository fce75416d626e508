//! Prefix sums in one pass over memory.
//!
//! Each group scans a tile, and needs the total of all tiles before it. Totals are posted on a
//! *board* as a tree: those of tiles, those of `RADIX` tiles, and so on. What lies before a tile is
//! then a few nodes of each level, one for each unit in the digits of its number. Which nodes those
//! are does not depend on timing, so floats come out the same on every run.
//!
//! Tiles are handed out by ticket, so a group waits only for groups that are running or done.

use anabranch::Item;
use anabranch::prelude::*;

use crate::reduce::load_strided;
use crate::shapes::expect_extent;

/// The board's word that counts tickets, and where its nodes start, in another cache line.
const TICKETS: usize = 0;
const FIRST_NODE: usize = 16;
/// Set in a word of the board once its low half holds part of a total.
const POSTED: u64 = 1 << 32;
/// Most waits are over sooner, and so cost no further load.
const LOOKS_PER_CHECK: u32 = 256;

/// Sets each element of `result` to `x` up to and including that position, combined with `O`.
///
/// ```
/// # use anabranch::prelude::*;
/// # let queue = Queue::new()?;
/// let (x, sums) = (Buffer::from(vec![3, 9, 4]), Buffer::zeroed(3));
/// anabranch_kernels::inclusive_scan::<Sum, i32>(&queue, &x, &sums);
/// assert_eq!(sums.into_vec()?, [3, 12, 16]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn inclusive_scan<O: Operator<T>, T: Number>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    scan::<O, T, true>(queue, x, result)
}

/// Like [`inclusive_scan`], but leaves out each position's own element.
#[track_caller]
pub fn exclusive_scan<O: Operator<T>, T: Number>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    scan::<O, T, false>(queue, x, result)
}

#[track_caller]
fn scan<O: Operator<T>, T: Number, const INCLUSIVE: bool>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    if const { size_of::<T>() > 4 } {
        scan_with::<O, T, INCLUSIVE, 256, 23, 64>(queue, x, result)
    } else {
        scan_with::<O, T, INCLUSIVE, 256, 43, 64>(queue, x, result)
    }
}

/// A scan whose groups have `ITEMS` work-items with `EACH` elements each, and whose tree of totals
/// branches `RADIX` ways. An odd `EACH` avoids bank conflicts.
#[track_caller]
pub fn scan_with<
    O: Operator<T>,
    T: Number,
    const INCLUSIVE: bool,
    const ITEMS: usize,
    const EACH: usize,
    const RADIX: usize,
>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    const {
        assert!(
            1 < RADIX && RADIX <= ITEMS,
            "a group must be able to read all of a node's children"
        )
    };
    let tiles = x.len().div_ceil(ITEMS * EACH);
    let nodes = tiles + tiles / (RADIX - 1);
    let board = Buffer::zeroed(FIRST_NODE + nodes * words::<T>()).named("scan totals");
    queue.submit(|h| {
        h.name(if INCLUSIVE { "inclusive_scan" } else { "exclusive_scan" });
        expect_extent(h, "`result`", result.extent(), x.extent());
        // SAFETY: the tiles cover `x`, which is as long, and the kernel only writes to `result`.
        let result = unsafe { h.overwrite(result) };
        let kernel = scan_tiles::<O, T, INCLUSIVE, ITEMS, EACH, RADIX>;
        h.parallel_for(tiles * ITEMS, kernel(h.read(x), result, h.discard_write(&board)));
    })
}

#[kernel]
fn scan_tiles<
    O: Operator<T>,
    T: Number,
    const INCLUSIVE: bool,
    const ITEMS: usize,
    const EACH: usize,
    const RADIX: usize,
>(
    group: &mut Group<ITEMS>,
    x: &[T],
    result: Scatter<T>,
    board: Atomic<u64>,
) {
    let tile = board.fetch_add(TICKETS, 1) as usize;
    let first = tile * ITEMS * EACH;

    // Neighbouring items load neighbouring elements, but each scans a run of its own.
    // SAFETY: the next phase writes every element.
    let staged = unsafe { group.local_uninit::<T>(ITEMS * EACH) };
    group.each(|item| {
        let values = load_strided::<T, EACH, ITEMS>(x, first + item.index(), O::identity());
        for k in 0..EACH {
            // SAFETY: it is in the tile, and no other item has this index modulo `ITEMS`.
            unsafe { staged.write_unchecked(k * ITEMS + item.index(), values[k]) };
        }
    });
    let runs = group.each(|item| {
        let mut total = O::identity();
        for k in 0..EACH {
            // SAFETY: the items' runs make up the tile.
            total = O::combine(total, unsafe { staged.read_unchecked(item.index() * EACH + k) });
        }
        total
    });
    let runs_before = group.exclusive_scan::<O>(runs);
    let runs_so_far = group.each(|item| O::combine(runs_before[item], runs[item]));
    let total = group.broadcast(runs_so_far, ITEMS - 1);

    post_totals::<O, T, ITEMS, RADIX>(group, board, tile, total);
    let tiles_before = total_before::<O, T, ITEMS, RADIX>(group, board, tile);

    group.each(|item| {
        let mut before = O::combine(tiles_before, runs_before[item]);
        for k in 0..EACH {
            let at = item.index() * EACH + k;
            // SAFETY: the element is in this item's own run.
            unsafe {
                let after = O::combine(before, staged.read_unchecked(at));
                staged.write_unchecked(at, if INCLUSIVE { after } else { before });
                before = after;
            }
        }
    });
    group.each(|item| {
        let len = result.len().saturating_sub(first);
        if len < ITEMS * EACH {
            for at in (item.index()..len).step_by(ITEMS) {
                result.store(first + at, staged[at]);
            }
            return;
        }
        for k in 0..EACH {
            let at = k * ITEMS + item.index();
            // SAFETY: the whole tile is in bounds, and no other group has its ticket.
            unsafe { result.store_unchecked(first + at, staged.read_unchecked(at)) };
        }
    });
}

/// Posts a tile's total, and that of each node that ends with the tile.
#[device_fn]
fn post_totals<O: Operator<T>, T: Number, const ITEMS: usize, const RADIX: usize>(
    group: &mut Group<ITEMS>,
    board: Atomic<u64>,
    tile: usize,
    mut total: T,
) {
    let (mut node, mut level, mut level_len) = (tile, 0, group.groups(0));
    loop {
        group.each(|item| {
            if item.index() < words::<T>() {
                let part = (total.to_raw_bits() >> (32 * item.index())) % POSTED;
                board.store(
                    FIRST_NODE + (level + node) * words::<T>() + item.index(),
                    POSTED | part,
                );
            }
        });
        if node % RADIX != RADIX - 1 {
            return;
        }
        let children = group.each(|item| match item.index() {
            0 => total,
            back if back < RADIX => wait_for::<T>(item, board, level + node - back),
            _ => O::identity(),
        });
        total = group.reduce::<O>(children);
        (node, level, level_len) = (node / RADIX, level + level_len, level_len / RADIX);
    }
}

/// The total of all tiles before this one.
#[device_fn]
fn total_before<O: Operator<T>, T: Number, const ITEMS: usize, const RADIX: usize>(
    group: &mut Group<ITEMS>,
    board: Atomic<u64>,
    tile: usize,
) -> T {
    let tiles = group.groups(0);
    let totals = group.each(|item| {
        let (mut total, mut nth) = (O::identity(), item.index());
        loop {
            let (exists, node) = nth_node_before::<RADIX>(tile, tiles, nth);
            if !exists {
                return total;
            }
            (total, nth) = (O::combine(total, wait_for::<T>(item, board, node)), nth + ITEMS);
        }
    });
    group.reduce::<O>(totals)
}

/// Counts through the nodes that together cover the tiles before `tile`.
#[device_fn]
fn nth_node_before<const RADIX: usize>(tile: usize, tiles: usize, mut nth: usize) -> (bool, usize) {
    let (mut node, mut level, mut level_len) = (tile, 0, tiles);
    while node > 0 && nth >= node % RADIX {
        nth -= node % RADIX;
        (node, level, level_len) = (node / RADIX, level + level_len, level_len / RADIX);
    }
    (node > 0, level + node - 1 - nth)
}

/// How many words of the board a total takes.
#[device_fn]
fn words<T: Number>() -> usize {
    const { size_of::<T>().div_ceil(4) }
}

/// Each word says for itself whether it has been posted, so no ordering is needed.
#[device_fn]
fn wait_for<T: Number>(item: Item, board: Atomic<u64>, node: usize) -> T {
    let at = FIRST_NODE + node * words::<T>();
    let mut looks = 0u32;
    loop {
        let low = board.load(at);
        let high = if words::<T>() > 1 { board.load(at + 1) } else { POSTED };
        if low & high & POSTED != 0 {
            return T::from_raw_bits((high << 32) | (low % POSTED));
        }
        looks += 1;
        // A group whose operator faults never posts its total.
        if looks == LOOKS_PER_CHECK {
            item.stop_if_failed();
            looks = 0;
        }
    }
}
