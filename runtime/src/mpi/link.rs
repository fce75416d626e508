//! Carries the letters of one communicator over MPI.
//!
//! Envelopes share one tag and one standing receive, so those of a rank arrive in the order in which
//! it posted them. Data too long to enclose is a *body* with a tag of its own, which the receiver
//! fetches once it knows where to.

use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;
use std::rc::Rc;

use super::letter::{Content, ENCLOSED_BYTES, ENVELOPE_BYTES, Heading, Letter};
use super::library::{Comm, InFlight, Pending};
use super::operation::Lease;

const ENVELOPE_TAG: i32 = 0;
/// MPI counts in 32 bits, so a body goes in pieces, which match in order.
const PIECE_BYTES: usize = 64 << 20;

/// The memory of a body, for as long as MPI uses it.
enum Body {
    /// Sent from a command's own memory.
    Lent(i32, Lease),
    Sent {
        tag: i32,
        _data: Rc<Vec<u8>>,
    },
    /// Received into a command's own memory.
    Filled(Lease),
    Fetched(Heading, Vec<u8>),
}

enum Transfer {
    Envelope { _bytes: Vec<u8> },
    Piece(usize, Rc<Body>),
}

pub(super) struct Link {
    comm: Comm,
    /// What `listener` writes.
    mailbox: Vec<u8>,
    listener: Option<Pending>,
    transfers: InFlight<Transfer>,
    done: Vec<Transfer>,
    /// Bodies are sent synchronously, so the tag of one that has completed can match nothing else.
    free_tags: Vec<i32>,
    last_tag: i32,
    /// Of the bodies that are on their way, in either direction.
    pub(super) moving_bytes: usize,
}

impl Link {
    pub(super) fn new(comm: Comm) -> Self {
        Self {
            comm,
            mailbox: vec![0; ENVELOPE_BYTES],
            listener: None,
            transfers: InFlight::new(),
            done: Vec::new(),
            free_tags: Vec::new(),
            last_tag: ENVELOPE_TAG,
            moving_bytes: 0,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.transfers.is_empty()
    }

    pub(super) fn post(&mut self, to: usize, envelope: Vec<u8>) {
        // SAFETY: the transfer keeps the vector, whose content does not move with it.
        let request = unsafe { self.comm.send(&envelope[..], (to, ENVELOPE_TAG), false) };
        self.transfers.push(request, Transfer::Envelope { _bytes: envelope });
    }

    /// Sends a command's elements, and finishes it once they are no longer needed.
    pub(super) fn send_lease(&mut self, heading: Heading, lease: Lease) {
        if lease.span.bytes() <= ENCLOSED_BYTES {
            self.post(heading.key.peer, heading.data(|envelope| lease.pack(envelope)));
        } else if lease.span.is_contiguous() {
            return self.offer(heading, lease.span.address as _, |tag| Body::Lent(tag, lease));
        } else {
            let mut packed = Vec::new();
            lease.pack(&mut packed);
            self.send_data(heading, &Rc::new(packed));
        }
        lease.finish(Ok(()));
    }

    pub(super) fn send_data(&mut self, heading: Heading, data: &Rc<Vec<u8>>) {
        assert_eq!(data.len(), heading.signature.bytes());
        if data.len() <= ENCLOSED_BYTES {
            self.post(heading.key.peer, heading.data(|envelope| envelope.extend_from_slice(data)));
        } else {
            self.offer(heading, data.as_ptr(), |tag| Body::Sent { tag, _data: data.clone() });
        }
    }

    /// The body must own the signature's bytes from `start` on.
    fn offer(&mut self, heading: Heading, start: *const u8, body: impl FnOnce(i32) -> Body) {
        let tag = self.free_tags.pop().unwrap_or_else(|| {
            self.last_tag += 1;
            self.last_tag
        });
        let (comm, to) = (self.comm, heading.key.peer);
        self.post(to, heading.offer(tag));
        // SAFETY: each piece's transfer keeps the body, which nobody writes.
        let send = |piece: *mut [u8]| unsafe { comm.send(piece, (to, tag), true) };
        self.in_pieces(heading, start.cast_mut(), body(tag), send);
    }

    /// Receives an offered body into a command's memory, and then finishes the command.
    ///
    /// # Safety
    /// The command must have declared a write.
    pub(super) unsafe fn fill(&mut self, heading: Heading, tag: i32, lease: Lease) {
        assert!(lease.span.is_contiguous() && lease.span.bytes() == heading.signature.bytes());
        self.receive(heading, tag, lease.span.address as _, Body::Filled(lease));
    }

    /// Receives an offered body into new memory. The letter then arrives again, with its data.
    pub(super) fn fetch(&mut self, heading: Heading, tag: i32) {
        let mut data = Vec::with_capacity(heading.signature.bytes());
        self.receive(heading, tag, data.as_mut_ptr(), Body::Fetched(heading, data));
    }

    /// The body must own the signature's bytes from `start` on.
    fn receive(&mut self, heading: Heading, tag: i32, start: *mut u8, body: Body) {
        let comm = self.comm;
        // SAFETY: each piece's transfer keeps the body, which nobody else uses.
        let receive = |piece| unsafe { comm.receive(piece, Some(heading.key.peer), tag) };
        self.in_pieces(heading, start, body, receive);
    }

    fn in_pieces(
        &mut self,
        heading: Heading,
        start: *mut u8,
        body: Body,
        transfer: impl Fn(*mut [u8]) -> Pending,
    ) {
        let (body, bytes) = (Rc::new(body), heading.signature.bytes());
        for piece in pieces(bytes) {
            let memory = slice_from_raw_parts_mut(start.wrapping_add(piece.start), piece.len());
            self.transfers.push(transfer(memory), Transfer::Piece(piece.len(), body.clone()));
        }
        self.moving_bytes += bytes;
    }

    /// The next envelope, if one has come.
    pub(super) fn listen(&mut self) -> Option<Letter> {
        // SAFETY: the mailbox is read only between receives, and `close` ends the last.
        let listen = || unsafe { self.comm.receive(&raw mut self.mailbox[..], None, ENVELOPE_TAG) };
        let (peer, len) = self.listener.get_or_insert_with(listen).received()?;
        self.listener = None;
        Some(Letter::open(peer, &self.mailbox[..len]))
    }

    /// Ends the transfers that have completed, and says whether there were any.
    pub(super) fn poll(&mut self, fetched: &mut Vec<Letter>) -> bool {
        self.transfers.poll(&mut self.done);
        let progressed = !self.done.is_empty();
        for transfer in self.done.drain(..) {
            let Transfer::Piece(bytes, body) = transfer else { continue };
            self.moving_bytes -= bytes;
            match Rc::into_inner(body) {
                None => {}
                Some(Body::Lent(tag, lease)) => {
                    self.free_tags.push(tag);
                    lease.finish(Ok(()));
                }
                Some(Body::Sent { tag, .. }) => self.free_tags.push(tag),
                Some(Body::Filled(lease)) => lease.finish(Ok(())),
                Some(Body::Fetched(Heading { key, signature }, mut data)) => {
                    // SAFETY: the sender's pieces are as long as ours, so MPI has written it all.
                    unsafe { data.set_len(signature.bytes()) };
                    fetched.push(Letter { key, signature, content: Content::Data(data) });
                }
            }
        }
        progressed
    }

    /// Nothing may be on its way any more.
    pub(super) fn close(mut self) {
        self.listener.iter_mut().for_each(Pending::cancel);
        self.comm.free();
    }
}

fn pieces(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(PIECE_BYTES).map(move |start| start..bytes.min(start + PIECE_BYTES))
}
