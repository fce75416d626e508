//! The handler, through which a user gives one command its accessors and action.

use std::borrow::Cow;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;

use super::accessor::Brand;
use super::draft::Draft;
use super::{Accessed, Buffer, Event, Extent, ReadAccessor, Runtime, WriteAccessor};
use crate::KernelCall;
use crate::error::{Error, ErrorKind};
use crate::exec::Ticket;
use crate::ir::{Access, BufferId, KernelId, Launch, Mode};
use crate::kernel::abi::EXTENT;
use crate::kernel::{MAX_GROUP_ITEMS, builtin};
use crate::region::Region;

/// What fits into a kernel's 4 KiB of parameters beside the runtime's own.
pub(super) const MAX_ARGUMENT_BYTES: usize = 4016;

/// Describes one command, inside [`Queue::submit`](super::Queue::submit).
///
/// Declare what the command uses with the accessor methods, then give it at most one action. A
/// command without an action still orders others, and brings its data to the device.
///
/// Accessors belong to their command:
///
/// ```compile_fail,E0521
/// # use anabranch::prelude::*;
/// # let (queue, buffer) = (Queue::new().unwrap(), Buffer::<i32>::zeroed(1));
/// queue.submit(|outer| {
///     let accessor = outer.write(&buffer);
///     queue.submit(|inner| inner.fill(accessor, 1));
/// });
/// ```
pub struct Handler<'h> {
    pub(super) runtime: &'h Runtime,
    pub(super) draft: RefCell<Draft>,
    brand: Brand<'h>,
}

impl<'h> Handler<'h> {
    #[inline]
    pub(super) fn new(
        runtime: &'h Runtime,
        location: &'static Location<'static>,
        priority: i32,
    ) -> Self {
        let draft = Draft::new(location, priority as u8);
        Self { runtime, draft: RefCell::new(draft), brand: PhantomData }
    }

    /// Checks the command. If it is refused, its action says why.
    #[inline]
    pub(super) fn finish(&mut self) -> &mut Draft {
        let draft = self.draft.get_mut();
        draft.check();
        draft
    }

    #[inline(always)]
    fn declare<T: Pod, const N: usize>(&self, buffer: &Buffer<T, N>, mode: Mode) -> Accessed<N> {
        let draft = &mut *self.draft.borrow_mut();
        let access = match buffer.core.id_in(&self.runtime.handle) {
            Ok(id) => Access { buffer: id, mode, part: buffer.part().map(Box::new) },
            Err(error) => {
                draft.refuse(error);
                Access { buffer: BufferId(0), mode, part: Some(Box::new(Region::whole([0; 3]))) }
            }
        };
        if mode.writes() && buffer.is_read_only {
            draft.refuse(buffer.read_only_error());
        }
        let index = draft.add_access(access, &buffer.core);
        Accessed { index, extent: buffer.extent(), strides: buffer.strides }
    }

