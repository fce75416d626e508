//! What ranks tell each other, and its form in bytes.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, ErrorKind};

/// The most that travels in one MPI message with its header. Copying it costs less than a second
/// message would.
pub(super) const ENCLOSED_BYTES: usize = 16 << 10;
pub(super) const ENVELOPE_BYTES: usize = size_of::<Header>() + ENCLOSED_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Message,
    /// A collective has at most one letter from each rank to each other.
    Collective,
    /// The sender's last letter. It holds what to tell those who still wait for it.
    Goodbye,
    /// Says that a body has been asked for late, so that its sender stops napping.
    Nudge,
}

/// Identifies a letter at either end. The peer is the rank at the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) peer: usize,
    pub(super) lane: Lane,
    pub(super) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Elements {
    pub(crate) len: usize,
    pub(crate) element_bytes: usize,
}

impl Elements {
    pub(super) fn bytes(&self) -> usize {
        self.len * self.element_bytes
    }
}

/// What both ends must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Signature {
    elements: Elements,
    /// Of a broadcast, plus one.
    root: u64,
    /// Stands for an all-reduce's operator and type, and is not zero.
    operator: u64,
}

impl Signature {
    pub(super) fn message(elements: Elements) -> Self {
        Self { elements, root: 0, operator: 0 }
    }

    pub(super) fn broadcast(elements: Elements, root: usize) -> Self {
        Self { elements, root: (root as u64).saturating_add(1), operator: 0 }
    }

    pub(super) fn all_reduce(elements: Elements, operator: u64) -> Self {
        Self { elements, root: 0, operator: operator | 1 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.elements.bytes()
    }

    /// Says how `theirs` differs, if it does.
    pub(super) fn check(&self, rank: usize, theirs: &Self, peer: usize) -> Result<(), ErrorKind> {
        if self == theirs {
            return Ok(());
        }
        let (ours, mut theirs) = (self.to_string(), theirs.to_string());
        if ours == theirs {
            theirs = "one with another operator or type".into();
        }
        Err(ErrorKind::MessageMismatch { rank, ours, peer, theirs })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.root.checked_sub(1), self.operator) {
            (Some(root), _) => write!(f, "a broadcast from rank {root}")?,
            (None, 0) => write!(f, "a message")?,
            (None, _) => write!(f, "an all-reduce")?,
        }
        write!(f, " of {} elements of {} bytes", self.elements.len, self.elements.element_bytes)
    }
}

/// Why a rank did not do its part.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) rank: usize,
    pub(super) cause: String,
}

impl From<Failure> for Error {
    fn from(Failure { rank, cause }: Failure) -> Self {
        ErrorKind::RankFailed { rank, cause }.into()
    }
}

pub(super) enum Content {
    /// A step of a broadcast that has no data to pass on.
    Nothing,
    Data(Vec<u8>),
    /// The data follows as a body of its own, under this MPI tag.
    Offer(i32),
    Failure(Failure),
}

pub(super) struct Letter {
    pub(super) key: Key,
    pub(super) signature: Signature,
    pub(super) content: Content,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    signature: Signature,
    number: u64,
    lane: u16,
    form: u16,
    /// An offer's tag, or the rank that failed.
    detail: i32,
}

const NOTHING: u16 = 0;
const DATA: u16 = 1;
const OFFER: u16 = 2;
const FAILURE: u16 = 3;

/// Makes the envelopes of one letter.
#[derive(Clone, Copy)]
pub(super) struct Heading {
    pub(super) key: Key,
    pub(super) signature: Signature,
}

impl Heading {
    /// For a letter that belongs to no operation.
    pub(super) fn notice(peer: usize, lane: Lane) -> Self {
        Self { key: Key { peer, lane, number: 0 }, signature: Signature::zeroed() }
    }

    fn envelope(&self, form: u16, detail: i32, room: usize) -> Vec<u8> {
        let Self { key: Key { lane, number, .. }, signature } = *self;
        let header = Header { signature, number, lane: lane as u16, form, detail };
        let mut envelope = Vec::with_capacity(size_of::<Header>() + room);
        envelope.extend_from_slice(bytemuck::bytes_of(&header));
        envelope
    }

    pub(super) fn nothing(&self) -> Vec<u8> {
        self.envelope(NOTHING, 0, 0)
    }

    /// `append` adds the data.
    pub(super) fn data(&self, append: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut envelope = self.envelope(DATA, 0, self.signature.bytes());
        append(&mut envelope);
        envelope
    }

    pub(super) fn offer(&self, tag: i32) -> Vec<u8> {
        self.envelope(OFFER, tag, 0)
    }

    pub(super) fn failure(&self, Failure { rank, cause }: &Failure) -> Vec<u8> {
        let cause = &cause.as_bytes()[..cause.floor_char_boundary(ENCLOSED_BYTES)];
        let mut envelope = self.envelope(FAILURE, *rank as i32, cause.len());
        envelope.extend_from_slice(cause);
        envelope
    }
}

impl Letter {
    pub(super) fn open(peer: usize, envelope: &[u8]) -> Self {
        let (header, rest) = envelope.split_at(size_of::<Header>());
        let Header { signature, number, lane, form, detail } = bytemuck::pod_read_unaligned(header);
        let lane = [Lane::Message, Lane::Collective, Lane::Goodbye, Lane::Nudge][usize::from(lane)];
        let content = match form {
            NOTHING => Content::Nothing,
            DATA => Content::Data(rest.to_vec()),
            OFFER => Content::Offer(detail),
            _ => {
                let cause = String::from_utf8_lossy(rest).into_owned();
                Content::Failure(Failure { rank: detail as usize, cause })
            }
        };
        Self { key: Key { peer, lane, number }, signature, content }
    }
}
