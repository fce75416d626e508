use anabranch::prelude::*;

#[kernel]
fn pair(a: &mut i32, b: &mut i32) {
    *a += *b;
}

fn uses_a_writing_accessor_twice(queue: &Queue, x: &Buffer<i32>) {
    queue.submit(|h| {
        let xs = h.write(x);
        h.parallel_for(1, pair(xs, xs));
    });
}

fn keeps_an_accessor(queue: &Queue, x: &Buffer<i32>) {
    let mut kept = None;
    queue.submit(|h| kept = Some(h.read(x)));
}

fn runs_another_commands_call(queue: &Queue, x: &Buffer<i32>, y: &Buffer<i32>) {
    queue.submit(|outer| {
        let call = pair(outer.write(x), outer.write(y));
        queue.submit(|inner| inner.parallel_for(1, call));
    });
}

fn keeps_a_host_tasks_slice(queue: &Queue, x: &Buffer<i32>) {
    let (sender, _receiver) = std::sync::mpsc::channel::<&'static mut [i32]>();
    queue.submit(|h| h.host_task(h.write(x), move |xs| sender.send(xs).unwrap()));
}

fn writes_through_a_reading_accessor(queue: &Queue, x: &Buffer<i32>) {
    queue.submit(|h| h.host_task(h.read(x), |xs| xs[0] = 1));
}

fn borrows_a_local_in_a_host_task(queue: &Queue) {
    let local = vec![1];
    queue.submit(|h| h.host_task((), |()| assert!(!local.is_empty())));
}

fn keeps_a_guards_elements(x: &Buffer<i32>, matrix: &Buffer<i32, 2>) -> i32 {
    let (line, rows) = (x.host_read().unwrap(), matrix.host_read().unwrap());
    let (first, view) = (&line[0], rows.view());
    drop((line, rows));
    first + view[[0, 0]]
}

fn takes_two_mutable_views(matrix: &Buffer<i32, 2>) {
    let mut guard = matrix.host_write().unwrap();
    let _both = (guard.view_mut(), guard.view_mut());
}

fn lends_a_slice_that_ends_before_the_scope() {
    _ = anabranch::scope(|s| {
        let short = [1];
        s.buffer(&short);
    });
}

fn main() {}
