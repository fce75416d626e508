//! Learns how long launches take.
//!
//! Launches of one kernel whose sizes agree within a factor of two form a class, and a few of each
//! class are timed on the device.

use rustc_hash::FxHashMap;

use super::Sample;
use crate::ir::KernelId;

pub(crate) type Nanos = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClassId(pub(super) u32);

/// Launches between samples. Timing costs the device a few microseconds.
const SAMPLE_LONG_EVERY: u32 = 32;
const SAMPLE_BRIEF_EVERY: u32 = 512;
const SMALL_ITEMS: u64 = 8192;

/// Where the code of a launch comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Language,
    Foreign,
    /// A closure that makes any calls.
    Native,
}

impl Origin {
    /// Whether a node of a graph can be patched to it.
    pub(super) fn is_kernel(self) -> bool {
        self != Self::Native
    }
}

/// What batching must know of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelTraits {
    pub(crate) id: KernelId,
    pub(crate) origin: Origin,
    /// The most launches that one merged launch holds.
    pub(crate) merge_limit: u16,
    pub(crate) can_fault: bool,
}

pub(super) struct Class {
    pub(super) kernel: KernelTraits,
    /// The first class of this kernel and extent. Launches of one family can share a grid.
    pub(super) family: ClassId,
    /// Its blocks are few enough to wait for each other within a launch.
    pub(super) is_small: bool,
    /// The latest samples, newest first.
    samples: [Option<Nanos>; 3],
    /// The least of them, since other work on the device only ever adds time.
    estimate: Option<Nanos>,
    launches: u32,
}

#[derive(Default)]
pub(super) struct Timings {
    ids: FxHashMap<(KernelId, u64), ClassId>,
    families: FxHashMap<(KernelId, u64), ClassId>,
    classes: Vec<Class>,
    last: Option<((KernelId, u64), ClassId)>,
}

impl Timings {
    #[inline(always)]
    pub(super) fn classify(
        &mut self,
        kernel: KernelTraits,
        extent: &[u64],
        loop_sizes: impl Iterator<Item = u64>,
    ) -> ClassId {
        let add_magnitude =
            |key: u64, size: u64| key.rotate_left(7) ^ u64::from(size.leading_zeros());
        // Below a block's worth, the number of work-items makes little difference.
        let least = if extent.len() == 1 { 256 } else { 16 };
        let shape = extent.iter().map(|&length| length.max(least)).fold(0, add_magnitude);
        let key = (kernel.id, loop_sizes.fold(shape, add_magnitude));
        if let Some((_, class)) = self.last.filter(|&(last, _)| last == key) {
            return class;
        }
        let class = self
            .ids
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.add_class(kernel, key.1, shape, extent));
        self.last = Some((key, class));
        class
    }

    #[cold]
    fn add_class(
        &mut self,
        kernel: KernelTraits,
        magnitudes: u64,
        shape: u64,
        extent: &[u64],
    ) -> ClassId {
        let is_small = extent.iter().product::<u64>() < SMALL_ITEMS;
        let id = ClassId(self.classes.len() as u32);
        let family = *self.families.entry((kernel.id, shape)).or_insert(id);
        self.classes.push(Class {
            kernel,
            family,
            is_small,
            samples: [None; 3],
            estimate: None,
            launches: 0,
        });
        self.ids.insert((kernel.id, magnitudes), id);
        id
    }

    #[inline]
    pub(super) fn class(&self, class: ClassId) -> &Class {
        &self.classes[class.0 as usize]
    }

    #[inline]
    pub(super) fn estimate(&self, class: ClassId) -> Option<Nanos> {
        self.class(class).estimate
    }

    /// Counts a launch that goes out alone, and says whether to time it.
    pub(super) fn wants_sample(&mut self, class: ClassId, brief: bool) -> bool {
        let class = &mut self.classes[class.0 as usize];
        class.launches = class.launches.wrapping_add(1);
        let period = if brief { SAMPLE_BRIEF_EVERY } else { SAMPLE_LONG_EVERY };
        class.launches <= 6 || class.launches.is_multiple_of(period)
    }

    pub(super) fn observe(&mut self, sample: &Sample, nanos: Nanos) {
        match sample {
            Sample::Launch(id) => {
                let class = &mut self.classes[id.0 as usize];
                if class.estimate.is_some_and(|estimate| is_far_longer(nanos, estimate)) {
                    // Either the data changed or the device was busy; more samples will tell.
                    class.launches = 0;
                }
                class.samples.rotate_right(1);
                class.samples[0] = Some(nanos);
                class.estimate = class.samples.into_iter().flatten().min();
            }
            Sample::Batch { classes, expected } if is_far_longer(nanos, *expected) => {
                for id in classes {
                    let class = &mut self.classes[id.0 as usize];
                    (class.samples, class.estimate, class.launches) = ([None; 3], None, 0);
                }
            }
            Sample::Batch { .. } => {}
        }
    }
}

fn is_far_longer(measured: Nanos, expected: Nanos) -> bool {
    measured > 4 * expected + 200_000
}
