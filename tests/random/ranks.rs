//! The parts of a random program whose types differ with the number of axes.

use anabranch::prelude::*;
use anabranch::{ForeignKernel, KernelCall, ReadAccessor, WriteAccessor};

use super::program::blend;
use crate::support::foreign::{Layout, enqueue_blend};

/// The index along one axis that a gather reads. It is out of bounds if `overshoots` is 1.
#[device_fn]
pub(super) fn pick(position: usize, scalar: u32, len: usize, overshoots: usize) -> usize {
    (3 * position + scalar as usize) % len + overshoots * len
}

#[kernel]
fn gather1(id: Id<1>, k: u32, over: usize, table: &[u32], o: &mut u32) {
    *o = *o * 31 + table[pick(id[0], k, table.len(), over)] * 7 + id[0] as u32 + k;
}

#[kernel]
fn gather2(id: Id<2>, k: u32, over: usize, table: View<u32, 2>, o: &mut u32) {
    let [rows, columns] = table.extent();
    let at = [pick(id[0], k, rows, over), pick(id[1], k, columns, over)];
    *o = *o * 31 + table[at] * 7 + id[0] as u32 + k;
}

#[kernel]
fn gather3(id: Id<3>, k: u32, over: usize, table: View<u32, 3>, o: &mut u32) {
    let [planes, rows, columns] = table.extent();
    let at =
        [pick(id[0], k, planes, over), pick(id[1], k, rows, over), pick(id[2], k, columns, over)];
    *o = *o * 31 + table[at] * 7 + id[0] as u32 + k;
}

#[derive(Clone, Copy)]
pub(super) struct HostJob {
    pub(super) scalar: u32,
    pub(super) panics: bool,
}

impl HostJob {
    fn run<'a>(self, source: Vec<u32>, target: impl Iterator<Item = &'a mut u32>) {
        target.zip(source).for_each(|(old, a)| *old = blend(*old, a, 0, self.scalar));
        if self.panics {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    }
}

pub(super) type Operands<'h, const N: usize> =
    (ReadAccessor<'h, u32, N>, WriteAccessor<'h, u32, N>);

pub(super) struct Rank<const N: usize>;

pub(super) trait Actions<const N: usize> {
    fn gather(scalar: u32, overshoots: bool, operands: Operands<'_, N>) -> KernelCall<'_, N>;

    fn host_task<'h>(h: &Handler<'h>, job: HostJob, operands: Operands<'h, N>);

    fn native<'h>(h: &Handler<'h>, job: HostJob, operands: Operands<'h, N>);

    fn foreign<'h>(
        h: &Handler<'h>,
        kernel: &ForeignKernel,
        job: HostJob,
        operands: Operands<'h, N>,
    );
}

macro_rules! actions {
    ($rank:literal, $gather:ident, |$target:ident| $elements:expr) => {
        impl Actions<$rank> for Rank<$rank> {
            fn gather(
                scalar: u32,
                overshoots: bool,
                operands: Operands<'_, $rank>,
            ) -> KernelCall<'_, $rank> {
                $gather(scalar, overshoots.into(), operands.0, operands.1)
            }

            fn host_task<'h>(h: &Handler<'h>, job: HostJob, operands: Operands<'h, $rank>) {
                h.repeatable_host_task(operands, move |(source, $target)| {
                    job.run(source.to_vec(), $elements)
                });
            }

            fn native<'h>(h: &Handler<'h>, job: HostJob, operands: Operands<'h, $rank>) {
                let numbers = (job.scalar, job.panics.into());
                // SAFETY: the operands have one extent.
                unsafe {
                    h.native(operands, move |stream, views| enqueue_blend(stream, numbers, views))
                }
                .capturable()
                .explain_status(|status| format!("status {status}"))
                .on_cpu(move |(source, $target)| {
                    job.run(source.to_vec(), $elements);
                    Ok(())
                });
            }

            fn foreign<'h>(
                h: &Handler<'h>,
                kernel: &ForeignKernel,
                job: HostJob,
                (source, target): Operands<'h, $rank>,
            ) {
                let layout = Layout::new(target.extent(), source.strides(), target.strides());
                // SAFETY: the layout is that of the operands.
                unsafe { h.launch(kernel, layout.config(), (job.scalar, layout, source, target)) }
                    .on_cpu(move |(_, _, source, $target)| {
                        job.run(source.to_vec(), $elements);
                        Ok(())
                    });
            }
        }
    };
}

actions!(1, gather1, |target| target.iter_mut());
actions!(2, gather2, |target| target.into_rows().flatten());
actions!(3, gather3, |target| target.into_rows().flatten());
