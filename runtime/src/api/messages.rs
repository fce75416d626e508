//! The actions that exchange data with other processes.

use bytemuck::Pod;

use super::{Accessed, Handler, ReadAccessor, WriteAccessor};
use crate::Operator;
use crate::error::Result;
use crate::ir::{Action, Mode};
use crate::mpi::{Collective, Communicator, Elements, Operation};
use crate::region::Span;

impl<'h> Handler<'h> {
    /// Sends the elements to a rank, which may be this one.
    ///
    /// The `n`th send to a rank meets that rank's `n`th [`receive`](Self::receive) from this one,
    /// in whatever order they become ready. The command finishes once the elements may be written
    /// again, which does not take the receive to start. If it fails or is refused, so does the
    /// receive, with [`RankFailed`](crate::ErrorKind::RankFailed).
    ///
    /// ```no_run
    /// # use anabranch::{mpi::Communicator, prelude::*};
    /// let (world, queue) = (Communicator::world()?, Queue::new()?);
    /// let (rank, size) = (world.rank(), world.size());
    /// let x = Buffer::from(vec![rank]);
    /// queue.submit(|h| h.send(&world, h.read(&x), (rank + 1) % size));
    /// queue.submit(|h| h.receive(&world, h.write(&x), (rank + size - 1) % size));
    /// assert_eq!(x.into_vec()?, [(rank + size - 1) % size]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn send<T: Pod, const N: usize>(
        &self,
        communicator: &Communicator,
        source: ReadAccessor<'h, T, N>,
        to: usize,
    ) {
        self.exchange(
            "send",
            Operation::send(communicator, self.data::<T, N>(source.accessed), to),
        );
    }

    /// Overwrites the elements with those of a rank's next [`send`](Self::send), in row-major order.
    ///
    /// Their number and size must be the sender's, or else the command fails with
    /// [`MessageMismatch`](crate::ErrorKind::MessageMismatch). A receive that fails or is refused
    /// still uses up its message.
    pub fn receive<T: Pod, const N: usize>(
        &self,
        communicator: &Communicator,
        destination: WriteAccessor<'h, T, N>,
        from: usize,
    ) {
        self.draft.borrow_mut().overwrite(destination.accessed.index);
        let data = self.data::<T, N>(destination.accessed);
        self.exchange("receive", Operation::receive(communicator, data, from));
    }

    /// Overwrites every other rank's elements with those of `root`, which only reads them.
    ///
    /// Every rank submits the same broadcasts and all-reduces in the same order. Each finishes only
    /// once all ranks have started it. If it fails on one, or their arguments differ, it fails on all.
    pub fn broadcast<T: Pod, const N: usize>(
        &self,
        communicator: &Communicator,
        elements: WriteAccessor<'h, T, N>,
        root: usize,
    ) {
        if let Err(error) = communicator.check_rank(root) {
            self.refuse(error);
        }
        let (mut draft, index) = (self.draft.borrow_mut(), elements.accessed.index);
        if root != communicator.rank() {
            draft.overwrite(index);
        } else if let mode @ Mode::Write = &mut draft.accesses[usize::from(index)].mode {
            *mode = Mode::Read;
        }
        drop(draft);
        let (data, collective) =
            (self.data::<T, N>(elements.accessed), Collective::Broadcast { root });
        self.exchange("broadcast", Ok(Operation::collective(communicator, data, collective)));
    }

    /// Replaces each element by its combination with those of the other ranks, as in
    /// `h.all_reduce::<Sum, _, _>(&world, h.read_write(&x))`. Every rank gets the same bits, and so
    /// does every run with as many ranks. The rules of [`broadcast`](Self::broadcast) apply.
    pub fn all_reduce<O: Operator<T>, T: Pod, const N: usize>(
        &self,
        communicator: &Communicator,
        elements: WriteAccessor<'h, T, N>,
    ) {
        let (data, collective) =
            (self.data::<T, N>(elements.accessed), Collective::all_reduce::<O, T>());
        self.exchange("all_reduce", Ok(Operation::collective(communicator, data, collective)));
    }

    fn data<T, const N: usize>(&self, accessed: Accessed<N>) -> (Elements, Span) {
        let (draft, index) = (self.draft.borrow(), usize::from(accessed.index));
        let mut span = draft.used[index].storage.span(draft.accesses[index].part());
        // A token's byte is only for conflicts.
        if accessed.extent.contains(&0) {
            span.extent = [0; 3];
        }
        let element_bytes = size_of::<T>();
        (Elements { len: span.bytes() / element_bytes, element_bytes }, span)
    }

    fn exchange(&self, name: &'static str, operation: Result<Operation>) {
        let draft = &mut *self.draft.borrow_mut();
        draft.begin_action(name);
        match operation {
            Ok(operation) => draft.action = Some(Box::new(Action::Exchange(Box::new(operation)))),
            Err(error) => draft.refuse(error),
        }
    }
}
