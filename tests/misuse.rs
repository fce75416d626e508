//! Safe code that forgets what it should drop, or panics where it should not, gets a right result or
//! an error. `runtime/tests` has what must not compile.

#[path = "conformance/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "it also serves other suites")]
mod support;

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{Pod, Zeroable};
use support::{Gate, Targets, assert_all, assert_fails, eventually, on_every_target, read};

/// Counts its drops, and panics in each.
struct Bomb(Arc<AtomicUsize>);

impl Drop for Bomb {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
        panic!("a destructor panics");
    }
}

#[test]
fn a_forgotten_guard_keeps_its_range_for_good_and_no_other() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 8]);
        rig.add(1, &x);
        let (held, free) = (x.slice(..4), x.slice(4..));
        forget(held.host_write().unwrap());
        assert_fails!(held.host_read(), ErrorKind::Deadlock { .. });
        assert_fails!(rig.add(1, &held).wait(), ErrorKind::Deadlock { .. });
        rig.add(5, &free);
        assert_all(&free, 7);
        drop((held, free));
        assert_fails!(x.into_vec(), ErrorKind::Deadlock { .. });
    });
}

#[test]
fn a_guard_keeps_its_memory_after_every_handle_and_the_runtime_are_gone() {
    Targets::backends().for_each(|target| {
        let rig = support::Rig::new(target);
        let buffers = [Buffer::zeroed(1 << 16), rig.queue.malloc_host(1 << 16).unwrap()];
        let guards = buffers.map(|x| {
            rig.fill(&x, 7);
            x.host_read().unwrap()
        });
        for _ in 0..4 {
            rig.fill(&rig.queue.malloc_host(1 << 16).unwrap(), -1).wait().unwrap();
        }
        drop(rig);
        std::thread::sleep(Duration::from_millis(20));
        assert!(guards.iter().all(|guard| guard.iter().all(|&value| value == 7)));
    });
}

#[test]
fn a_scope_with_a_forgotten_guard_fails_and_the_commands_behind_it_never_run() {
    on_every_target(|rig| {
        let mut slice = [1; 4];
        let mut escaped = None;
        let ended = anabranch::scope(|s| {
            let x = s.buffer_mut(&mut slice);
            rig.add(1, &x);
            forget(x.host_write().unwrap());
            rig.queue.submit(|h| h.host_task(h.write(&x), |x| x.fill(-1)));
            escaped = Some(x);
        });
        assert_fails!(ended, ErrorKind::Deadlock { .. });
        slice = [9; 4];
        assert_fails!(escaped.unwrap().host_read(), ErrorKind::ScopeEnded { .. });
        assert_eq!(std::hint::black_box(slice), [9; 4]);
    });
}

#[test]
fn a_forgotten_future_of_a_guard_still_keeps_writers_out() {
    Targets::backends().run(|rig| {
        let x = Buffer::from(vec![1; 4]);
        let gate = Gate::before_filling(&rig.queue, &x, 2);
        let mut request = Box::pin(x.host_read_async());
        assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        forget(request);
        gate.open();
        assert_all(&x, 2);
        assert!(!rig.add(1, &x).wait_timeout(Duration::from_millis(20)).unwrap());
    });
}

#[test]
fn a_forgotten_native_command_is_a_command_without_an_action() {
    on_every_target(|rig| {
        let (kept, discarded) = (Buffer::from(vec![1; 4]), Buffer::from(vec![1; 4]));
        rig.queue.submit(|h| {
            let data = (h.write(&kept), h.discard_write(&discarded));
            // SAFETY: it enqueues nothing.
            forget(unsafe { h.native(data, |_, _| Ok(())) }.on_cpu(|_| panic!("it ran")));
        });
        assert_eq!([read(&kept), read(&discarded)], [[1; 4], [0; 4]]);
    });
}

