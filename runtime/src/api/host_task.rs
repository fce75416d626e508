//! The actions that run a closure on a worker thread.

use std::sync::Arc;

use smallvec::SmallVec;

use super::host_data::{Loan, Seal};
use super::{Handler, HostData};
use crate::error::Result;
use crate::foreign::Place;
use crate::ir::{Action, HostJob};

pub(super) type RepeatableJob = Arc<dyn Fn() -> Result<()> + Send + Sync>;

type Places = SmallVec<[Place; 4]>;

impl<'h> Handler<'h> {
    /// Runs a closure on a worker thread, with the accessors as slices or views (see [`HostData`]).
    /// It may block, submit and wait. If it panics, the command fails with the panic's message.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// # let queue = Queue::new()?;
    /// let (x, sum) = (Buffer::from(vec![1, 2, 3]), Buffer::<i32>::zeroed(1));
    /// queue.submit(|h| h.host_task((h.read(&x), h.write(&sum)), |(x, sum)| sum[0] = x.iter().sum()));
    /// assert_eq!(sum.into_vec()?, [6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn host_task<D: HostData<'h>>(
        &self,
        data: D,
        task: impl for<'a> FnOnce(<D::Loan as Loan>::Lent<'a>) + Send + 'static,
    ) {
        let job = job_once(data.into_loan(Seal), self.host_places(), task);
        let draft = &mut *self.draft.borrow_mut();
        draft.begin_action("host_task");
        draft.action = Some(Box::new(Action::HostTask(job)));
    }

    /// A [`host_task`](Self::host_task) that may run many times, as one in a recorded
    /// [`Graph`](super::Graph) does.
    pub fn repeatable_host_task<D: HostData<'h>>(
        &self,
        data: D,
        task: impl for<'a> Fn(<D::Loan as Loan>::Lent<'a>) + Send + Sync + 'static,
    ) {
        self.draft.borrow_mut().begin_action("host_task");
        self.set_repeatable_job(job_repeatable(data.into_loan(Seal), self.host_places(), task));
    }

    pub(super) fn set_repeatable_job(&self, job: RepeatableJob) {
        let draft = &mut *self.draft.borrow_mut();
        draft.action = Some(Box::new(run_once_more(&job)));
        draft.repeatable = Some(job);
    }

    /// Of each accessor so far.
    pub(super) fn host_places(&self) -> Places {
        let draft = self.draft.borrow();
        let accesses = draft.used.iter().zip(&draft.accesses);
        let addresses = accesses.map(|(buffer, access)| buffer.storage.span(access.part()).address);
        addresses.map(|address| Place { address, pitches: [0; 2] }).collect()
    }
}

pub(super) fn run_once_more(job: &RepeatableJob) -> Action {
    let job = job.clone();
    Action::HostTask(Box::new(move || job()))
}

// These are free functions so that the closures' types do not mention the command's lifetime.

fn job_once<L: Loan>(
    loan: L,
    places: Places,
    task: impl for<'a> FnOnce(L::Lent<'a>) + Send + 'static,
) -> HostJob {
    Box::new(move || {
        // SAFETY: the job runs only as its task, and the borrow ends when it returns.
        task(unsafe { loan.lend(&places) });
        Ok(())
    })
}

fn job_repeatable<L: Loan>(
    loan: L,
    places: Places,
    task: impl for<'a> Fn(L::Lent<'a>) + Send + Sync + 'static,
) -> RepeatableJob {
    Arc::new(move || {
        // SAFETY: as above; each run is a task of its own, ordered after those that it conflicts with.
        task(unsafe { loan.lend(&places) });
        Ok(())
    })
}
