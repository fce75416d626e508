//! Learns how long launches take.
//!
//! Launches of one kernel whose sizes agree within a factor of two form a class, and a few of each
//! class are timed on the device.

use rustc_hash::FxHashMap;

use super::Sample;
use crate::ir::KernelId;

pub(crate) type Nanos = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(pub(super) u32);

/// Launches between samples. Timing costs a few microseconds, which a long launch does not notice.
const SAMPLE_LONG_EVERY: u32 = 8;
const SAMPLE_BRIEF_EVERY: u32 = 512;

pub(super) struct Class {
    pub(super) kernel: KernelId,
    /// The most launches that one merged launch holds.
    pub(super) merge_limit: usize,
    /// The latest samples, newest first.
    samples: [Option<Nanos>; 3],
    /// The least of them, since other work on the device only ever adds time.
    estimate: Option<Nanos>,
    launches: u32,
}

#[derive(Default)]
pub(super) struct Timings {
    ids: FxHashMap<(KernelId, u64), ClassId>,
    classes: Vec<Class>,
}

impl Timings {
    #[inline]
    pub(super) fn classify(
        &mut self,
        kernel: KernelId,
        merge_limit: usize,
        sizes: impl Iterator<Item = u64>,
    ) -> ClassId {
        let magnitudes =
            sizes.fold(0u64, |key, size| key.rotate_left(7) ^ u64::from(size.leading_zeros()));
        *self.ids.entry((kernel, magnitudes)).or_insert_with(|| {
            self.classes.push(Class {
                kernel,
                merge_limit,
                samples: [None; 3],
                estimate: None,
                launches: 0,
            });
            ClassId(self.classes.len() as u32 - 1)
        })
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
        class.launches <= 3 || class.launches.is_multiple_of(period)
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