#[test]
fn destructors_that_panic_harm_no_other_command() {
    on_every_target(|rig| {
        let (drops, x) = (Arc::new(AtomicUsize::new(0)), Buffer::from(vec![1; 4]));
        let bomb = || Bomb(drops.clone());
        let host_task = |queue: &Queue, refuses: bool| {
            let owned = bomb();
            queue.submit(|h| {
                h.repeatable_host_task(h.write(&x), move |_| _ = &owned.0);
                if refuses {
                    h.refuse(ErrorKind::NotProfiled);
                }
            })
        };
        // As a task ends, as it is skipped, and as the payload of a panic.
        let (run, skipped, payload) = (bomb(), bomb(), bomb());
        let event = rig.queue.submit(|h| h.host_task(h.write(&x), move |_| drop(run)));
        assert_fails!(event.wait(), ErrorKind::Panicked { .. });
        let event = rig.queue.submit(|h| h.host_task(h.read(&x), move |_| drop(skipped)));
        assert_fails!(event.wait(), ErrorKind::Panicked { .. });
        let event = rig.queue.submit(|h| h.host_task((), move |()| panic_any(payload)));
        assert_fails!(event.wait(), ErrorKind::Panicked { .. });
        rig.fill(&x, 1);

        // After a native command's work.
        let owned = Arc::new(bomb());
        rig.queue.submit(|h| {
            let twin = owned.clone();
            // SAFETY: it enqueues nothing.
            unsafe { h.native(h.write(&x), move |_, _| Ok(_ = &twin)) }
                .on_cpu(move |_| Ok(_ = &owned));
        });
        // On the submitter's own thread, where the panic is the caller's to handle.
        _ = catch_unwind(AssertUnwindSafe(|| host_task(&rig.queue, true)));
        let graph = rig.queue.record(|queue| _ = host_task(queue, false));
        assert!(catch_unwind(AssertUnwindSafe(|| drop(graph))).is_err());

        eventually(|| drops.load(Ordering::SeqCst) == 6);
        _ = rig.queue.wait();
        rig.fill(&x, 3);
        assert_all(&x, 3);
        rig.assert_works();
    });
}

#[test]
fn a_host_task_that_ends_before_submit_returns_is_still_dropped_by_a_worker() {
    struct Witness(mpsc::Sender<ThreadId>);
    impl Drop for Witness {
        fn drop(&mut self) {
            _ = self.0.send(thread::current().id());
        }
    }
    let queue = Runtime::builder().device(Device::cpu()).build().unwrap().queue();
    // Letting go of many buffers keeps `submit` busy after the task has started.
    let buffers = [(); 1000].map(|()| Buffer::<i32>::zeroed(1));
    let (sender, droppers) = mpsc::channel();
    for _ in 0..200 {
        let witness = Witness(sender.clone());
        queue.submit(|h| {
            buffers.iter().for_each(|x| _ = h.read(x));
            h.repeatable_host_task((), move |()| _ = &witness.0);
        });
        assert_ne!(droppers.recv().unwrap(), thread::current().id());
    }
}

#[test]
fn a_waker_that_panics_harms_nothing() {
    struct Hostile(AtomicUsize);
    impl Wake for Hostile {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::SeqCst);
            panic!("a waker panics");
        }

        fn wake_by_ref(self: &Arc<Self>) {}
    }
    Targets::backends().run(|rig| {
        let (x, hostile) = (Buffer::zeroed(4), Arc::new(Hostile(AtomicUsize::new(0))));
        let gate = Gate::before_filling(&rig.queue, &x, 2);
        let (mut future, waker) = (pin!(rig.add(1, &x).into_future()), hostile.clone().into());
        // The runtime keeps a clone once the future has gone to sleep.
        eventually(|| {
            assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            Arc::strong_count(&hostile) > 2
        });
        gate.open();
        eventually(|| hostile.0.load(Ordering::SeqCst) == 1);
        assert_all(&x, 3);
        rig.assert_works();
    });
}

#[test]
fn elements_of_the_greatest_alignment_are_aligned_wherever_they_are_lent() {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(256))]
    struct Page([u32; 64]);

    Targets::backends().run(|rig| {
        let queue = &rig.queue;
        for len in [0, 3, 300] {
            let placed = [queue.malloc_host(len), queue.malloc_device(len)].map(Result::unwrap);
            for x in placed.into_iter().chain([Buffer::<Page>::zeroed(len)]) {
                let part = x.slice(len / 3..);
                queue.fill(&part, Page([7; 64]));
                let check = |pages: &[Page]| {
                    assert!(pages.as_ptr().is_aligned());
                    assert!(pages.iter().all(|page| page.0 == [7; 64]));
                };
                queue.submit(|h| h.host_task(h.read(&part), check)).wait().unwrap();
                check(&part.host_read().unwrap());
            }
        }
    });
}

#[test]
fn a_reduction_over_very_many_empty_rows_ends_at_once() {
    #[kernel]
    fn count(total: Reduction<u64, Sum>) {
        total.combine(1);
    }
    Targets::backends().run(|rig| {
        let total = Buffer::from(vec![5]);
        rig.queue.submit(|h| h.parallel_for([1 << 60, 0], count(h.write(&total))));
        assert_eq!(read(&total), [0]);
    });
}
