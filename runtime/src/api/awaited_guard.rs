//! Host guards for `async` code.

use std::future::poll_fn;

use bytemuck::Pod;

use super::buffer_core::Right;
use super::{AsyncReadGuard, AsyncWriteGuard, Buffer};
use crate::error::Result;
use crate::exec::Watch;
use crate::ir::{Label, Mode};

impl<T: Pod, const N: usize> Buffer<T, N> {
    /// Like [`host_read`](Self::host_read), on any executor.
    ///
    /// It takes its place among the commands when it is first polled. Dropping it gives the request
    /// up, but later commands still follow what it would have followed.
    /// If the buffer has no runtime yet and another guard is in the way, it joins the default one.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let (queue, x) = (Queue::new()?, Buffer::zeroed(4));
    /// queue.fill(&x, 7);
    /// assert_eq!(pollster::block_on(x.host_read_async())?[3], 7);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn host_read_async(
        &self,
    ) -> impl Future<Output = Result<AsyncReadGuard<T, N>>> + Send + use<T, N> {
        self.clone().await_right(Mode::Read, Label::here("host_read_async"), AsyncReadGuard::new)
    }

    /// Like [`host_write`](Self::host_write), as [`host_read_async`](Self::host_read_async) is.
    #[track_caller]
    pub fn host_write_async(
        &self,
    ) -> impl Future<Output = Result<AsyncWriteGuard<T, N>>> + Send + use<T, N> {
        self.clone().await_right(Mode::Write, Label::here("host_write_async"), AsyncWriteGuard::new)
    }

    async fn await_right<G>(
        self,
        mode: Mode,
        label: Label,
        guard: fn(Right, &Self) -> G,
    ) -> Result<G> {
        self.refuse_if_borrowed()?;
        let (right, ticket) = self.core.request(self.part(), mode, label)?;
        if let Some(ticket) = ticket {
            let mut watch = Watch::default();
            poll_fn(|context| watch.poll(&ticket, context)).await;
            ticket.wait()?;
        }
        Ok(guard(right, &self))
    }
}
