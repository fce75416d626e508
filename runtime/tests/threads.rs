//! Which types may change threads or be duplicated. The checks are made as this builds.

use std::cell::Cell;
use std::rc::Rc;

use anabranch::prelude::*;
use anabranch::{
    AsyncReadGuard, AsyncWriteGuard, DeviceGuard, EventFuture, ForeignKernel, KernelCall,
    NativeStream, ReadAccessor, ReadGuard, Scope, WriteAccessor, WriteGuard,
};

/// Fails to build unless each type has the trait.
macro_rules! all_are {
    ($bound:path: $($ty:ty),*) => {
        const _: () = {
            const fn check<T: $bound>() {}
            $(check::<$ty>();)*
        };
    };
}

/// Fails to build if any type has the trait, since two implementations then fit.
macro_rules! none_is {
    ($bound:path: $($ty:ty),*) => {
        const _: () = {
            trait Lacks<Choice> {
                const PROOF: () = ();
            }
            impl<T> Lacks<()> for T {}
            impl<T: $bound> Lacks<bool> for T {}
            $(let () = <$ty as Lacks<_>>::PROOF;)*
        };
    };
}

trait Handle: Send + Sync + Clone {}

impl<T: Send + Sync + Clone> Handle for T {}

all_are!(Handle: Queue, Runtime, Buffer<f32>, Event, Graph, Token, Error, ForeignKernel);
all_are!(Send: AsyncReadGuard<f32>, AsyncWriteGuard<f32>, EventFuture);

// The wait-for graph knows these by their thread.
none_is!(Send: ReadGuard<f32>, WriteGuard<f32>, DeviceGuard<f32, true>);
// These belong to a command while it is described or enqueued.
none_is!(Send: &Handler<'_>, ReadAccessor<'_, f32>, WriteAccessor<'_, f32>, &NativeStream);
// A copy would alias.
none_is!(Clone: WriteAccessor<'_, f32>, KernelCall<'_, 1>, ViewMut<'_, f32>, Group<4>);
none_is!(Clone: WriteGuard<f32>, AsyncWriteGuard<f32>, DeviceGuard<f32, false>, Scope<'_>);
// Views are like the references that they stand for.
none_is!(Send: View<'_, Cell<f32>>, ViewMut<'_, Rc<f32>>);
none_is!(Sync: View<'_, Cell<f32>>, ViewMut<'_, Cell<f32>>);
