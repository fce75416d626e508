//! The calls into the MPI library. One thread at a time makes them, and none waits for another
//! rank, except those that start and end MPI.
//!
//! MPI's state is undefined after a transport error, so such an error ends the job, and no call here
//! has a result to check.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;

use ::mpi::Threading;
use ::mpi::environment::{self, Universe};
use ::mpi::ffi;

use crate::error::{ErrorKind, Result};

/// Returns what finalises MPI, unless the program initialised it.
pub(super) fn initialise() -> Result<Option<Universe>> {
    if environment::is_finalized() {
        return Err(super::driver::finalised());
    }
    let universe = ::mpi::initialize_with_threading(Threading::Multiple);
    let support = environment::threading_support();
    match universe {
        // If the library has less, the program cannot make calls of its own, but ours still work.
        Some((universe, _)) => Ok(Some(universe)),
        None if support == Threading::Multiple => Ok(None),
        None => {
            let message = format!(
                "the program initialised MPI with thread support `{support:?}`; initialise it with \
                 `Threading::Multiple`, or leave that to `Communicator::world`"
            );
            Err(ErrorKind::InvalidArgument { message }.into())
        }
    }
}

pub(super) fn any_thread_may_call() -> bool {
    environment::threading_support() >= Threading::Serialized
}

/// Has `MPI_Finalize` call this first, while MPI still works.
pub(super) fn before_finalising(hook: fn()) {
    unsafe extern "C" fn call(
        _: ffi::MPI_Comm,
        _: c_int,
        hook: *mut c_void,
        _: *mut c_void,
    ) -> i32 {
        // SAFETY: the attribute's value is the `fn()` below.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(hook)() };
        0
    }
    unsafe extern "C" fn do_not_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        is_copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a place for the answer.
        unsafe { is_copied.write(0) };
        0
    }
    let mut key = 0;
    // SAFETY: the callbacks are plain functions. The standard has `MPI_Finalize` begin by deleting
    // the attributes of `MPI_COMM_SELF`.
    unsafe {
        ffi::MPI_Comm_create_keyval(Some(do_not_copy), Some(call), &mut key, null_mut());
        ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, hook as *mut c_void);
    }
}

/// A communicator's handle. Its methods need it to be alive, and MPI to be running.
#[derive(Clone, Copy)]
pub(super) struct Comm(pub(super) ffi::MPI_Comm);

// SAFETY: MPI's handles belong to the process.
unsafe impl Send for Comm {}

impl Comm {
    pub(super) fn world() -> Self {
        // SAFETY: it is a constant.
        Self(unsafe { ffi::RSMPI_COMM_WORLD })
    }

    fn ask(self, query: unsafe extern "C" fn(ffi::MPI_Comm, *mut c_int) -> c_int) -> usize {
        let mut answer = 0;
        // SAFETY: each query writes one integer.
        unsafe { query(self.0, &mut answer) };
        answer as usize
    }

    pub(super) fn rank(self) -> usize {
        self.ask(ffi::MPI_Comm_rank)
    }

    pub(super) fn size(self) -> usize {
        self.ask(ffi::MPI_Comm_size)
    }

    pub(super) fn is_inter(self) -> bool {
        self.ask(ffi::MPI_Comm_test_inter) != 0
    }

    /// If `is_synchronous`, it completes only once a receive has matched it.
    ///
    /// # Safety
    /// The bytes must stay as they are until the request has completed.
    pub(super) unsafe fn send(
        self,
        bytes: *const [u8],
        (to, tag): (usize, i32),
        is_synchronous: bool,
    ) -> Pending {
        let (send, len) =
            (if is_synchronous { ffi::MPI_Issend } else { ffi::MPI_Isend }, len(bytes));
        // SAFETY: the caller vouches for the memory.
        Pending::of(|request| unsafe {
            send(bytes.cast(), len, ffi::RSMPI_UINT8_T, to as c_int, tag, self.0, request)
        })
    }

    /// From one rank, or from any.
    ///
    /// # Safety
    /// Nothing else may use the bytes until the request has completed.
    pub(super) unsafe fn receive(self, bytes: *mut [u8], from: Option<usize>, tag: i32) -> Pending {
        // SAFETY: the caller vouches for the memory.
        Pending::of(|request| unsafe {
            let from = from.map_or(ffi::RSMPI_ANY_SOURCE, |rank| rank as c_int);
            ffi::MPI_Irecv(bytes.cast(), len(bytes), ffi::RSMPI_UINT8_T, from, tag, self.0, request)
        })
    }

