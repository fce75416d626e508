//! Matches one communicator's operations with the letters that arrive.
//!
//! Every offer is taken up in the end, whether or not its receive has started or ever will. So a send
//! never depends on the order of the receiver's commands.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::allowance::Allowance;
use super::collective::Part;
use super::letter::{Content, Failure, Heading, Key, Lane, Letter, Signature};
use super::library::Comm;
use super::link::Link;
use super::offers::Offers;
use super::operation::{Job, Lease, Role};

/// A receive that starts this soon after its offer has come is spared a copy of the data.
const LINGER: Duration = Duration::from_micros(50);
/// How much is kept for receives that have not started. Beyond it their senders are held back.
const EARLY_BYTES: usize = 256 << 20;
/// Holding them back may be what keeps the receives from starting, so it lasts no longer than this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// The most requests or letters to take between two looks at all the transfers in flight. One look for
/// each would make a backlog cost the square of its length.
pub(super) const BATCH: usize = 4096;

enum Waiter {
    Receive(Signature, Lease),
    Collective(Box<Part>),
}

enum Stage {
    Open,
    /// No more jobs will come.
    Closing,
    /// It has said goodbye, and only lets the other ranks finish their sends.
    Left,
}

pub(super) struct Channel {
    rank: usize,
    size: usize,
    link: Link,
    stage: Stage,
    /// The next letter, if a helper found it too long.
    deferred: Option<Letter>,
    waiters: FxHashMap<Key, Waiter>,
    /// Letters that nobody waits for yet.
    early: FxHashMap<Key, Letter>,
    /// Offers whose receive may be about to start.
    lingering: Offers,
    /// Offers that nobody waits for yet, and there is no room for.
    held_back: Offers,
    /// Letters whose data is on its way into memory of their own.
    fetching: FxHashSet<Key>,
    /// Of the data in `early` and `fetching`.
    early_bytes: usize,
    /// Letters still to come, whose receive has failed.
    unwanted: FxHashSet<Key>,
    /// The ranks that have left, and why.
    gone: FxHashMap<usize, Failure>,
}

impl Channel {
    pub(super) fn new(comm: Comm) -> Self {
        Self {
            rank: comm.rank(),
            size: comm.size(),
            link: Link::new(comm),
            stage: Stage::Open,
            deferred: None,
            waiters: FxHashMap::default(),
            early: FxHashMap::default(),
            lingering: Offers::new(),
            held_back: Offers::new(),
            fetching: FxHashSet::default(),
            early_bytes: 0,
            unwanted: FxHashSet::default(),
            gone: FxHashMap::default(),
        }
    }

    pub(super) fn start(&mut self, Job { role, elements, memory }: Job) {
        let signature = Signature::message(elements);
        match (role, memory) {
            (Role::Send(key), Ok(lease)) => match self.gone.get(&key.peer) {
                Some(failure) => lease.finish(Err(failure.clone().into())),
                None => self.link.send_lease(Heading { key, signature }, lease),
            },
            (Role::Send(key), Err(failure)) => {
                self.link.post(key.peer, Heading { key, signature }.failure(&failure));
            }
            (Role::Receive(key), Ok(lease)) => self.wait(key, Waiter::Receive(signature, lease)),
            (Role::Receive(key), Err(_)) => match self.take_early(key) {
                Some(letter) => self.discard(letter),
                None => _ = self.unwanted.insert(key),
            },
            (Role::Collective(number, collective), memory) => {
                let part =
                    Part::new((self.rank, self.size), (number, collective), elements, memory);
                self.advance(Box::new(part));
            }
        }
    }

    fn advance(&mut self, mut part: Box<Part>) {
        if let Some(key) = part.advance(&mut self.link) {
            self.wait(key, Waiter::Collective(part));
        }
    }

    fn wait(&mut self, key: Key, waiter: Waiter) {
        match self.take_early(key) {
            Some(letter) => self.deliver(letter, waiter),
            None => _ = self.waiters.insert(key, waiter),
        }
    }

    fn take_early(&mut self, key: Key) -> Option<Letter> {
        if let Some(letter) = self.lingering.remove(key) {
            return Some(letter);
        }
        if let Some(letter) = self.held_back.remove(key) {
            self.nudge(key.peer);
            return Some(letter);
        }
        let letter = self.early.remove(&key).or_else(|| self.in_place_of(key))?;
        self.early_bytes -= data_bytes(&letter);
        Some(letter)
    }

    fn nudge(&mut self, peer: usize) {
        self.link.post(peer, Heading::notice(peer, Lane::Nudge).nothing());
    }

    /// The failure that stands in for a letter that has not arrived, if its sender has left.
    fn in_place_of(&self, key: Key) -> Option<Letter> {
        let failure = self.gone.get(&key.peer).filter(|_| !self.fetching.contains(&key))?;
        let Heading { signature, .. } = Heading::notice(key.peer, key.lane);
        Some(Letter { key, signature, content: Content::Failure(failure.clone()) })
    }

    fn deliver(&mut self, letter: Letter, waiter: Waiter) {
        let Letter { key, signature, .. } = letter;
        match (waiter, &letter.content) {
            (Waiter::Receive(_, lease), Content::Failure(failure)) => {
                lease.finish(Err(failure.clone().into()));
            }
            (Waiter::Receive(ours, lease), _) if ours != signature => {
                lease.finish(ours.check(self.rank, &signature, key.peer).map_err(Into::into));
                self.discard(letter);
            }
            (Waiter::Receive(_, lease), &Content::Offer(tag)) if lease.span.is_contiguous() => {
                // SAFETY: a receive declares a write.
                unsafe { self.link.fill(Heading { key, signature }, tag, lease) };
            }
            (waiter, Content::Offer(_)) => {
                self.waiters.insert(key, waiter);
                self.fetch(&letter);
            }
            // SAFETY: as above.
            (Waiter::Receive(_, lease), Content::Data(data)) => unsafe { lease.finish_with(data) },
            (Waiter::Receive(..), Content::Nothing) => unreachable!("only broadcasts send that"),
            (Waiter::Collective(mut part), _) => {
                part.hear(letter);
                self.advance(part);
            }
        }
    }

