//! The kernels behind `fill` and `copy`. They move any `Pod` type as opaque words, and never read
//! their destination, which may be uninitialised.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};

use super::abi::Fault;
use super::call::KernelCall;
use super::definition::{Kernel, call};
use super::id::Id;
use super::parameter::{Overwritten, Own, Value};
use super::tracer::{Traced, Tracer};
use super::types::{Class, Primitive, Type, Typed};
use crate::api::{ReadAccessor, WriteAccessor};

/// Sets every element to `value`.
#[inline]
pub(crate) fn fill<'h, T: Pod, const N: usize>(
    value: T,
    destination: WriteAccessor<'h, T, N>,
) -> KernelCall<'h, N> {
    call::<FillKernel<T>, N>((Opaque(value), WriteAccessor::new(destination.accessed)))
}

/// Sets every element to the source's element at the same position.
#[inline]
pub(crate) fn copy<'h, T: Pod, const N: usize>(
    source: ReadAccessor<'h, T, N>,
    destination: WriteAccessor<'h, T, N>,
) -> KernelCall<'h, N> {
    let source = ReadAccessor::new(source.accessed);
    call::<CopyKernel<T>, N>((source, WriteAccessor::new(destination.accessed)))
}

struct FillKernel<T>(PhantomData<T>);

impl<T: Pod, const N: usize> Kernel<N> for FillKernel<T> {
    const NAME: &'static str = "fill";
    const ACCESSOR_NAMES: &'static [&'static str] = &["destination"];
    type Parameters = (Value<Opaque<T>>, Overwritten<Opaque<T>, N>);

    #[inline(always)]
    fn native(
        _: Id<N>,
        (value, destination): (Opaque<T>, &mut MaybeUninit<Opaque<T>>),
    ) -> Result<(), Fault> {
        destination.write(value);
        Ok(())
    }

    fn trace(
        tracer: &Tracer,
        _: Traced<Id<N>>,
        (value, destination): (Traced<Opaque<T>>, Traced<&'static Opaque<T>>),
    ) -> Traced<()> {
        tracer.assign(value, tracer.dereference(destination))
    }
}

struct CopyKernel<T>(PhantomData<T>);

impl<T: Pod, const N: usize> Kernel<N> for CopyKernel<T> {
    const NAME: &'static str = "copy";
    const ACCESSOR_NAMES: &'static [&'static str] = &["source", "destination"];
    type Parameters = (Own<Opaque<T>, N>, Overwritten<Opaque<T>, N>);

    #[inline(always)]
    fn native(
        id: Id<N>,
        (source, destination): (&Opaque<T>, &mut MaybeUninit<Opaque<T>>),
    ) -> Result<(), Fault> {
        FillKernel::native(id, (*source, destination))
    }

    fn trace(
        tracer: &Tracer,
        id: Traced<Id<N>>,
        (source, destination): (Traced<&'static Opaque<T>>, Traced<&'static Opaque<T>>),
    ) -> Traced<()> {
        FillKernel::trace(tracer, id, (tracer.dereference(source), destination))
    }
}

/// A `T` that CUDA sees as an array of the widest words that its alignment allows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Opaque<T>(T);

// SAFETY: a type's size is a multiple of its alignment, so the words cover it exactly.
unsafe impl<T> Typed for Opaque<T> {
    fn describe() -> Type {
        // CUDA joins pairs of 64-bit words where the struct's alignment allows.
        let word_bytes = align_of::<T>().min(8);
        let word = Primitive { class: Class::Unsigned, bits: 8 * word_bytes as u32 };
        let words = Type::Array(Type::Primitive(word).into(), size_of::<T>() / word_bytes);
        Type::structure::<T>("opaque", &[("words", words)])
    }
}
