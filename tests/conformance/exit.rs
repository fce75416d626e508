//! A process may end with work pending, and then says what would otherwise be lost.

use std::cell::OnceCell;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anabranch::NativeStream;
use anabranch::prelude::*;

use crate::support::kernels::{add_element, affine};
use crate::support::{Child, Gate, Targets, assert_mentions, eventually, is_child};

/// Runs `program` in a child on each back end, and checks its exit code and standard error.
fn in_children(program: impl FnOnce(Queue), code: i32, check: impl Fn(&str)) {
    if is_child() {
        return program(Queue::new().unwrap());
    }
    Targets::backends().for_each(|target| check(&Child::on(target.backend).exits_with(code)));
}

fn keep_busy(queue: &Queue, x: &Buffer<i32>) {
    for _ in 0..3000 {
        queue.submit(|h| h.parallel_for(x.len(), affine(1, 1, h.write(x))));
    }
}

#[test]
fn buffers_in_statics_and_pending_work_let_the_process_end_quietly() {
    static GLOBAL: OnceLock<Buffer<i32>> = OnceLock::new();
    thread_local!(static LOCAL: OnceCell<Buffer<i32>> = const { OnceCell::new() });
    let program = |queue| {
        LOCAL.with(|local| keep_busy(&queue, local.get_or_init(|| Buffer::from(vec![1; 1000]))));
        keep_busy(&queue, GLOBAL.get_or_init(|| Buffer::from(vec![1; 1000])));
        // Its transfer is still under way at the end.
        let large = Buffer::from(vec![1; 1 << 24]);
        queue.submit(|h| _ = h.read(&large));
    };
    in_children(program, 0, |stderr| assert_eq!(stderr, ""));
}

#[test]
fn a_panic_under_a_guard_ends_the_process_as_any_panic_does() {
    let program = |queue| {
        let x = Buffer::zeroed(1000);
        let _guard = x.host_write().unwrap();
        keep_busy(&queue, &x);
        panic!("on purpose");
    };
    in_children(program, 101, |stderr| {
        assert_eq!(
            (stderr.matches("panicked").count(), stderr.contains("anabranch: ")),
            (1, false),
            "{stderr}"
        );
    });
}

#[test]
fn exiting_under_a_guard_keeps_the_exit_code() {
    let program = |queue| {
        let x = Buffer::zeroed(1000);
        keep_busy(&queue, &x);
        let _guard = x.host_read().unwrap();
        keep_busy(&queue, &x);
        std::process::exit(3);
    };
    in_children(program, 3, |stderr| assert_eq!(stderr, ""));
}

#[test]
fn errors_that_nobody_saw_and_abandoned_host_tasks_are_printed_at_exit() {
    let program = |queue: Queue| {
        let fault = |name: &'static str| {
            let [table, sum] = [1, 1].map(Buffer::zeroed);
            queue.submit(|h| {
                h.name(name);
                h.parallel_for(1, add_element(5, h.read(&table), h.write(&sum)));
            })
        };
        fault("noticed").wait().unwrap_err();
        let overlooked = fault("overlooked");
        eventually(|| overlooked.is_complete());
        let x = Buffer::zeroed(1);
        std::mem::forget([1, 2].map(|value| Gate::before_filling(&queue, &x, value)));
    };
    in_children(program, 0, |stderr| {
        assert_mentions(stderr, &["overlooked", "index 5", "abandoned at exit: 2"]);
        assert!(!stderr.contains("noticed"), "{stderr}");
    });
}

#[test]
fn an_exit_cuts_a_backlog_of_slow_calls_short() {
    if !is_child() {
        return Targets::backends().gpus().for_each(|target| {
            assert_mentions(Child::on(target.backend).exits_with(0), &["the process is exiting"]);
        });
    }
    let (queue, x) = (Queue::new().unwrap(), Buffer::zeroed(1));
    let (gate, (sender, begun)) = (Gate::before_filling(&queue, &x, 0), mpsc::channel());
    for _ in 0..400 {
        let sender = sender.clone();
        let dawdle = move |_: &NativeStream, ()| {
            _ = sender.send(());
            std::thread::sleep(Duration::from_millis(100));
            Ok(())
        };
        queue.submit(|h| {
            h.read(&x);
            // SAFETY: it enqueues nothing.
            unsafe { h.native((), dawdle) };
        });
    }
    gate.open();
    begun.recv().unwrap();
}
