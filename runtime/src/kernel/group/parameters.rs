//! The parameters that only group kernels have: the group itself, and its items' own elements.

use std::array;
use std::cell::UnsafeCell;

use bytemuck::Pod;

use super::{Group, Item, Members};
use crate::device_fn;
use crate::kernel::builder::{Value, constant};
use crate::kernel::call::KernelCall;
use crate::kernel::ir::Operand;
use crate::kernel::parameter::{Own, OwnMut, Parameter};
use crate::kernel::record::{HostRecord, TracedRecord};
use crate::kernel::tracer::Traced;
use crate::kernel::types::Typed;

/// The `Group` parameter. In a kernel that has one, a *position* is that of a group.
#[derive(Debug)]
pub struct GroupOf<const A: usize, const B: usize = 1, const C: usize = 1> {
    range: [usize; 3],
}

fn padded<const N: usize>(axes: [usize; N], rest: usize) -> [usize; 3] {
    array::from_fn(|axis| axes.get(axis).copied().unwrap_or(rest))
}

// SAFETY: it has no words.
unsafe impl<const A: usize, const B: usize, const C: usize, const N: usize> Parameter<N>
    for GroupOf<A, B, C>
{
    const WORDS: usize = 0;
    type Argument<'h> = ();
    type Item<'a> = Group<A, B, C>;
    type Traced = Traced<Group<A, B, C>>;

    const GROUP: Option<[usize; 3]> = {
        assert!(A > 0 && B > 0 && C > 0, "a work-group needs at least one item along each axis");
        Some([A, B, C])
    };

    #[inline]
    fn push(call: &mut KernelCall<'_, N>, (): ()) {
        call.group_items = A.saturating_mul(B).saturating_mul(C);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self { range: padded(record.extent::<N>(), 1) }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        let tracer = record.tracer;
        let padded = |mut axes: Vec<Operand>, rest: usize| {
            axes.resize(3, constant(rest));
            tracer.assemble::<[usize; 3]>(axes)
        };
        let (id, range) = (padded(record.position.clone(), 0), padded(record.extent(), 1));
        let index = tracer.verbatim::<usize>("$R = ab_item_index();", Vec::new());
        let placed = place::trace::<A, B, C>(tracer, id, range, index);
        let [groups, local, global, in_range] = ["0", "1", "2", "3"]
            .map(|part| tracer.operand(tracer.part::<_, ()>(placed, part).id()));
        let parts = vec![tracer.operand(index.id()), local, global.clone(), in_range.clone()];
        let item = tracer.operand(tracer.assemble::<Item>(parts).id());
        let mut builder = tracer.builder.borrow_mut();
        (builder.team.group, builder.team.reports_directly) = (Some(([A, B, C], item)), true);
        let global = builder.place(Value::Fixed(global));
        (record.position, record.guard) = (builder.elements(global, N), Some(in_range));
        drop(builder);
        tracer.assemble(vec![tracer.operand(id.id()), groups])
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> Self::Item<'a> {
        Group(Members { id: padded(position, 0), size: [A, B, C], range: self.range })
    }
}

/// The number of groups, an item's local and global position, and whether it is in range.
#[device_fn]
fn place<const A: usize, const B: usize, const C: usize>(
    id: [usize; 3],
    range: [usize; 3],
    index: usize,
) -> ([usize; 3], [usize; 3], [usize; 3], bool) {
    let groups = [range[0].div_ceil(A), range[1].div_ceil(B), range[2].div_ceil(C)];
    let local = [index / const { B * C }, index / C % B, index % C];
    let global = [id[0] * A + local[0], id[1] * B + local[1], id[2] * C + local[2]];
    let in_range = (global[0] < range[0]) & (global[1] < range[1]) & (global[2] < range[2]);
    (groups, local, global, in_range)
}

/// A parameter that gives each work-item its own element.
pub trait OwnElement<const N: usize>:
    Parameter<N, Traced = Traced<&'static Self::Element>>
{
    /// The element's type.
    type Element: Pod;

    /// Where the elements are.
    fn own(&self) -> &Own<Self::Element, N>;
}

