//! Indexing in the native form, where an index out of bounds is a fault rather than a panic.

use super::abi::Fault;
use super::id::Id;
use super::view::{View, check_bounds};

/// What a kernel can index.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index a `{Self}`",
    note = "kernels index arrays, slices, `View`, `Id`, local memory and `PerItem`; \
            a `Scatter` has `store`, and an `Atomic` has `load` too"
)]
pub trait Indexable {
    /// The type of an index, and of the extent.
    type Index;
    /// What an index leads to.
    type Element;

    /// The element at `index`.
    fn checked_element(&self, index: Self::Index) -> Result<&Self::Element, Fault>;

    /// The same for writing. Where that is not allowed, rustc still finds this and gives advice.
    #[inline(always)]
    fn written_element(&mut self, index: Self::Index) -> Result<&mut Self::Element, Fault>
    where
        Self: IndexableMut,
    {
        self.checked_element_mut(index)
    }
}

/// What has a `len` or an `extent`.
#[diagnostic::on_unimplemented(message = "a `{Self}` has no length in a kernel")]
pub trait Measured {
    /// The type of that.
    type Size;
}

#[diagnostic::do_not_recommend]
impl<B: Indexable> Measured for B {
    type Size = B::Index;
}

/// What a kernel can write through an index.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot write to the elements of a `{Self}`",
    note = "slices and views are read-only; take `&mut T`, which is the work-item's own element"
)]
pub trait IndexableMut: Indexable {
    /// The element at `index`.
    fn checked_element_mut(&mut self, index: Self::Index) -> Result<&mut Self::Element, Fault>;
}

macro_rules! sequences {
    ($([$($generics:tt)*] $sequence:ty => $element:ty, |$this:ident| $elements:expr;)*) => {$(
        impl<$($generics)*> Indexable for $sequence {
            type Index = usize;
            type Element = $element;

            #[inline(always)]
            fn checked_element(&self, index: usize) -> Result<&$element, Fault> {
                let $this = self;
                check_bounds(index, $elements.len())?;
                Ok(&$elements[index])
            }
        }
    )*};
}

sequences! {
    [T] [T] => T, |this| this;
    [T, const LEN: usize] [T; LEN] => T, |this| this;
    [const N: usize] Id<N> => usize, |this| this.0;
}

impl<T, const LEN: usize> IndexableMut for [T; LEN] {
    #[inline(always)]
    fn checked_element_mut(&mut self, index: usize) -> Result<&mut T, Fault> {
        check_bounds(index, LEN)?;
        Ok(&mut self[index])
    }
}

impl<T, const N: usize> Indexable for View<'_, T, N> {
    type Index = [usize; N];
    type Element = T;

    #[inline(always)]
    fn checked_element(&self, index: [usize; N]) -> Result<&T, Fault> {
        self.try_at(index)
    }
}

impl<B: Indexable + ?Sized> Indexable for &B {
    type Index = B::Index;
    type Element = B::Element;

    #[inline(always)]
    fn checked_element(&self, index: B::Index) -> Result<&B::Element, Fault> {
        B::checked_element(self, index)
    }
}
