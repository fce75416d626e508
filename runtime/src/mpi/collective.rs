//! Broadcast and all-reduce, as letters between pairs of ranks.
//!
//! MPI's own collectives would have to start in one order everywhere, and could carry neither a
//! failure nor a user's operator. Here both kinds take the same steps, those of recursive doubling,
//! whatever their arguments. So a rank that fails or disagrees still meets the partners that expect
//! it, and every rank hears of it.

use std::any::type_name;
use std::hash::BuildHasher;
use std::rc::Rc;

use bytemuck::Pod;
use rustc_hash::FxBuildHasher;

use super::letter::{Content, Elements, Failure, Heading, Key, Lane, Letter, Signature};
use super::link::Link;
use super::operation::Lease;
use crate::Operator;
use crate::error::{Error, ErrorKind, Result};
use crate::unwind;

/// Combines `ours` into `theirs`, with ours on the left if the flag is set.
type Combine = fn(&[u8], &mut [u8], bool) -> Result<()>;

#[derive(Clone, Copy)]
pub(crate) enum Collective {
    Broadcast { root: usize },
    AllReduce { operator: u64, combine: Combine },
}

impl Collective {
    pub(crate) fn all_reduce<O: Operator<T>, T: Pod>() -> Self {
        let operator = FxBuildHasher.hash_one(type_name::<(O, T)>());
        Self::AllReduce { operator, combine: combine::<O, T> }
    }
}

fn combine<O: Operator<T>, T: Pod>(ours: &[u8], theirs: &mut [u8], ours_first: bool) -> Result<()> {
    let size = size_of::<T>();
    for (ours, theirs) in ours.chunks_exact(size).zip(theirs.chunks_exact_mut(size)) {
        let [a, b] = [ours, theirs].map(bytemuck::pod_read_unaligned::<T>);
        let result = if ours_first { O::native(a, b) } else { O::native(b, a) };
        theirs.copy_from_slice(bytemuck::bytes_of(&result.map_err(ErrorKind::Fault)?));
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Step {
    Tell(usize),
    /// Merges in what that rank has told.
    Hear(usize),
    /// Takes what that rank has told as the result.
    Adopt(usize),
}

/// The ranks beyond the greatest power of two each leave their part to one below it.
fn steps(rank: usize, size: usize) -> Vec<Step> {
    let rounds = size.ilog2();
    let deputy = rank ^ (1 << rounds);
    if deputy < rank {
        return vec![Step::Tell(deputy), Step::Adopt(deputy)];
    }
    let client = (deputy < size).then_some(deputy);
    let partners = (0..rounds).map(|round| rank ^ (1 << round));
    let doubling = partners.flat_map(|partner| [Step::Tell(partner), Step::Hear(partner)]);
    client.map(Step::Hear).into_iter().chain(doubling).chain(client.map(Step::Tell)).collect()
}

/// This rank's part in one collective.
pub(super) struct Part {
    rank: usize,
    number: u64,
    collective: Collective,
    signature: Signature,
    /// `None` once the command has failed.
    lease: Option<Lease>,
    /// What the ranks that it has heard of add up to. A broadcast has nothing until that is the root.
    state: Result<Option<Rc<Vec<u8>>>, Failure>,
    steps: std::vec::IntoIter<Step>,
    adopts: bool,
}

impl Part {
    pub(super) fn new(
        (rank, size): (usize, usize),
        (number, collective): (u64, Collective),
        elements: Elements,
        memory: Result<Lease, Failure>,
    ) -> Self {
        let (signature, contributes) = match collective {
            Collective::Broadcast { root } => (Signature::broadcast(elements, root), root == rank),
            Collective::AllReduce { operator, .. } => {
                (Signature::all_reduce(elements, operator), true)
            }
        };
        let contribution = |lease: &Lease| {
            let mut data = Vec::new();
            lease.pack(&mut data);
            Rc::new(data)
        };
        let (state, lease) = match memory {
            Ok(lease) => (Ok(contributes.then(|| contribution(&lease))), Some(lease)),
            Err(failure) => (Err(failure), None),
        };
        let steps = steps(rank, size).into_iter();
        Self { rank, number, collective, signature, lease, state, steps, adopts: false }
    }

    /// Goes on until it needs a letter, and returns which. Otherwise its command has finished.
    pub(super) fn advance(&mut self, link: &mut Link) -> Option<Key> {
        while let Some(step) = self.steps.next() {
            let (Step::Tell(peer) | Step::Hear(peer) | Step::Adopt(peer)) = step;
            let key = Key { peer, lane: Lane::Collective, number: self.number };
            let Step::Tell(_) = step else {
                self.adopts = matches!(step, Step::Adopt(_));
                return Some(key);
            };
            let heading = Heading { key, signature: self.signature };
            match &self.state {
                Ok(Some(data)) if !self.is_root(peer) => link.send_data(heading, data),
                Ok(_) => link.post(peer, heading.nothing()),
                Err(failure) => link.post(peer, heading.failure(failure)),
            }
        }
        let lease = self.lease.take()?;
        match &self.state {
            Ok(_) if self.is_root(self.rank) => lease.finish(Ok(())),
            // SAFETY: every rank but a broadcast's root declares a write.
            Ok(data) => unsafe { lease.finish_with(data.as_ref().expect("all agree on a root")) },
            Err(failure) => lease.finish(Err(failure.clone().into())),
        }
        None
    }

    fn is_root(&self, rank: usize) -> bool {
        matches!(self.collective, Collective::Broadcast { root } if root == rank)
    }

    /// Takes the letter that it asked for, which must not be an offer.
    pub(super) fn hear(&mut self, Letter { key, signature, content }: Letter) {
        let Ok(ours) = &mut self.state else { return };
        if let Content::Failure(failure) = content {
            return self.state = Err(failure);
        }
        if let Err(mismatch) = self.signature.check(self.rank, &signature, key.peer) {
            return self.fail(mismatch.into());
        }
        let Content::Data(mut theirs) = content else { return };
        if let (Collective::AllReduce { combine, .. }, Some(ours), false) =
            (self.collective, &*ours, self.adopts)
            // Partners put the operands in the same order, so every rank gets the same bits.
            && let Err(error) = unwind::catch(|| combine(ours, &mut theirs, self.rank < key.peer))
        {
            return self.fail(error);
        }
        *ours = Some(Rc::new(theirs));
    }

    fn fail(&mut self, error: Error) {
        self.state = Err(Failure { rank: self.rank, cause: error.to_string() });
        if let Some(lease) = self.lease.take() {
            lease.finish(Err(error));
        }
    }
}
