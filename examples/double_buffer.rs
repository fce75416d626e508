//! Streams 100 batches through two pairs of buffers, into a file.
//!
//! While the device computes one batch, a host task fills the next and another writes the last. The
//! accessors say all that is needed: a download waits for its kernel, and a buffer is not used again
//! until its last batch has left it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::Instant;

use anabranch::bytemuck::{cast_slice, cast_slice_mut};
use anabranch::prelude::*;
use anabranch_kernels::ticks::mix;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

pub(crate) const BATCHES: usize = 100;
const ROUNDS: u32 = 16;

#[kernel]
fn scramble(input: &u32, output: &mut u32) {
    *output = mix(*input, ROUNDS);
}

fn main() -> Fallible<()> {
    let queue = Queue::new()?;
    let pipeline = Pipeline::new(&queue, 1 << 16)?;
    let start = Instant::now();
    for batch in 0..BATCHES {
        pipeline.submit(batch);
    }
    // The runtime cannot see who reads the file, so this is the one wait.
    queue.wait()?;
    let time = start.elapsed();

    let bytes = pipeline.check_file(BATCHES)?;
    println!("device  {}", queue.runtime().device_name());
    println!("result  {BATCHES} batches, {bytes} bytes, all right and in order");
    println!("time    {time:.1?}");
    Ok(())
}

pub(crate) struct Pipeline {
    queue: Queue,
    inputs: [Buffer<u32>; 2],
    outputs: [Buffer<u32>; 2],
    file: Arc<File>,
    /// Stands for the file, so that the tasks that write it take turns in submission order.
    pub(crate) file_token: Token,
}

impl Pipeline {
    pub(crate) fn new(queue: &Queue, batch_len: usize) -> Fallible<Self> {
        let pinned = |name| Buffer::pinned(queue, batch_len).map(|buffer| buffer.named(name));
        Ok(Self {
            queue: queue.clone(),
            inputs: [pinned("even input")?, pinned("odd input")?],
            outputs: [pinned("even output")?, pinned("odd output")?],
            file: Arc::new(tempfile::tempfile()?),
            file_token: Token::new(),
        })
    }

    /// Returns at once, with the events of the batch's three stages.
    pub(crate) fn submit(&self, batch: usize) -> [Event; 3] {
        let (input, output) = (&self.inputs[batch % 2], &self.outputs[batch % 2]);
        let first = (batch * input.len()) as u32;
        let file = self.file.clone();

        let filled = self.queue.submit(|h| {
            h.name(format!("fill {batch}"));
            h.host_task(h.discard_write(input), move |input| {
                input.iter_mut().zip(first..).for_each(|(element, number)| *element = number);
            });
        });
        let computed = self.queue.submit(|h| {
            h.name(format!("compute {batch}"));
            h.parallel_for(input.len(), scramble(h.read(input), h.discard_write(output)));
        });
        let saved = self.queue.submit(|h| {
            h.name(format!("save {batch}"));
            h.write(&self.file_token);
            h.host_task(h.read(output), move |output| {
                // A panic fails the command, and the queue's wait returns its message.
                (&*file).write_all(cast_slice(output)).expect("writing the file");
            });
        });
        [filled, computed, saved]
    }

    /// Compares the file with the sequential result, and returns its size.
    pub(crate) fn check_file(&self, batches: usize) -> io::Result<u64> {
        let (mut file, mut found) = (&*self.file, vec![0_u32; batches * self.inputs[0].len()]);
        file.rewind()?;
        file.read_exact(cast_slice_mut(&mut found))?;
        match (0..).zip(found).find(|&(number, element)| element != mix(number, ROUNDS)) {
            Some((number, _)) => Err(io::Error::other(format!("element {number} is wrong"))),
            None => file.stream_position(),
        }
    }
}