impl<T: Pod + Typed, const N: usize> OwnElement<N> for Own<T, N> {
    type Element = T;

    #[inline(always)]
    fn own(&self) -> &Self {
        self
    }
}

impl<T: Pod + Typed, const N: usize> OwnElement<N> for OwnMut<T, N> {
    type Element = T;

    #[inline(always)]
    fn own(&self) -> &Own<T, N> {
        &self.own
    }
}

/// An own-element parameter `P` of a kernel whose group parameter is `G`.
#[derive(Debug)]
pub struct Tiled<P, G> {
    own: P,
    group: G,
}

/// The own elements of one group's items.
#[derive(Debug)]
pub struct Tile<T> {
    start: *mut T,
    strides: [usize; 3],
    /// Stands in for the elements of items beyond the range.
    spare: Vec<UnsafeCell<T>>,
}

// SAFETY: all three take the words of `P`.
unsafe impl<P, const A: usize, const B: usize, const C: usize, const N: usize> Parameter<N>
    for Tiled<P, GroupOf<A, B, C>>
where
    P: OwnElement<N>,
{
    const WORDS: usize = P::WORDS;
    type Argument<'h> = P::Argument<'h>;
    type Item<'a> = Tile<P::Element>;
    type Traced = Traced<Tile<P::Element>>;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        P::push(call, accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self { own: P::unpack(record), group: Parameter::<N>::unpack(record) }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.tracer.retype(P::trace(record))
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> Self::Item<'a> {
        // SAFETY: a group has no preconditions.
        let Group(members) = unsafe { self.group.item(position) };
        let items = (0..members.len()).map(|index| members.item(index));
        for item in items.filter(|item| item.is_in_range) {
            // SAFETY: the element is this group's. Taking it zeroes it if the record says so.
            unsafe { self.own.item(array::from_fn(|axis| item.global[axis])) };
        }
        let is_whole = members.item(members.len() - 1).is_in_range;
        let spare = (0..if is_whole { 0 } else { members.len() })
            .map(|_| UnsafeCell::new(bytemuck::Zeroable::zeroed()));
        let own = self.own.own();
        Tile { start: own.start, strides: padded(own.strides, 0), spare: spare.collect() }
    }
}

impl<T> Tile<T> {
    #[inline(always)]
    fn address(&self, item: Item) -> *mut T {
        if !item.is_in_range {
            return self.spare[item.index].get();
        }
        self.start.wrapping_add((0..3).map(|axis| item.global[axis] * self.strides[axis]).sum())
    }
}

/// The macro calls one of these at the start of a phase, once for each parameter.
pub(super) mod methods {
    use super::{Item, Tile};
    use crate::kernel::abi::Fault;
    use crate::kernel::tracer::{Traced, Tracer};

    /// The item's `&T`.
    #[allow(missing_docs)]
    pub mod own_element {
        use super::*;

        #[inline(always)]
        pub fn native<T>(tile: &Tile<T>, item: Item) -> Result<&T, Fault> {
            // SAFETY: the item is one of the tile's group, and nothing writes these elements.
            Ok(unsafe { &*tile.address(item) })
        }

        pub fn trace<T>(
            tracer: &Tracer,
            tile: Traced<&Tile<T>>,
            _: Traced<Item>,
        ) -> Traced<&'static T> {
            tracer.retype(tracer.dereference(tile))
        }
    }

    /// The item's `&mut T`.
    #[allow(missing_docs)]
    pub mod own_element_mut {
        pub use super::own_element::trace;
        use super::*;

        #[inline(always)]
        #[allow(clippy::mut_from_ref)]
        pub fn native<T>(tile: &Tile<T>, item: Item) -> Result<&mut T, Fault> {
            // SAFETY: the item is one of the tile's group, and a reference cannot leave its phase.
            Ok(unsafe { &mut *tile.address(item) })
        }
    }
}
