//! Commands that take one line.

use bytemuck::Pod;

use super::{Buffer, Event, Extent, Handler, Queue};
use crate::KernelCall;

impl<'h> Handler<'h> {
    /// Runs a kernel once.
    #[inline]
    pub fn single_task(&self, kernel: KernelCall<'h, 1>) {
        self.parallel_for(1, kernel);
    }
}

impl Queue {
    /// Submits [`Handler::parallel_for`] with the kernel that `kernel` gives.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// #[kernel]
    /// fn double(x: &mut i32) {
    ///     *x *= 2;
    /// }
    ///
    /// let (queue, x) = (Queue::new()?, Buffer::zeroed(3));
    /// queue.fill(&x, 4);
    /// queue.parallel_for(3, |h| double(h.read_write(&x)));
    /// assert_eq!(x.into_vec()?, [8; 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn parallel_for<const N: usize>(
        &self,
        range: impl Extent<N>,
        kernel: impl for<'h> FnOnce(&Handler<'h>) -> KernelCall<'h, N>,
    ) -> Event {
        self.submit(|h| h.parallel_for(range, kernel(h)))
    }

    /// Submits [`Handler::single_task`] with the kernel that `kernel` gives.
    #[track_caller]
    #[inline]
    pub fn single_task(
        &self,
        kernel: impl for<'h> FnOnce(&Handler<'h>) -> KernelCall<'h, 1>,
    ) -> Event {
        self.parallel_for(1, kernel)
    }

    /// Submits [`Handler::fill`].
    #[track_caller]
    pub fn fill<T: Pod, const N: usize>(&self, destination: &Buffer<T, N>, value: T) -> Event {
        self.submit(|h| h.fill(h.write(destination), value))
    }

    /// Submits [`Handler::copy`].
    #[track_caller]
    pub fn copy<T: Pod, const N: usize>(
        &self,
        source: &Buffer<T, N>,
        destination: &Buffer<T, N>,
    ) -> Event {
        self.submit(|h| h.copy(h.read(source), h.write(destination)))
    }
}
