//! A group of processes, and the numbering of the operations among them.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use ::mpi::traits::Communicator as MpiCommunicator;

use super::driver;
use super::letter::{Key, Lane};
use super::library::Comm;
use super::progress::{Opened, Request};
use crate::error::{Error, ErrorKind, Result};

/// A group of processes that exchange messages. Each has a *rank*, from 0 to [`size`](Self::size).
///
/// Clones are the same communicator, and it works with any queue. Its messages never mix with the
/// program's own MPI calls, or with another communicator's.
#[derive(Clone)]
pub struct Communicator(Arc<Member>);

struct Member {
    opened: Opened,
    /// Operations so far, by peer.
    sends: Box<[AtomicU64]>,
    receives: Box<[AtomicU64]>,
    collectives: AtomicU64,
}

impl Communicator {
    /// All the processes of the job. The first call waits until each of them has made it, and the
    /// communicator lasts until the process exits or MPI is finalised.
    ///
    /// Unless the program has initialised MPI, this does, and MPI is finalised at exit. Otherwise it
    /// fails if MPI has been finalised, or its thread support is less than `MPI_THREAD_MULTIPLE`.
    pub fn world() -> Result<Self> {
        static WORLD: OnceLock<Result<Communicator>> = OnceLock::new();
        WORLD.get_or_init(|| Self::open(Comm::world())).clone()
    }

    /// A new communicator with the processes and ranks of one of the `mpi` crate. Like
    /// `MPI_Comm_dup`, it waits until each of them has called it.
    ///
    /// This rank leaves it once its last handle and command are gone, and whatever other ranks
    /// still expect of it then fails. Intercommunicators are refused.
    pub fn duplicate(communicator: &impl MpiCommunicator) -> Result<Self> {
        Self::open(Comm(communicator.as_raw()))
    }

    fn open(parent: Comm) -> Result<Self> {
        let opened = driver::open(parent)?;
        let counters = || (0..opened.size).map(|_| AtomicU64::new(0)).collect();
        let (sends, receives) = (counters(), counters());
        Ok(Self(Arc::new(Member { opened, sends, receives, collectives: AtomicU64::new(0) })))
    }

    /// This process's number.
    pub fn rank(&self) -> usize {
        self.0.opened.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.0.opened.size
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() {
            return Ok(());
        }
        let message = format!("there is no rank {rank} in a communicator of {}", self.size());
        Err(Error::from(ErrorKind::InvalidArgument { message }))
    }

    pub(super) fn channel(&self) -> u64 {
        self.0.opened.channel
    }

    pub(super) fn next_send(&self, to: usize) -> Result<Key> {
        self.next_message(&self.0.sends, to)
    }

    pub(super) fn next_receive(&self, from: usize) -> Result<Key> {
        self.next_message(&self.0.receives, from)
    }

    fn next_message(&self, counters: &[AtomicU64], peer: usize) -> Result<Key> {
        self.check_rank(peer)?;
        Ok(Key {
            peer,
            lane: Lane::Message,
            number: counters[peer].fetch_add(1, Ordering::Relaxed),
        })
    }

    pub(super) fn next_collective(&self) -> u64 {
        self.0.collectives.fetch_add(1, Ordering::Relaxed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        driver::request(Request::Close(self.opened.channel));
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, size) = (self.rank(), self.size());
        f.debug_struct("Communicator").field("rank", &rank).field("size", &size).finish()
    }
}
