//! Work-groups. A group kernel's body runs once for each group, and its *phases* once for each of
//! the group's items. On the CPU a phase is a loop; on the GPU it is what lies between barriers.

mod collectives;
mod local;
mod parameters;

use std::array;

pub use local::{Local, LocalAtomics};
pub use parameters::{GroupOf, Tile, Tiled};

use super::abi::Fault;
use super::builder::Value;
use super::index::Indexable;
use super::tracer::{Traced, Tracer};
use super::types::{DeviceType, Type, Typed};

/// The most items that a work-group may have.
pub(crate) const MAX_GROUP_ITEMS: usize = 1024;

/// A sub-group is this many consecutive items of a group, on every back end. The last may be short.
pub const SUB_GROUP_ITEMS: usize = 32;

/// A work-group of `A` by `B` by `C` items. A kernel whose first parameter is `&mut Group<..>` has
/// as many axes as sizes are written there, and its launch's range is rounded up to whole groups.
///
/// The body runs once for each group. `group.each(|item| ..)` is a *phase*: it runs for every
/// [`Item`], ends in a barrier, and gives a [`PerItem`] of the closure's results.
///
/// | Between phases | Gives |
/// |---|---|
/// | `id(axis)`, `groups(axis)` | The group's position, and the number of groups. Phases may call these too. |
/// | `share(values)` | The values as [`Local`] memory, which any item can index |
/// | `local::<T>(LEN)`, `unsafe local_uninit::<T>(LEN)` | [`Local`] memory of zeros, or of anything |
/// | `local_atomics::<T>(LEN)` | [`LocalAtomics`] of zeros |
/// | `reduce::<O>(values)`, `broadcast(values, index)` | One value |
/// | `inclusive_scan::<O>(values)`, `exclusive_scan::<O>(values)` | A value for each item |
/// | Those four with the prefix `sub_group_` | The same within each sub-group, as a value for each item |
///
/// ```
/// # use anabranch::prelude::*;
/// #[kernel]
/// fn reverse_blocks(group: &mut Group<4>, x: &mut i32) {
///     let values = group.each(|_| *x);
///     let block = group.share(values);
///     group.each(|item| *x = block[3 - item.index()]);
/// }
///
/// # let queue = Queue::new()?;
/// let x = Buffer::from(vec![1, 2, 3, 4, 5, 6, 7, 8]);
/// queue.submit(|h| h.parallel_for(8, reverse_blocks(h.read_write(&x))));
/// assert_eq!(x.into_vec()?, [4, 3, 2, 1, 8, 7, 6, 5]);
/// # Ok::<(), Error>(())
/// ```
// It is not `Copy`, so a phase, which cannot borrow it mutably, cannot start another.
#[derive(Debug)]
pub struct Group<const A: usize, const B: usize = 1, const C: usize = 1>(Members);

/// The items of one group. Axes beyond the launch's rank have length one.
#[derive(Clone, Copy, Debug)]
pub struct Members {
    id: [usize; 3],
    size: [usize; 3],
    /// The launch's extent, in items.
    range: [usize; 3],
}

/// One work-item of a [`Group`], as a phase gets it.
///
/// | In a kernel | Gives |
/// |---|---|
/// | `index()` | Its position in the group, counted in row-major order |
/// | `local_id(axis)`, `global_id(axis)` | Its position along an axis of the group, or of the launch |
/// | `is_in_range()` | False if it only fills up a group at the end of the launch's range |
/// | `stop_if_failed()` | Nothing; it ends the group if another has faulted. A loop that waits for another group needs it. |
#[derive(Clone, Copy, Debug)]
pub struct Item {
    index: usize,
    local: [usize; 3],
    global: [usize; 3],
    is_in_range: bool,
}

/// A value for each item of a [`Group`]. A phase reads its item's own as `values[item]`.
#[derive(Debug)]
pub struct PerItem<T>(Vec<T>);

impl Members {
    #[inline(always)]
    fn len(&self) -> usize {
        self.size.iter().product()
    }

    #[inline(always)]
    fn item(&self, index: usize) -> Item {
        let [_, rows, columns] = self.size;
        let local = [index / (rows * columns), index / columns % rows, index % columns];
        let global = array::from_fn(|axis| self.id[axis] * self.size[axis] + local[axis]);
        let is_in_range = (0..3).all(|axis| global[axis] < self.range[axis]);
        Item { index, local, global, is_in_range }
    }
}

fn axes() -> Type {
    <[usize; 3]>::describe()
}

// SAFETY: it is not `Pod`.
unsafe impl<const A: usize, const B: usize, const C: usize> Typed for Group<A, B, C> {
    fn describe() -> Type {
        Type::structure::<Self>("group", &[("id", axes()), ("groups", axes())])
    }
}

