//! Launches of foreign kernels, checked against their signatures and limits.

use std::fmt;

use smallvec::SmallVec;

use super::foreign_action::ForeignAction;
use super::foreign_arguments::Packer;
use super::handler::MAX_ARGUMENT_BYTES;
use super::host_data::Loan;
use super::{ForeignArguments, ForeignKernel, Handler};
use crate::LaunchConfig;
use crate::error::ErrorKind;
use crate::foreign::{ARGUMENTS, Dimensions, Interface, NativeResult, Parameter};
use crate::ir::KernelId;

/// The options of a launch from [`Handler::launch`]. It becomes the command's action when dropped.
pub struct ForeignLaunch<'a, 'h, L> {
    handler: &'a Handler<'h>,
    loan: L,
    /// `None` on the CPU.
    kernel: Option<KernelId>,
    /// `None` if there is nothing to run, or once it has been committed.
    action: Option<ForeignAction>,
}

impl<'h> Handler<'h> {
    /// Launches a foreign kernel. The command is refused if the arguments do not fit the kernel's
    /// signature, or the geometry its limits. An empty grid runs nothing.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// use anabranch::{ForeignKernel, LaunchConfig};
    ///
    /// let source = "__global__ void scale(float factor, float* x, unsigned n) {
    ///     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    ///     if (i < n) x[i] *= factor;
    /// }";
    /// let (queue, x) = (Queue::new()?, Buffer::from(vec![1.0f32, 2.0]));
    /// let scale = ForeignKernel::from_source(&queue, source, "scale")?;
    /// queue.submit(|h| {
    ///     // SAFETY: each thread touches its own element of `x`, which has two.
    ///     unsafe { h.launch(&scale, LaunchConfig::for_num_elems(2), (3.0f32, h.write(&x), 2u32)) }
    ///         .on_cpu(|(factor, x, _)| Ok(x.iter_mut().for_each(|x| *x *= factor)));
    /// });
    /// assert_eq!(x.into_vec()?, [3.0, 6.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// The kernel must be free of data races, finish by itself, and touch the runtime's memory only
    /// as the command's accessors allow: within their ranges, and without writing through one that
    /// reads.
    pub unsafe fn launch<A: ForeignArguments<'h>>(
        &self,
        kernel: &ForeignKernel,
        config: LaunchConfig,
        arguments: A,
    ) -> ForeignLaunch<'_, 'h, A::Loan> {
        let (grid, block) = (config.grid_dim.into(), config.block_dim.into());
        let dimensions = Dimensions { grid, block, shared_bytes: config.shared_mem_bytes.into() };
        let threads = count(grid).saturating_mul(count(block));
        let mut packer =
            Packer { action: ForeignAction::new(threads as u64), arguments: SmallVec::new() };
        packer.push_words(&dimensions);
        let loan = arguments.pack(&mut packer);

        self.draft.borrow_mut().begin_action(kernel.name.to_string());
        let argument_bytes = size_of_val(&packer.action.record[ARGUMENTS..]);
        let checked = kernel.loaded_for(self.runtime).and_then(|loaded| {
            let unknown = Interface::default();
            let interface = loaded.as_ref().map_or(&unknown, |loaded| &loaded.interface);
            check_signature(&kernel.name, interface, &packer.arguments)?;
            check_limits(interface, &dimensions, argument_bytes)?;
            Ok(loaded.map(|loaded| loaded.id))
        });
        let checked = checked.map_err(|reason| self.refuse(reason)).ok();
        let action = (checked.is_some() && threads > 0).then_some(packer.action);
        ForeignLaunch { handler: self, loan, kernel: checked.flatten(), action }
    }
}

fn count(lengths: [u32; 3]) -> usize {
    lengths.iter().fold(1, |count: usize, &length| count.saturating_mul(length as usize))
}

fn check_signature(
    kernel: &str,
    interface: &Interface,
    arguments: &[Parameter],
) -> Result<(), ErrorKind> {
    let Some(parameters) = &interface.parameters else { return Ok(()) };
    if parameters.len() != arguments.len() {
        let (expected, actual) = (parameters.len(), arguments.len());
        return Err(ErrorKind::ArgumentCount { kernel: kernel.into(), expected, actual });
    }
    let mut pairs = (1..).zip(parameters.iter().zip(arguments));
    pairs.find(|(_, (parameter, argument))| !parameter.accepts(**argument)).map_or(
        Ok(()),
        |(position, (parameter, argument))| {
            let (expected, actual) = (parameter.to_string(), argument.to_string());
            Err(ErrorKind::ArgumentType { kernel: kernel.into(), position, expected, actual })
        },
    )
}

fn check_limits(
    interface: &Interface,
    dimensions: &Dimensions,
    argument_bytes: usize,
) -> Result<(), ErrorKind> {
    let Dimensions { grid, block, shared_bytes } = *dimensions;
    let limits = [
        ("threads in a block", interface.max_block_threads, count(block)),
        ("threads along a block's z", 64, block[2] as usize),
        ("blocks along x", i32::MAX as usize, grid[0] as usize),
        ("blocks along y or z", 65_535, grid[1].max(grid[2]) as usize),
        ("bytes of shared memory", interface.max_shared_bytes, shared_bytes as usize),
        ("bytes of arguments", MAX_ARGUMENT_BYTES, argument_bytes),
    ];
    let exceeded = limits.into_iter().find(|(_, limit, actual)| actual > limit);
    exceeded.map_or(Ok(()), |(what, limit, actual)| Err(ErrorKind::Limit { what, limit, actual }))
}

impl<L: Loan> ForeignLaunch<'_, '_, L> {
    /// What runs in its place on the CPU and on the simulator, where it is refused without this. It
    /// runs once for the whole grid, gets the accessors as a [host task](Handler::host_task) would,
    /// and must not call the runtime.
    pub fn on_cpu(
        mut self,
        form: impl for<'a> Fn(L::Lent<'a>) -> NativeResult + Send + Sync + 'static,
    ) -> Self {
        if let Some(action) = &mut self.action {
            action.set_cpu_form(self.loan, form);
        }
        self
    }
}

impl<L> Drop for ForeignLaunch<'_, '_, L> {
    fn drop(&mut self) {
        if let Some(action) = self.action.take() {
            action.commit(self.handler, |_| Ok(self.kernel.expect("a device has loaded it")));
        }
    }
}

impl<L> fmt::Debug for ForeignLaunch<'_, '_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignLaunch").finish_non_exhaustive()
    }
}
