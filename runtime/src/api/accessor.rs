//! Accessors: proof that a command declared a use of a buffer.

use std::marker::PhantomData;

/// Ties a value to one command. It is invariant, so no other command's handler accepts the value.
pub(crate) type Brand<'h> = PhantomData<*mut &'h ()>;

/// What an action needs to know about one declared access.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Accessed<const N: usize> {
    /// Position among the command's accessors.
    pub(crate) index: u16,
    pub(crate) extent: [usize; N],
    /// Elements between neighbours along each axis; the last is 1.
    pub(crate) strides: [usize; N],
}

/// Lets the command that declared it read a buffer.
#[derive(Clone, Copy, Debug)]
pub struct ReadAccessor<'h, T, const N: usize = 1> {
    pub(crate) accessed: Accessed<N>,
    marker: PhantomData<(Brand<'h>, T)>,
}

/// Lets the command that declared it read and write a buffer. It can be used once.
#[derive(Debug)]
pub struct WriteAccessor<'h, T, const N: usize = 1> {
    pub(crate) accessed: Accessed<N>,
    marker: PhantomData<(Brand<'h>, T)>,
}

macro_rules! accessor_methods {
    ($accessor:ident) => {
        impl<T, const N: usize> $accessor<'_, T, N> {
            pub(crate) fn new(accessed: Accessed<N>) -> Self {
                Self { accessed, marker: PhantomData }
            }

            /// The number of elements along each axis.
            pub fn extent(&self) -> [usize; N] {
                self.accessed.extent
            }

            /// The elements between neighbours along each axis. The last is 1.
            pub fn strides(&self) -> [usize; N] {
                self.accessed.strides
            }
        }
    };
}

accessor_methods!(ReadAccessor);
accessor_methods!(WriteAccessor);