    /// Declares that the command reads the buffer.
    #[inline]
    pub fn read<T: Pod, const N: usize>(&self, buffer: &Buffer<T, N>) -> ReadAccessor<'h, T, N> {
        ReadAccessor::new(self.declare(buffer, Mode::Read))
    }

    /// Declares that the command writes the buffer. Whatever it does not write is kept.
    #[inline]
    pub fn write<T: Pod, const N: usize>(&self, buffer: &Buffer<T, N>) -> WriteAccessor<'h, T, N> {
        WriteAccessor::new(self.declare(buffer, Mode::Write))
    }

    /// Declares that the command reads and writes the buffer. It means the same as
    /// [`write`](Self::write).
    #[inline]
    pub fn read_write<T: Pod, const N: usize>(
        &self,
        buffer: &Buffer<T, N>,
    ) -> WriteAccessor<'h, T, N> {
        self.write(buffer)
    }

    /// Declares that the command replaces the buffer's content. The range starts as zeros, its old
    /// data is not moved, and an error in it is healed.
    #[inline]
    pub fn discard_write<T: Pod, const N: usize>(
        &self,
        buffer: &Buffer<T, N>,
    ) -> WriteAccessor<'h, T, N> {
        // A token has nothing to zero.
        let mode = if buffer.is_empty() { Mode::Overwrite } else { Mode::Discard };
        WriteAccessor::new(self.declare(buffer, mode))
    }

    /// Like [`discard_write`](Self::discard_write), but the range does not start as zeros, which
    /// saves a pass over it where the command has more than its own elements.
    ///
    /// # Safety
    /// Unless it fails, the command must write every element, and each before it reads it.
    #[inline]
    pub unsafe fn overwrite<T: Pod, const N: usize>(
        &self,
        buffer: &Buffer<T, N>,
    ) -> WriteAccessor<'h, T, N> {
        WriteAccessor::new(self.declare(buffer, Mode::Overwrite))
    }

    /// Refuses the command, as a library function does with arguments that do not fit. Nothing
    /// runs, and the error reaches the user as any other refusal does.
    pub fn refuse(&self, reason: impl Into<Error>) {
        self.draft.borrow_mut().refuse(reason);
    }

    /// Has the command start only after this event's has ended, whether or not that failed. Commands
    /// that share data need none of this.
    ///
    /// The command is refused if the event is another runtime's. While recording, it must be that of
    /// an earlier command of the same recording.
    pub fn depends_on(&self, event: &Event) {
        let draft = &mut *self.draft.borrow_mut();
        match event.tickets() {
            Ok(tickets)
                if tickets.iter().all(|ticket| ticket.belongs_to(&self.runtime.handle.shared)) =>
            {
                draft.after.extend(tickets.iter().flat_map(Ticket::tasks));
            }
            Ok(_) => draft.refuse(ErrorKind::Foreign { what: "the event".into() }),
            Err(_) => draft.after_recorded.extend(event.as_recorded()),
        }
    }

    /// Sets how urgent the command's kernel or native work is, in place of its queue's priority. It is
    /// clamped to the [device's range](super::Runtime::priorities).
    ///
    /// Above zero the work gets a stream of high priority, and is not batched. That is a hint to the
    /// device: running blocks are not interrupted, and what the command follows still comes first.
    pub fn priority(&self, priority: i32) {
        let most = self.runtime.properties().max_priority;
        self.draft.borrow_mut().priority = priority.clamp(0, most.into()) as u8;
    }

    /// Names the command in errors and dumps, in place of its kernel's name.
    pub fn name(&self, name: impl Into<Cow<'static, str>>) {
        let name = name.into();
        self.draft.borrow_mut().set_name(name);
    }

    /// Runs a kernel once for each index of `range`, in no particular order. Each accessor that the
    /// kernel takes as `&T` or `&mut T` must have exactly that extent. A kernel that takes a
    /// [`Group`](crate::Group) runs in as many work-groups as cover the range.
    #[inline(always)]
    pub fn parallel_for<const N: usize>(&self, range: impl Extent<N>, kernel: KernelCall<'h, N>) {
        let (
            extent,
            KernelCall { def, mut record, bindings, own_extents, results, group_items, .. },
        ) = (range.lengths(), kernel);
        let draft = &mut *self.draft.borrow_mut();
        let argument_bytes = 8 * (record.len() - EXTENT - N);
        if argument_bytes > MAX_ARGUMENT_BYTES {
            draft.refuse(ErrorKind::Limit {
                what: "bytes of arguments",
                limit: MAX_ARGUMENT_BYTES,
                actual: argument_bytes,
            });
        }
        if extent
            .iter()
            .try_fold(1isize, |items, &length| items.checked_mul(length.try_into().ok()?))
            .is_none()
        {
            draft.refuse(ErrorKind::SizeOverflow { extent: extent.to_vec() });
        }
        if let Some((binding, actual)) =
            own_extents.into_iter().flatten().find(|(_, actual)| *actual != extent)
        {
            draft.refuse_extent(
                def.accessor_names[binding],
                bindings[binding].access,
                &extent,
                &actual,
            );
        }
        if group_items > MAX_GROUP_ITEMS {
            let what = "work-items in a group";
            draft.refuse(ErrorKind::Limit { what, limit: MAX_GROUP_ITEMS, actual: group_items });
        }
        for &(binding, len) in &results {
            let access = bindings[binding].access;
            if len != 1 {
                draft.refuse_extent(def.accessor_names[binding], access, &[1], &[len]);
            }
            draft.overwrite(access);
        }
        draft.begin_action(def.name);
        // A reduction of nothing still has a result.
        if extent.contains(&0) && results.is_empty() {
            return;
        }
        for (word, length) in record[EXTENT..].iter_mut().zip(extent) {
            *word = length as u64;
        }

        draft.launch = Some((
            def,
            Launch { kernel: KernelId(0), rank: N as u8, record, bindings, closures: None },
        ));
    }

    /// Sets every element to `value`. The old content is not moved.
    pub fn fill<T: Pod, const N: usize>(&self, destination: WriteAccessor<'h, T, N>, value: T) {
        self.overwrites(&destination);
        self.parallel_for(destination.extent(), builtin::fill(value, destination));
    }

    /// Copies between ranges of equal extent. The destination's old content is not moved.
    ///
    /// Between ordinary buffers it is a kernel. If either is a [device](super::Queue::malloc_device)
    /// or [pinned](super::Queue::malloc_host) allocation, the data goes straight from where it is.
    pub fn copy<T: Pod, const N: usize>(
        &self,
        source: ReadAccessor<'h, T, N>,
        destination: WriteAccessor<'h, T, N>,
    ) {
        self.overwrites(&destination);
        if !self.copy_directly(source.accessed, destination.accessed) {
            self.parallel_for(source.extent(), builtin::copy(source, destination));
        }
    }

    fn overwrites<T, const N: usize>(&self, destination: &WriteAccessor<'h, T, N>) {
        self.draft.borrow_mut().overwrite(destination.accessed.index);
    }
}
