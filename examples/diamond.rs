//! Runs four tasks that form a diamond, and writes the graph that the runtime inferred.
//!
//! The file is `diamond.dot`, or the first argument. Render it with `dot -Tsvg -O diamond.dot`.

use anabranch::prelude::*;

const LEN: usize = 1 << 16;

#[kernel]
fn offset(amount: i32, input: &i32, output: &mut i32) {
    *output = *input + amount;
}

#[kernel]
fn multiply(left: &i32, right: &i32, product: &mut i32) {
    *product = *left * *right;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "diamond.dot".into());
    let runtime = Runtime::builder().trace(true).build()?;
    let queue = runtime.queue();
    let input = Buffer::from(vec![4; LEN]).named("input");
    let [x, left, right] = ["x", "left", "right"].map(|name| Buffer::zeroed(LEN).named(name));

    for (name, amount, from, to) in
        [("top", 1, &input, &x), ("left", 1, &x, &left), ("right", 2, &x, &right)]
    {
        queue.submit(|h| {
            h.name(name);
            h.parallel_for(LEN, offset(amount, h.read(from), h.discard_write(to)));
        });
    }
    queue.submit(|h| {
        h.name("bottom");
        h.parallel_for(LEN, multiply(h.read(&left), h.read(&right), h.discard_write(&x)));
    });
    assert!(x.host_read()?.iter().all(|&value| value == 42));

    let tasks = runtime.task_graph().ok_or("the runtime keeps no graph")?;
    tasks.save(&path)?;
    let (steps, edges) = (tasks.graph().node_count(), tasks.graph().edge_count());
    println!("x = 42 on {}", runtime.device_name());
    println!("wrote {path}: {steps} steps, {edges} dependencies");
    Ok(())
}
