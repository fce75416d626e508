//! A send, receive or collective, from its description until the driver has it.
//!
//! Once an operation has its number, other ranks count on it. So it reaches the driver
//! exactly once, with its memory or with the reason why it has none.

use super::driver;
use super::letter::{Elements, Failure, Key};
use super::progress::Request;
use super::{Collective, Communicator};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Courier, Exchange};
use crate::region::Span;

pub(super) enum Role {
    Send(Key),
    Receive(Key),
    Collective(u64, Collective),
}

/// A running command's host memory. The command finishes when this ends.
pub(super) struct Lease {
    pub(super) span: Span,
    finish: Option<Box<dyn FnOnce(Result<()>) + Send>>,
}

impl Lease {
    pub(super) fn finish(mut self, outcome: Result<()>) {
        self.finish.take().expect("only this and `drop` take it")(outcome);
    }

    /// Appends the elements, without the gaps between rows.
    pub(super) fn pack(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.span.bytes());
        for (address, len) in self.span.runs(self.span.is_contiguous()) {
            // SAFETY: the command is running, so nobody else writes its range.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(address as _, len) });
        }
    }

    /// Overwrites the elements, and finishes.
    ///
    /// # Safety
    /// The command must have declared a write.
    pub(super) unsafe fn finish_with(self, packed: &[u8]) {
        assert_eq!(packed.len(), self.span.bytes(), "signatures are compared first");
        // SAFETY: the running command has the range to itself, and the extents are equal.
        unsafe { self.span.copy_from(&self.span.packed_at(packed.as_ptr() as u64)) };
        self.finish(Ok(()));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(finish) = self.finish.take() {
            finish(Err(driver::finalised()));
        }
    }
}

pub(super) struct Job {
    pub(super) role: Role,
    pub(super) elements: Elements,
    pub(super) memory: Result<Lease, Failure>,
}

pub(crate) struct Operation {
    /// Keeps this rank in the communicator until the job is on its way.
    communicator: Communicator,
    role: Option<Role>,
    elements: Elements,
    span: Span,
}

impl Operation {
    fn new(communicator: &Communicator, role: Role, (elements, span): (Elements, Span)) -> Self {
        Self { communicator: communicator.clone(), role: Some(role), elements, span }
    }

    /// The span must be one that the operation's command reads.
    pub(crate) fn send(among: &Communicator, data: (Elements, Span), to: usize) -> Result<Self> {
        Ok(Self::new(among, Role::Send(among.next_send(to)?), data))
    }

    /// The span must be one that the operation's command writes.
    pub(crate) fn receive(
        among: &Communicator,
        data: (Elements, Span),
        from: usize,
    ) -> Result<Self> {
        Ok(Self::new(among, Role::Receive(among.next_receive(from)?), data))
    }

    /// The operation's command must write the span or, at the root of a broadcast, read it.
    pub(crate) fn collective(
        among: &Communicator,
        data: (Elements, Span),
        collective: Collective,
    ) -> Self {
        Self::new(among, Role::Collective(among.next_collective(), collective), data)
    }

    fn hand_over(&mut self, memory: Result<Lease, Failure>) {
        let role = self.role.take().expect("it is handed over once");
        let job = Job { role, elements: self.elements, memory };
        driver::request(Request::Start(self.communicator.channel(), job));
    }
}

impl Exchange for Operation {
    fn start(mut self: Box<Self>, finish: Box<dyn FnOnce(Result<()>) + Send>) {
        self.hand_over(Ok(Lease { span: self.span, finish: Some(finish) }));
    }

    fn abandon(mut self: Box<Self>, cause: &Error) {
        // Passing on the first failure keeps its text from growing with each hop.
        let failure = match cause.kind() {
            ErrorKind::RankFailed { rank, cause } => Failure { rank: *rank, cause: cause.clone() },
            _ => Failure { rank: self.communicator.rank(), cause: cause.to_string() },
        };
        self.hand_over(Err(failure));
    }

    fn courier(&self) -> Option<&'static dyn Courier> {
        driver::courier()
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.role.is_some() {
            let cause = match std::thread::panicking() {
                true => "it panicked while it described the command",
                false => "its command was refused",
            };
            self.hand_over(Err(Failure { rank: self.communicator.rank(), cause: cause.into() }));
        }
    }
}
