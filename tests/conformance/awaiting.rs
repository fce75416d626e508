//! Events and host guards can be awaited on any executor.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use anabranch::prelude::*;
use pollster::block_on;

use crate::support::{Gate, Targets, assert_all, assert_fails, eventually, on_every_target};

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Polls with a new waker until the future stops asking for that, and returns the waker's flag.
fn poll_until_asleep(mut future: std::pin::Pin<&mut impl Future>) -> Arc<Flag> {
    let flag = Arc::new(Flag(true.into()));
    while flag.0.swap(false, SeqCst) {
        assert!(future.as_mut().poll(&mut Context::from_waker(&flag.clone().into())).is_pending());
    }
    flag
}

#[test]
fn awaiting_gives_what_waiting_would() {
    on_every_target(|rig| {
        let x = Buffer::zeroed([2, 2]);
        block_on(async {
            rig.slowly(|h| h.fill(h.write(&x), 3)).await.unwrap();
            rig.slowly(|h| h.fill(h.write(&x.slice([0..1, 0..2])), 4));
            assert_eq!(x.host_read_async().await.unwrap().view().to_vec(), [4, 4, 3, 3]);
            x.host_write_async().await.unwrap()[[1, 1]] = 5;
            assert_eq!(x.host_read_async().await.unwrap()[[1, 1]], 5);

            let y = Buffer::zeroed(1);
            assert_fails!((&rig.panic_in("failing", &y)).await, ErrorKind::Panicked { .. });
            assert_fails!(y.host_read_async().await, ErrorKind::Panicked { .. });
            Event::default().await.unwrap();
        });
    });
}

#[test]
fn a_future_goes_to_sleep_and_its_latest_waker_is_woken() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        let (mut event, mut read) = (pin!(rig.add(1, &x).into_future()), pin!(x.host_read_async()));
        let stale = [poll_until_asleep(event.as_mut()), poll_until_asleep(read.as_mut())];
        let latest = [poll_until_asleep(event.as_mut()), poll_until_asleep(read.as_mut())];
        gate.open();
        eventually(|| latest.iter().all(|flag| flag.0.load(SeqCst)));
        assert!(!stale.iter().any(|flag| flag.0.load(SeqCst)));
        let context = &mut Context::from_waker(Waker::noop());
        assert!(matches!(event.poll(context), Poll::Ready(Ok(()))));
        assert!(matches!(read.poll(context), Poll::Ready(Ok(guard)) if *guard == [2]));
    });
}

#[test]
fn a_dropped_request_holds_nothing_back() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        poll_until_asleep(pin!(x.host_write_async()));
        let mut granted_meanwhile = Box::pin(x.host_write_async());
        let flag = poll_until_asleep(granted_meanwhile.as_mut());
        rig.add(1, &x);
        gate.open();
        eventually(|| flag.0.load(SeqCst));
        drop(granted_meanwhile);
        assert_all(&x, 2);
    });
}

#[test]
fn an_awaited_guard_may_end_on_another_thread() {
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed(1);
        // Before the buffer has a runtime, and after.
        for expected in [11, 22] {
            let mut guard = block_on(x.host_write_async()).unwrap();
            let behind = rig.add(1, &x);
            thread::spawn(move || guard[0] += 10);
            behind.wait().unwrap();
            assert_all(&x, expected);
        }
    });
}

#[test]
fn a_request_waits_for_a_guard_on_a_buffer_that_no_queue_has_used() {
    let x = Buffer::from(vec![1]);
    let (mut guard, mut read) = (x.host_write().unwrap(), pin!(x.host_read_async()));
    poll_until_asleep(read.as_mut());
    guard[0] = 2;
    drop(guard);
    assert_eq!(*block_on(read).unwrap(), [2]);
}
