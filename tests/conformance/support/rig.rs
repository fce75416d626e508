//! A runtime under test, with the commands that many tests submit.

use anabranch::prelude::*;
use anabranch::{QueueBuilder, RuntimeBuilder, Simulator};

use super::kernels::{accumulate, add_element, affine, spin};
use super::{Backend, Steps, Target, has_nvrtc};

pub(crate) struct Rig {
    pub(crate) target: Target,
    pub(crate) queue: Queue,
    /// It has no effect on the other back ends.
    pub(crate) simulator: Simulator,
}

impl Rig {
    pub(crate) fn new(target: Target) -> Self {
        Self::with(target, Runtime::builder())
    }

    pub(crate) fn traced(target: Target) -> Self {
        Self::with(target, Runtime::builder().trace(true))
    }

    pub(crate) fn with(target: Target, builder: RuntimeBuilder) -> Self {
        let simulator = Simulator::new(1);
        let device = match target.backend {
            Backend::Cpu => Device::cpu(),
            Backend::Simulator => {
                Device::simulated(&simulator.clone().compile_kernels(has_nvrtc()))
            }
            Backend::Cuda(ordinal) => Device::cuda(ordinal),
        };
        let runtime = builder.device(device).schedule(target.schedule).build().unwrap();
        Self { target, queue: runtime.queue(), simulator }
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.queue.runtime()
    }

    /// Describes another queue on its runtime.
    pub(crate) fn queue_builder(&self) -> QueueBuilder {
        Queue::builder().runtime(self.runtime())
    }

    pub(crate) fn counters(&self) -> Counters {
        self.runtime().counters()
    }

    pub(crate) fn steps(&self) -> Steps {
        Steps(self.runtime().task_graph().expect("the rig is traced"))
    }

    /// A buffer that is ready only after a slow kernel. A command that reads it starts late, so a
    /// missing wait for that command shows. The simulator sees a missing wait without a delay.
    pub(crate) fn delay(&self) -> Buffer<u32> {
        self.spin(if self.target.backend == Backend::Simulator { 1 } else { 200_000 }).0
    }

    pub(crate) fn spin(&self, rounds: u32) -> (Buffer<u32>, Event) {
        let state = Buffer::zeroed(1).named("delay");
        let event = self.queue.submit(|h| h.parallel_for(1, spin(rounds, h.write(&state))));
        (state, event)
    }

    #[track_caller]
    pub(crate) fn add(&self, amount: i32, x: &Buffer<i32>) -> Event {
        self.queue.submit(|h| h.parallel_for(x.len(), affine(1, amount, h.read_write(x))))
    }

    /// Adds `factor` times `x` to `sum`.
    #[track_caller]
    pub(crate) fn accumulate(&self, factor: i32, x: &Buffer<i32>, sum: &Buffer<i32>) -> Event {
        self.queue
            .submit(|h| h.parallel_for(x.len(), accumulate(factor, h.read(x), h.read_write(sum))))
    }

    /// Adds one element of `table` to all of `sum`.
    #[track_caller]
    pub(crate) fn add_element(
        &self,
        table: &Buffer<i32>,
        index: usize,
        sum: &Buffer<i32>,
    ) -> Event {
        self.queue.submit(|h| {
            h.parallel_for(sum.len(), add_element(index, h.read(table), h.read_write(sum)))
        })
    }

    /// Submits a host task that writes `x` and panics with its own name.
    #[track_caller]
    pub(crate) fn panic_in(&self, name: &'static str, x: &Buffer<i32>) -> Event {
        self.queue.submit(|h| {
            h.name(name);
            h.host_task(h.write(x), move |_| panic!("{name} gives up"));
        })
    }

    #[track_caller]
    pub(crate) fn fill(&self, x: &Buffer<i32>, value: i32) -> Event {
        self.queue.submit(|h| h.fill(h.write(x), value))
    }

    #[track_caller]
    pub(crate) fn copy(&self, from: &Buffer<i32>, to: &Buffer<i32>) -> Event {
        self.queue.submit(|h| h.copy(h.read(from), h.write(to)))
    }

    /// Checks that the runtime is still of use.
    #[track_caller]
    pub(crate) fn assert_works(&self) {
        let x = Buffer::from(vec![1, 2, 3]);
        self.add(1, &x);
        self.queue.wait().unwrap();
        assert_eq!(x.into_vec().unwrap(), [2, 3, 4]);
    }

    /// Submits a command that starts late.
    #[track_caller]
    pub(crate) fn slowly(&self, describe: impl for<'h> FnOnce(&Handler<'h>)) -> Event {
        let delay = self.delay();
        self.queue.submit(|h| {
            h.read(&delay);
            describe(h);
        })
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.simulator.violations(), [""; 0]);
        }
    }
}

/// A queue on a new runtime on the CPU, whichever back ends are under test.
pub(crate) fn cpu_queue() -> Queue {
    Runtime::builder().device(Device::cpu()).build().unwrap().queue()
}
