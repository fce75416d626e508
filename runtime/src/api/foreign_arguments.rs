//! What a foreign kernel can be passed.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::foreign_action::ForeignAction;
use super::host_data::{Declared, Loan, Seal, for_tuples};
use super::{HostData, ReadAccessor, WriteAccessor};
use crate::foreign::{Class, Parameter, Place};
use crate::ir::Strides;

/// A launch's record so far, and the type of each argument in it.
pub struct Packer {
    pub(super) action: ForeignAction,
    pub(super) arguments: SmallVec<[Parameter; 16]>,
}

impl Packer {
    fn note<T: 'static>(&mut self, is_pointer: bool) {
        self.arguments.push(Parameter {
            is_pointer,
            class: Class::of::<T>(),
            bytes: size_of::<T>(),
        });
    }

    pub(super) fn push_words<T: Pod>(&mut self, value: &T) {
        let record = &mut self.action.record;
        let start = record.len();
        record.resize(start + size_of::<T>().div_ceil(size_of::<u64>()), 0);
        bytemuck::cast_slice_mut(&mut record[start..])[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(value));
    }
}

/// One argument of a foreign kernel: a `Pod` value, or an accessor, which is passed as a pointer to
/// its first element.
#[diagnostic::on_unimplemented(
    message = "a foreign kernel cannot be passed a `{Self}`",
    note = "pass `bytemuck::Pod` values, and buffers as `h.read(&buffer)` or `h.write(&buffer)`"
)]
pub trait ForeignArgument<'h> {
    #[doc(hidden)]
    type Loan: Loan;

    #[doc(hidden)]
    fn pack(self, packer: &mut Packer) -> Self::Loan;
}

/// A tuple of up to 24 [`ForeignArgument`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of arguments for a foreign kernel",
    note = "a single argument is written `(argument,)`"
)]
pub trait ForeignArguments<'h> {
    #[doc(hidden)]
    type Loan: Loan;

    #[doc(hidden)]
    fn pack(self, packer: &mut Packer) -> Self::Loan;
}

/// A value that the CPU form gets a copy of.
#[derive(Clone, Copy)]
pub struct Copied<T>(T);

impl<T: Pod + Send + Sync> Loan for Copied<T> {
    type Lent<'a> = T;
    type Raw = T;

    unsafe fn lend<'a>(self, _: &[Place]) -> Self::Lent<'a> {
        self.0
    }

    fn raw(self, _: &[Place]) -> T {
        self.0
    }
}

impl<T: Pod + Send + Sync> ForeignArgument<'_> for T {
    type Loan = Copied<T>;

    fn pack(self, packer: &mut Packer) -> Copied<T> {
        packer.note::<T>(false);
        packer.push_words(&self);
        Copied(self)
    }
}

macro_rules! accessor_argument {
    ($accessor:ident, $mutable:literal) => {
        impl<'h, T: Pod, const N: usize> ForeignArgument<'h> for $accessor<'h, T, N>
        where
            Declared<T, N, $mutable>: Loan,
        {
            type Loan = Declared<T, N, $mutable>;

            fn pack(self, packer: &mut Packer) -> Self::Loan {
                packer.note::<T>(true);
                packer.action.push_address(self.accessed.index, Strides::Assumed);
                self.into_loan(Seal)
            }
        }
    };
}

accessor_argument!(ReadAccessor, false);
accessor_argument!(WriteAccessor, true);

impl ForeignArguments<'_> for () {
    type Loan = ();

    fn pack(self, _: &mut Packer) {}
}

macro_rules! tuple {
    ($($type:ident $value:ident)*) => {
        impl<'h, $($type: ForeignArgument<'h>),*> ForeignArguments<'h> for ($($type,)*) {
            type Loan = ($($type::Loan,)*);

            fn pack(self, packer: &mut Packer) -> Self::Loan {
                let ($($value,)*) = self;
                ($($value.pack(packer),)*)
            }
        }
    };
}

for_tuples!(tuple);