    /// Says whether it was an offer.
    fn fetch(&mut self, &Letter { key, signature, ref content }: &Letter) -> bool {
        let &Content::Offer(tag) = content else { return false };
        self.link.fetch(Heading { key, signature }, tag);
        self.fetching.insert(key);
        self.early_bytes += signature.bytes();
        true
    }

    fn discard(&mut self, letter: Letter) {
        if self.fetch(&letter) {
            self.unwanted.insert(letter.key);
        }
    }

    fn arrive(&mut self, letter: Letter) {
        let key = letter.key;
        if let Some(waiter) = self.waiters.remove(&key) {
            return self.deliver(letter, waiter);
        }
        match (key.lane, &letter.content) {
            (Lane::Nudge, _) => {}
            (Lane::Goodbye, Content::Failure(failure)) => self.see_off(key.peer, failure.clone()),
            _ if self.unwanted.remove(&key) || matches!(self.stage, Stage::Left) => {
                self.discard(letter);
            }
            (_, Content::Offer(_)) => self.lingering.add(letter),
            _ => {
                self.early_bytes += data_bytes(&letter);
                self.early.insert(key, letter);
            }
        }
    }

    /// All its other envelopes have arrived by now.
    fn see_off(&mut self, peer: usize, failure: Failure) {
        self.gone.insert(peer, failure);
        let let_down: Vec<_> = self.waiters.extract_if(|key, _| key.peer == peer).collect();
        let_down.into_iter().for_each(|(key, waiter)| self.wait(key, waiter));
    }

    fn fetch_lingering(&mut self) {
        for letter in self.lingering.take() {
            match self.early_bytes + letter.signature.bytes() > EARLY_BYTES {
                true => self.held_back.add(letter),
                false => _ = self.fetch(&letter),
            }
        }
    }

    fn fetch_held_back(&mut self) {
        for letter in self.held_back.take() {
            self.fetch(&letter);
            self.nudge(letter.key.peer);
        }
    }

    /// Says whether anything happened.
    pub(super) fn poll(&mut self, allowance: &mut Allowance) -> bool {
        let mut progressed = false;
        for _ in 0..BATCH {
            // Any MPI call may copy all the data that is on its way.
            if !allowance.covers(self.moving_bytes()) {
                return progressed;
            }
            let Some(letter) = self.deferred.take().or_else(|| self.link.listen()) else { break };
            if !allowance.spend(letter.signature.bytes()) {
                self.deferred = Some(letter);
                return progressed;
            }
            self.arrive(letter);
            progressed = true;
        }
        let mut fetched = Vec::new();
        progressed |= self.link.poll(&mut fetched);
        for letter in fetched {
            self.fetching.remove(&letter.key);
            self.early_bytes -= letter.signature.bytes();
            self.arrive(letter);
        }
        if self.lingering.are_older_than(LINGER) && allowance.covers(self.lingering.bytes()) {
            self.fetch_lingering();
        }
        if self.held_back.are_older_than(LONGEST_HOLD) && allowance.covers(self.held_back.bytes()) {
            self.fetch_held_back();
        }
        let unclaimed = self.lingering.bytes() + self.held_back.bytes();
        let is_done = matches!(self.stage, Stage::Closing) && self.waiters.is_empty();
        if is_done && allowance.covers(unclaimed) {
            self.leave("it has dropped the communicator");
        }
        progressed
    }

    /// Leaves once its operations have finished.
    pub(super) fn close(&mut self) {
        if matches!(self.stage, Stage::Open) {
            self.stage = Stage::Closing;
        }
    }

    /// Gives up its receives and collectives, and tells every rank why.
    pub(super) fn leave(&mut self, cause: &str) {
        if matches!(std::mem::replace(&mut self.stage, Stage::Left), Stage::Left) {
            return;
        }
        self.waiters.clear();
        self.early.drain().for_each(|(_, letter)| self.early_bytes -= data_bytes(&letter));
        self.fetch_lingering();
        self.fetch_held_back();
        let failure = Failure { rank: self.rank, cause: cause.into() };
        for peer in 0..self.size {
            self.link.post(peer, Heading::notice(peer, Lane::Goodbye).failure(&failure));
        }
    }

    /// Whether a command, here or on another rank, is known to be waiting.
    pub(super) fn is_awaited(&self) -> bool {
        !self.waiters.is_empty() || self.link.is_busy() || !self.lingering.is_empty()
    }

    pub(super) fn needs_own_thread(&self) -> bool {
        self.deferred.is_some()
            || !self.held_back.is_empty()
            || !Allowance::OF_A_HELPER.covers(self.moving_bytes() + self.lingering.bytes())
    }

    pub(super) fn moving_bytes(&self) -> usize {
        self.link.moving_bytes
    }

    /// Whether every rank has left, this one included, and nothing is on its way.
    pub(super) fn is_deserted(&self) -> bool {
        self.gone.len() == self.size && !self.link.is_busy()
    }

    pub(super) fn free(self) {
        self.link.close();
    }
}

fn data_bytes(letter: &Letter) -> usize {
    if let Content::Data(data) = &letter.content { data.len() } else { 0 }
}
