//! Bounds that exist only so that rustc reports a mistake at its token, with advice.

use super::parameter::Parameter;

/// What the hidden `diverge` of every `#[device_fn]` takes.
#[derive(Debug)]
pub struct Marked;

/// Holds for [`Marked`] alone.
#[diagnostic::on_unimplemented(
    message = "a kernel can call only a function that is marked `#[device_fn]`",
    label = "put `#[device_fn]` on this function, or write one in its place",
    note = "numbers have methods such as `a.min(b)`, and `const {{ … }}` can call any `const fn`"
)]
pub trait DeviceFn {}

#[diagnostic::do_not_recommend]
impl DeviceFn for Marked {}

/// Refuses the `()` of a block that was meant to diverge.
pub fn require_device_fn<T: DeviceFn>(marked: T) -> T {
    marked
}

/// The same as [`Parameter`], but an error names it instead of a bound deep inside.
#[diagnostic::on_unimplemented(
    message = "a kernel's arguments and elements must be `Pod` and `DeviceType`",
    label = "this is not",
    note = "derive both for a `#[repr(C)]` struct; pass a `bool` as a `u8`, and a tuple as an array"
)]
pub trait Passable<const N: usize> {}

#[diagnostic::do_not_recommend]
impl<P: Parameter<N>, const N: usize> Passable<N> for P {}

/// Does nothing.
#[inline(always)]
pub fn require_passable<P: Passable<N>, const N: usize>() {}
