//! Small programs on the simulator, each under thousands of schedules of the runtime's threads.
//!
//! A run is over only when all its threads are, so each also shows that the dispatcher and the
//! workers end after the last handle.

use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::mpsc::{self, Receiver, Sender};
use shuttle::thread;

use super::model::check;
use super::spin_loop;
use crate::Simulator;
use crate::prelude::*;

/// More than the inbox, the engine's share of it and the device hold in these tests.
const MANY: i32 = 16;

#[kernel]
fn increment(x: &mut i32) {
    *x += 1;
}

/// A number on a queue of a simulated GPU.
#[derive(Clone)]
struct Counter {
    queue: Queue,
    value: Buffer<i32>,
    simulator: Simulator,
}

impl Counter {
    fn new() -> Self {
        Self::with(1, usize::MAX)
    }

    fn with(devices: usize, memory_limit: usize) -> Self {
        let simulator = Simulator::new(thread_rng().r#gen());
        let builder = Runtime::builder().devices(vec![Device::simulated(&simulator); devices]);
        let builder = builder.device_memory_limit(memory_limit);
        let queue = builder.schedule(Schedule::Auto).build().unwrap().queue();
        Self { queue, value: Buffer::zeroed(1), simulator }
    }

    /// Another number on the same queue.
    fn sibling(&self) -> Self {
        Self { value: Buffer::zeroed(1), ..self.clone() }
    }

    fn increment(&self) -> Event {
        self.queue.submit(|h| h.parallel_for(1, increment(h.read_write(&self.value))))
    }

    fn increment_times(&self, times: i32) {
        (0..times).for_each(|_| _ = self.increment());
    }

    fn increment_on_host(&self) -> Event {
        self.queue.submit(|h| h.host_task(h.read_write(&self.value), |x| x[0] += 1))
    }

    /// Holds later commands back until the sender is dropped.
    fn gate(&self) -> Sender<()> {
        let (gate, opened) = mpsc::channel();
        self.queue.submit(|h| h.host_task(h.read_write(&self.value), move |_| _ = opened.recv()));
        gate
    }

    /// The value after the commands so far, learnt without a wait that would drive the engine.
    fn listen(&self) -> Receiver<i32> {
        let (sender, receiver) = mpsc::channel();
        self.queue.submit(|h| h.host_task(h.read(&self.value), move |x| _ = sender.send(x[0])));
        receiver
    }

    fn read(&self) -> i32 {
        self.value.host_read().unwrap()[0]
    }

    /// Reading the counters does not drive the engine either.
    fn watch_launches(&self, expected: i32) {
        until(|| {
            let counters = self.queue.runtime().counters();
            counters.launches + counters.merged_tasks + counters.graph_tasks >= expected as u64
        });
    }

    fn in_thread<R: Send + 'static>(&self, run: fn(&Self) -> R) -> thread::JoinHandle<R> {
        let counter = self.clone();
        thread::spawn(move || run(&counter))
    }
}

fn until(condition: impl Fn() -> bool) {
    while !condition() {
        spin_loop();
    }
}

/// Lets other threads get some way, perhaps as far as falling asleep.
fn dawdle() {
    (0..thread_rng().gen_range(0..100) >> thread_rng().gen_range(0..6)).for_each(|_| spin_loop());
}

#[test]
fn a_lone_task_starts_with_no_further_call() {
    check(|| {
        let counter = Counter::new();
        counter.increment();
        counter.watch_launches(1);
        assert_eq!(counter.listen().recv(), Ok(1));
    });
}

#[test]
fn a_burst_ends_with_all_its_tasks_started_and_so_does_what_follows() {
    check(|| {
        let (counter, mut total) = (Counter::new(), 0);
        for _ in 0..3 {
            let burst = thread_rng().gen_range(1..=6);
            counter.increment_times(burst);
            total += burst;
            counter.watch_launches(total);
            dawdle();
        }
        assert_eq!(counter.listen().recv(), Ok(total));
    });
}

#[test]
fn a_waiter_that_drives_and_then_sleeps_is_woken() {
    check(|| {
        let counter = Counter::new();
        let (gate, event) = (counter.gate(), counter.increment());
        let waiter = thread::spawn(move || event.wait());
        dawdle();
        drop(gate);
        waiter.join().unwrap().unwrap();
        assert_eq!(counter.read(), 1);
    });
}

