//! Messages between the processes of an MPI job, as commands of the task graph.
//!
//! Get a [`Communicator`], and pass it to [`Handler::send`](crate::Handler::send),
//! [`receive`](crate::Handler::receive), [`broadcast`](crate::Handler::broadcast) or
//! [`all_reduce`](crate::Handler::all_reduce).
//!
//! ```no_run
//! use anabranch::mpi::Communicator;
//! use anabranch::prelude::*;
//!
//! let (world, queue) = (Communicator::world()?, Queue::new()?);
//! let total = Buffer::from(vec![world.rank()]);
//! queue.submit(|h| h.all_reduce::<Sum, _, _>(&world, h.read_write(&total)));
//! assert_eq!(total.into_vec()?[0], (0..world.size()).sum());
//! # Ok::<(), Error>(())
//! ```

// An `operation` is numbered when it is described, and goes to the `driver` when it is
// ready. There its communicator's `channel` matches it, by that number, with the `letter`s that a
// `link` carries. So the order in which operations become ready does not matter.

mod allowance;
mod channel;
mod collective;
mod communicator;
mod driver;
mod letter;
mod library;
mod link;
mod offers;
mod operation;
mod pace;
mod progress;

/// The `mpi` crate, for a program's own MPI calls.
pub use ::mpi as rsmpi;
pub(crate) use collective::Collective;
pub use communicator::Communicator;
pub(crate) use letter::Elements;
pub(crate) use operation::Operation;
