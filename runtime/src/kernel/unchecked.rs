//! Reading without a bounds check, for where the compiler cannot prove one.

use super::builder::Value;
use super::group::Local;
use super::index::Indexable;
use super::view::View;

/// What has `read_unchecked`.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` has no `read_unchecked`",
    note = "slices, `View` and local memory have it; index anything else with `[]`"
)]
pub trait Memory: Indexable<Element: Copy> {}

impl<T: Copy> Memory for &[T] {}
impl<T: Copy> Memory for &Local<T> {}
impl<T: Copy, const N: usize> Memory for View<'_, T, N> {}

pub(super) mod methods {
    use super::{Memory, Value};

    crate::kernel::method::methods! {
        /// `memory.read_unchecked(index)`.
        [unsafe] read_unchecked[B: Memory](memory: B, index: B::Index) -> B::Element {
            // SAFETY: the kernel's author vouches for the index.
            *unsafe { memory.checked_element(index).unwrap_unchecked() }
        } |tracer| {
            let (memory, index) = (tracer.value(memory.id()), tracer.operand(index.id()));
            tracer.read(tracer.build(|builder| Value::Place(builder.view_element(memory, index, false))))
        }
    }
}