    pub(super) fn free(mut self) {
        // SAFETY: the handle is ours, and its operations have completed.
        unsafe { ffi::MPI_Comm_free(&mut self.0) };
    }
}

fn len(bytes: *const [u8]) -> c_int {
    bytes.len().try_into().expect("long bodies go in pieces")
}

/// A communicator that is being duplicated.
pub(super) struct Duplicate {
    /// MPI may write it until the request completes, so it must not move.
    comm: *mut Comm,
    request: Pending,
}

impl Duplicate {
    pub(super) fn start(parent: Comm) -> Self {
        let comm = Box::into_raw(Box::new(parent));
        // SAFETY: `comm` is freed only once the request has completed.
        let start = |request| unsafe { ffi::MPI_Comm_idup(parent.0, &raw mut (*comm).0, request) };
        Self { comm, request: Pending::of(start) }
    }

    /// Gives itself back until every rank has taken part.
    pub(super) fn finish(mut self) -> Result<Comm, Self> {
        if self.request.test().is_none() {
            return Err(self);
        }
        // SAFETY: MPI has written the handle, and is done with its box.
        unsafe {
            let comm = *Box::from_raw(self.comm);
            ffi::MPI_Comm_set_errhandler(comm.0, ffi::RSMPI_ERRORS_ARE_FATAL);
            Ok(comm)
        }
    }
}

/// An MPI request.
#[repr(transparent)]
pub(super) struct Pending(ffi::MPI_Request);

impl Pending {
    fn of(start: impl FnOnce(*mut ffi::MPI_Request) -> c_int) -> Self {
        // SAFETY: it is a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        start(&raw mut request);
        Self(request)
    }

    fn test(&mut self) -> Option<ffi::MPI_Status> {
        // SAFETY: a status is plain integers, and the pointers are to live values.
        unsafe {
            let (mut is_done, mut status) = (0, zeroed());
            ffi::MPI_Test(&mut self.0, &mut is_done, &mut status);
            (is_done != 0).then_some(status)
        }
    }

    /// The sender and the length of what a receive got, once it has completed.
    pub(super) fn received(&mut self) -> Option<(usize, usize)> {
        let (status, mut len) = (self.test()?, 0);
        // SAFETY: the pointers are to live locals.
        unsafe { ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len) };
        Some((status.MPI_SOURCE as usize, len as usize))
    }

    /// Ends a receive that nothing will match.
    pub(super) fn cancel(&mut self) {
        // SAFETY: the request is active.
        unsafe { ffi::MPI_Cancel(&mut self.0) };
        // That takes no other rank.
        while self.test().is_none() {}
    }
}

/// Requests, each with what must outlive it.
pub(super) struct InFlight<T> {
    requests: Vec<Pending>,
    owners: Vec<T>,
    positions: Vec<c_int>,
}

impl<T> InFlight<T> {
    pub(super) fn new() -> Self {
        Self { requests: Vec::new(), owners: Vec::new(), positions: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn push(&mut self, request: Pending, owner: T) {
        self.requests.push(request);
        self.owners.push(owner);
    }

    /// Moves the owners of those that have completed to `done`.
    pub(super) fn poll(&mut self, done: &mut Vec<T>) {
        if self.is_empty() {
            return;
        }
        self.positions.resize(self.requests.len(), 0);
        let (len, mut count) = (self.requests.len() as c_int, 0);
        let (requests, positions) = (self.requests.as_mut_ptr(), self.positions.as_mut_ptr());
        // SAFETY: both arrays have `len` elements, and all the requests are active.
        unsafe {
            ffi::MPI_Testsome(
                len,
                requests.cast(),
                &mut count,
                positions,
                ffi::RSMPI_STATUSES_IGNORE,
            )
        };
        let positions = &mut self.positions[..count as usize];
        positions.sort_unstable();
        for &position in positions.iter().rev() {
            self.requests.swap_remove(position as usize);
            done.push(self.owners.swap_remove(position as usize));
        }
    }
}
