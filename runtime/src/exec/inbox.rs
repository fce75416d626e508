//! What passes from the front to the engine.
//!
//! Tasks change cores here, so they are packed into a few vectors that are written and read in
//! order and then reused. A launch takes no allocation, however many accessors it has.

use std::sync::{Arc, Weak};

use super::Storage;
use super::outcomes::Page;
use crate::backend::Kernel;
use crate::ir::{
    Access, Accesses, Action, BufferId, DeviceId, Header, KernelId, Label, Launch, NodeId, Owner,
    Work,
};
use crate::kernel::Binding;
use crate::kernel::abi::{PRIORITY_SHIFT, TAG};
use crate::region::Region;

/// A launch whose parts are borrowed.
#[derive(Clone, Copy)]
pub(super) struct LaunchParts<'a> {
    pub(super) kernel: KernelId,
    pub(super) rank: u8,
    pub(super) record: &'a [u64],
    pub(super) bindings: &'a [Binding],
}

impl LaunchParts<'_> {
    #[inline(always)]
    pub(super) fn priority(&self) -> u8 {
        (self.record[TAG] >> PRIORITY_SHIFT) as u8
    }
}

impl<'a> From<&'a Launch> for LaunchParts<'a> {
    #[inline]
    fn from(launch: &'a Launch) -> Self {
        Self {
            kernel: launch.kernel,
            rank: launch.rank,
            record: &launch.record,
            bindings: &launch.bindings,
        }
    }
}

/// Positions in the vectors of accesses, dependencies, record words, bindings and parts.
#[derive(Clone, Copy, Default)]
struct Offsets([u32; 5]);

struct Packed {
    owner: Owner,
    label: Label,
    /// `None` for a launch.
    action: Option<Box<Action>>,
    kernel: KernelId,
    rank: u8,
    end: Offsets,
}

/// A task in the inbox.
pub(super) struct Arrival<'a> {
    pub(super) owner: Owner,
    pub(super) label: &'a Label,
    accesses: &'a [Access],
    parts: &'a [(usize, Region)],
    pub(super) deps: &'a [NodeId],
    /// Meaningful only if there is no other action.
    launch: LaunchParts<'a>,
    other: &'a mut Option<Box<Action>>,
}

impl Arrival<'_> {
    #[inline(always)]
    pub(super) fn header(&self) -> Header {
        let whole = |access: &Access| Access { part: None, ..*access };
        let mut accesses = match self.accesses.len() {
            len @ 1..=4 => Accesses::from_buf_and_len(
                std::array::from_fn(|index| whole(&self.accesses[index.min(len - 1)])),
                len,
            ),
            _ => self.accesses.iter().map(whole).collect(),
        };
        for &(index, region) in self.parts {
            accesses[index].part = Some(Box::new(region));
        }
        Header { owner: self.owner, label: self.label.clone(), accesses }
    }

    /// The task's launch, if it is a launch on some part of a buffer.
    pub(super) fn launch_on_parts(&self) -> Option<LaunchParts<'_>> {
        (self.other.is_none() && !self.parts.is_empty()).then_some(self.launch)
    }

    /// The task's accesses and launch, if it is a launch on whole buffers.
    #[inline(always)]
    pub(super) fn launch_on_wholes(&self) -> Option<(&[Access], LaunchParts<'_>)> {
        (self.other.is_none() && self.parts.is_empty()).then_some((self.accesses, self.launch))
    }

    pub(super) fn into_work(self) -> Work {
        let LaunchParts { kernel, rank, record, bindings } = self.launch;
        let launch = || {
            Action::Launch(Launch {
                kernel,
                rank,
                record: record.into(),
                bindings: bindings.into(),
                closures: None,
            })
        };
        Work {
            deps: self.deps.into(),
            action: self.other.take().map_or_else(launch, |action| *action),
        }
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    packed: Vec<Packed>,
    /// Without their parts, so that no allocation changes threads.
    accesses: Vec<Access>,
    /// Each with its access's position in the task.
    parts: Vec<(usize, Region)>,
    /// Those of a task go in before the task.
    pub(super) deps: Vec<NodeId>,
    words: Vec<u64>,
    bindings: Vec<Binding>,
    /// The tasks before this one have been popped.
    next: usize,
    start: Offsets,
}

impl Tasks {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.packed.len() - self.next
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        owner: Owner,
        label: &Label,
        accesses: &[Access],
        what: Result<LaunchParts<'_>, Box<Action>>,
    ) {
        self.accesses.extend(accesses.iter().map(|access| Access { part: None, ..*access }));
        for (index, access) in accesses.iter().enumerate() {
            if let Some(&region) = access.part() {
                self.parts.push((index, region));
            }
        }
        let (kernel, rank, action) = match what {
            Ok(launch) => {
                self.words.extend_from_slice(launch.record);
                self.bindings.extend_from_slice(launch.bindings);
                (launch.kernel, launch.rank, None)
            }
            Err(action) => (KernelId(0), 0, Some(action)),
        };
        let end = Offsets(
            [
                self.accesses.len(),
                self.deps.len(),
                self.words.len(),
                self.bindings.len(),
                self.parts.len(),
            ]
            .map(|len| len as u32),
        );
        self.packed.push(Packed { owner, label: label.clone(), action, kernel, rank, end });
        for line in [ahead(&self.accesses), ahead(&self.deps), ahead(&self.bindings)] {
            prefetch_for_write(line);
        }
        for line in [ahead(&self.packed), ahead(&self.words)] {
            prefetch_for_write(line);
            prefetch_for_write(line.wrapping_add(64));
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Arrival<'_>> {
        let Packed { owner, label, action, kernel, rank, end } = self.packed.get_mut(self.next)?;
        self.next += 1;
        let start = std::mem::replace(&mut self.start, *end);
        let range = |vector: usize| start.0[vector] as usize..end.0[vector] as usize;
        let launch = LaunchParts {
            kernel: *kernel,
            rank: *rank,
            record: &self.words[range(2)],
            bindings: &self.bindings[range(3)],
        };
        Some(Arrival {
            owner: *owner,
            label,
            accesses: &self.accesses[range(0)],
            parts: &self.parts[range(4)],
            deps: &self.deps[range(1)],
            launch,
            other: action,
        })
    }

    /// The actions, other than launches, of the tasks that are left.
    pub(super) fn actions(&mut self) -> impl Iterator<Item = &mut Action> {
        self.packed[self.next..].iter_mut().filter_map(|task| task.action.as_deref_mut())
    }

    /// The action of the task that has this many before it.
    pub(super) fn action(&mut self, position: usize) -> Option<&mut Action> {
        self.packed.get_mut(self.next + position)?.action.as_deref_mut()
    }

    pub(super) fn clear(&mut self) {
        self.packed.clear();
        self.accesses.clear();
        self.parts.clear();
        self.deps.clear();
        self.words.clear();
        self.bindings.clear();
        (self.next, self.start) = (0, Offsets::default());
    }
}

/// Memory that a few more tasks will reach.
#[inline(always)]
fn ahead<T>(items: &[T]) -> *const u8 {
    items.as_ptr_range().end.cast::<u8>().wrapping_add(256)
}

/// The engine's core read this memory last, and on a server a cache line takes over 100 ns to
/// change hands.
#[inline(always)]
fn prefetch_for_write(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect on memory, and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// What the engine has yet to hear of.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) tasks: Tasks,
    pub(super) buffers: Vec<(BufferId, Arc<Storage>)>,
    pub(super) kernels: Vec<(DeviceId, KernelId, Kernel)>,
    pub(super) pages: Vec<(u64, Weak<Page>)>,
}