#[test]
fn a_sleeper_is_woken_when_a_slow_kernel_ends() {
    check(|| {
        let counter = Counter::new();
        let (stall, event) = (counter.simulator.stall("increment"), counter.increment());
        let waiter = thread::spawn(move || event.wait());
        dawdle();
        drop(stall);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn a_waiter_that_leaves_hands_on_what_others_left_to_it() {
    check(|| {
        let counter = Counter::new();
        let waiter = counter.sibling().in_thread(|other| other.increment().wait());
        let bursts = thread_rng().gen_range(0..5);
        counter.increment_times(bursts);
        counter.increment_on_host();
        assert_eq!(counter.listen().recv(), Ok(bursts + 1));
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn host_tasks_end_while_several_threads_wait() {
    check(|| {
        let counter = Counter::new();
        let work = |counter: &Counter| {
            counter.increment_on_host();
            counter.increment();
            counter.queue.wait().unwrap();
        };
        let other = counter.in_thread(work);
        work(&counter);
        other.join().unwrap();
        assert_eq!(counter.read(), 4);
    });
}

#[test]
fn a_guard_ends_while_others_submit_and_wait() {
    check(|| {
        let counter = Counter::new();
        // Otherwise the buffer has no runtime yet, and grants its guards itself.
        let before = thread_rng().gen_range(0..2);
        counter.increment_times(before);
        let mut guard = counter.value.host_write().unwrap();
        let waiter = counter.in_thread(|counter| counter.increment().wait().unwrap());
        let reader = counter.in_thread(Counter::read);
        dawdle();
        guard[0] += 10;
        drop(guard);
        waiter.join().unwrap();
        assert!(reader.join().unwrap() >= before + 10);
        assert_eq!(counter.listen().recv(), Ok(before + 11));
    });
}

#[test]
fn work_behind_a_guard_starts_when_it_ends_with_no_further_call() {
    check(|| {
        let counter = Counter::new();
        let guard = counter.value.host_write().unwrap();
        counter.increment();
        let (value, poller) =
            (counter.listen(), counter.sibling().in_thread(|other| other.increment().status()));
        dawdle();
        drop(guard);
        assert_eq!(value.recv(), Ok(1));
        poller.join().unwrap();
    });
}

#[test]
fn submitters_that_a_full_inbox_holds_back_go_on() {
    check(|| {
        let counter = Counter::new();
        let stall = counter.simulator.stall("increment");
        let submitters = [(); 2].map(|()| counter.in_thread(|it| it.increment_times(MANY / 2)));
        dawdle();
        drop(stall);
        submitters.into_iter().for_each(|submitter| submitter.join().unwrap());
        assert_eq!(counter.listen().recv(), Ok(MANY));
    });
}

#[test]
fn a_backlog_behind_a_host_task_holds_no_submitter_back() {
    check(|| {
        let counter = Counter::new();
        counter.increment();
        let gate = counter.gate();
        counter.increment_times(MANY);
        drop(gate);
        assert_eq!(counter.listen().recv(), Ok(1 + MANY));
    });
}

#[test]
fn the_last_handle_may_go_on_any_thread_with_work_pending() {
    check(|| {
        let counter = Counter::new();
        let (simulator, held) = (counter.simulator.clone(), counter.clone());
        counter.increment();
        counter.queue.submit(|h| h.host_task(h.read(&counter.value), move |_| drop(held)));
        let (value, event) = (counter.listen(), counter.increment());
        let waiter = thread_rng().r#gen::<bool>().then(|| thread::spawn(move || event.wait()));
        dawdle();
        drop(counter);
        assert_eq!(value.recv(), Ok(1));
        waiter.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
        until(|| simulator.live_bytes() == 0);
    });
}

#[test]
fn a_submit_that_races_with_shutdown_is_either_drained_or_refused() {
    check(|| {
        let counter = Counter::new();
        let submitter = counter.in_thread(|counter| {
            let events = Vec::from_iter((0..MANY / 2).map(|_| counter.increment()));
            events.iter().map(Event::wait).collect::<Vec<_>>()
        });
        dawdle();
        // It may report the refusals.
        _ = counter.queue.runtime().shutdown();
        let drained = counter.queue.runtime().counters();
        let results = submitter.join().unwrap();
        let (accepted, refused) = results.split_at(results.partition_point(Result::is_ok));
        let is_refusal = |result: &crate::Result<()>| {
            result.as_ref().is_err_and(|error| *error.kind() == ErrorKind::ShutDown)
        };
        assert!(refused.iter().all(is_refusal), "{results:?}");
        let launched = drained.launches + drained.merged_tasks + drained.graph_tasks;
        assert_eq!(launched, accepted.len() as u64);
        counter.value.clear_error().unwrap();
        assert_eq!(counter.read(), accepted.len() as i32);
    });
}

#[test]
fn a_future_and_a_callback_are_woken_even_as_the_runtime_ends() {
    check(|| {
        let (counter, (sender, results)) = (Counter::new(), mpsc::channel());
        let (gate, event) = (counter.gate(), counter.increment());
        let opener = thread::spawn(move || {
            dawdle();
            drop((gate, counter));
        });
        dawdle();
        event.on_complete(move |result| sender.send(result).unwrap());
        block_on(event.into_future()).unwrap();
        results.recv().unwrap().unwrap();
        opener.join().unwrap();
    });
}

#[test]
fn of_two_threads_that_want_each_others_guard_exactly_one_gets_an_error() {
    check(|| {
        let first = Counter::new();
        let (second, both) = (first.sibling(), std::sync::Arc::new(shuttle::sync::Barrier::new(2)));
        [&first, &second]
            .into_iter()
            .for_each(|it| it.increment_times(thread_rng().gen_range(0..2)));
        let threads = [[&first, &second], [&second, &first]].map(|counters| {
            let ([mine, theirs], both) = (counters.map(|it| it.value.clone()), both.clone());
            thread::spawn(move || {
                let _guard = mine.host_write().unwrap();
                both.wait();
                theirs.host_write().is_err()
            })
        });
        let [first_failed, second_failed] = threads.map(|thread| thread.join().unwrap());
        assert_ne!(first_failed, second_failed);
    });
}

#[test]
fn a_callback_on_an_idle_runtime_runs_with_no_further_call() {
    check(|| {
        let (counter, (sender, results)) = (Counter::new(), mpsc::channel());
        let event = counter.increment();
        dawdle();
        event.on_complete(move |result| sender.send(result).unwrap());
        results.recv().unwrap().unwrap();
    });
}

#[test]
fn a_submitter_gets_past_an_inbox_that_releases_have_filled() {
    check(|| {
        let counter = Counter::new();
        let siblings = [(); 4].map(|()| counter.sibling());
        siblings.iter().for_each(|sibling| _ = sibling.increment());
        counter.queue.wait().unwrap();
        dawdle();
        drop(siblings);
        assert_eq!(counter.listen().recv(), Ok(0));
    });
}

#[test]
fn a_host_task_may_submit_and_wait_for_another() {
    check(|| {
        let counter = Counter::new();
        let inner = counter.sibling();
        counter.queue.submit(|h| {
            h.host_task(h.write(&counter.value), move |x| {
                inner.increment_on_host();
                inner.increment();
                x[0] = inner.read();
            })
        });
        assert_eq!(counter.read(), 2);
    });
}

#[test]
fn a_failure_that_races_with_the_drop_of_its_queue_reaches_the_handler_once() {
    check(|| {
        let (counter, (sender, errors)) = (Counter::new(), mpsc::channel());
        let builder = Queue::builder().runtime(counter.queue.runtime());
        let queue = builder.on_error(move |error| sender.send(error).unwrap()).build().unwrap();
        counter.increment_on_host();
        queue.submit(|h| h.parallel_for(2, increment(h.read_write(&counter.value))));
        dawdle();
        drop((queue, counter));
        assert_eq!(errors.iter().count(), 1);
    });
}

#[test]
fn a_submitter_that_a_backlog_holds_back_goes_on_when_it_shrinks_or_a_guard_is_taken() {
    check(|| {
        let counter = Counter::new();
        let other = counter.sibling();
        other.increment().wait().unwrap();
        other.read();
        let stall = counter.simulator.stall("increment");
        let submitter = counter.in_thread(|counter| {
            counter.increment();
            counter.queue.barrier();
            counter.increment_times(MANY);
        });
        dawdle();
        let _kept = thread_rng().r#gen::<bool>().then(|| (other.value.host_read(), stall));
        submitter.join().unwrap();
    });
}

#[test]
fn submitters_that_dropped_buffers_hold_back_go_on() {
    check(|| {
        let counter = Counter::new();
        let churn =
            |counter: &Counter| (0..MANY / 2).for_each(|_| _ = counter.sibling().increment());
        let stall = counter.simulator.stall("increment");
        let threads = [counter.in_thread(churn), counter.in_thread(|it| _ = it.read())];
        let submitter = counter.in_thread(|counter| counter.increment_times(2));
        dawdle();
        drop(stall);
        threads.into_iter().chain([submitter]).for_each(|thread| thread.join().unwrap());
        counter.watch_launches(MANY / 2 + 2);
    });
}

#[test]
fn tasks_that_wait_for_memory_or_a_device_go_on_with_no_further_call() {
    check(|| {
        // Each device has room for two numbers.
        let counter = Counter::with(thread_rng().gen_range(1..=2), 512);
        let take_turns = |counter: &Counter| {
            let both = [counter.sibling(), counter.sibling()];
            both.iter().chain(&both).for_each(|it| _ = it.increment());
            assert_eq!(both.map(|it| it.listen().recv()), [Ok(2); 2]);
        };
        let other = counter.in_thread(take_turns);
        take_turns(&counter);
        other.join().unwrap();
    });
}