// SAFETY: it is not `Pod`.
unsafe impl Typed for Item {
    fn describe() -> Type {
        let (index, flag) = (usize::describe(), bool::describe());
        let fields = [("index", index), ("local", axes()), ("global", axes()), ("in_range", flag)];
        Type::structure::<Self>("item", &fields)
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed> Typed for PerItem<T> {
    /// Each thread holds its own value alone.
    fn describe() -> Type {
        Type::structure::<T>("per_item", &[("own", T::describe())])
    }
}

impl<T> Indexable for PerItem<T> {
    type Index = Item;
    type Element = T;

    #[inline(always)]
    fn checked_element(&self, item: Item) -> Result<&T, Fault> {
        self.0[..].checked_element(item.index)
    }
}

/// A [`PerItem`], or a reference to one.
#[diagnostic::on_unimplemented(
    message = "this needs a value for each work-item, not one `{Self}`",
    note = "make them in a phase: `let values = group.each(|item| ..);`"
)]
pub trait Values {
    /// The type of each.
    type Value: DeviceType;

    /// In the order of the items.
    fn all(&self) -> &[Self::Value];
}

impl<T: DeviceType> Values for PerItem<T> {
    type Value = T;

    #[inline(always)]
    fn all(&self) -> &[T] {
        &self.0
    }
}

impl<T: DeviceType> Values for &PerItem<T> {
    type Value = T;

    #[inline(always)]
    fn all(&self) -> &[T] {
        &self.0
    }
}

impl Tracer {
    fn per_item<T: Typed>(&self, own: Traced<T>) -> Traced<PerItem<T>> {
        self.assemble(vec![self.operand(own.id())])
    }

    fn own_value<V: Values>(&self, values: Traced<&V>) -> Traced<V::Value> {
        self.part(values, "own")
    }

    fn along<B>(&self, base: Traced<B>, field: &str, axis: Traced<usize>) -> Traced<usize> {
        self.read(self.index::<[usize; 3]>(self.part(base, field), axis))
    }
}

pub(super) mod methods {
    pub use super::collectives::methods::*;
    pub use super::local::methods::*;
    pub use super::parameters::methods::*;
    use super::{
        DeviceType, Fault, Group, Indexable, Item, Members, PerItem, Traced, Tracer, Value,
    };

    /// The receiver of whatever all items must reach together. Phases cannot call it.
    #[allow(missing_docs)]
    pub mod members {
        use super::*;

        #[inline(always)]
        pub fn native<const A: usize, const B: usize, const C: usize>(
            group: &mut Group<A, B, C>,
        ) -> Result<Members, Fault> {
            Ok(Members { size: [A, B, C], ..group.0 })
        }

        pub fn trace<const A: usize, const B: usize, const C: usize>(
            tracer: &Tracer,
            group: Traced<&Group<A, B, C>>,
        ) -> Traced<Members> {
            tracer.retype(group)
        }
    }

    /// `group.each(|item| ..)`. The closure is `Fn`, so it changes none of the group's variables.
    #[allow(missing_docs)]
    pub mod each {
        use super::*;

        #[inline(always)]
        pub fn native<T: DeviceType>(
            members: Members,
            phase: impl Fn(Item) -> Result<T, Fault>,
        ) -> Result<PerItem<T>, Fault> {
            let mut values = Vec::with_capacity(members.len());
            for (index, slot) in values.spare_capacity_mut()[..members.len()].iter_mut().enumerate()
            {
                slot.write(phase(members.item(index))?);
            }
            // SAFETY: that many have just been written.
            unsafe { values.set_len(members.len()) };
            Ok(PerItem(values))
        }

        pub fn trace<T: DeviceType>(
            tracer: &Tracer,
            _: Traced<Members>,
            phase: impl FnOnce(Traced<Item>) -> Traced<T>,
        ) -> Traced<PerItem<T>> {
            let item = tracer.build(|builder| Value::Fixed(builder.item()));
            tracer.per_item(tracer.phase(|| phase(item)))
        }
    }

    crate::kernel::method::methods! {
        /// `group.id(axis)`.
        id[const A: usize, const B: usize, const C: usize](
            group: &Group<A, B, C>, axis: usize
        ) -> usize {
            *group.0.id.checked_element(axis)?
        } |tracer| {
            tracer.along(group, "id", axis)
        }

        /// `group.groups(axis)`.
        groups[const A: usize, const B: usize, const C: usize](
            group: &Group<A, B, C>, axis: usize
        ) -> usize {
            group.0.range.checked_element(axis)?.div_ceil([A, B, C][axis])
        } |tracer| {
            tracer.along(group, "groups", axis)
        }

        /// `item.index()`.
        index[](item: Item) -> usize { item.index } |tracer| { tracer.part(item, "index") }

        /// `item.is_in_range()`.
        is_in_range[](item: Item) -> bool { item.is_in_range } |tracer| {
            tracer.part(item, "in_range")
        }

        /// `item.stop_if_failed()`.
        stop_if_failed[](_item: Item) -> () { crate::kernel::shares::check_other_groups()? } |tracer| {
            tracer.builder.borrow_mut().can_fault = true;
            tracer.verbatim("if (ab_has_failed(task)) $FAIL", Vec::new())
        }

        /// `item.local_id(axis)`.
        local_id[](item: Item, axis: usize) -> usize { *item.local.checked_element(axis)? } |tracer| {
            tracer.along(item, "local", axis)
        }

        /// `item.global_id(axis)`.
        global_id[](item: Item, axis: usize) -> usize { *item.global.checked_element(axis)? } |tracer| {
            tracer.along(item, "global", axis)
        }
    }
}
