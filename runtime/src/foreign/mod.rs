//! What the stages share of foreign kernels and native commands.
//!
//! Both travel as launches of rank 1, whose extent serves only to tell sizes apart for timing.
//!
//! | After the extent | Words |
//! |---|---|
//! | a foreign kernel | its [`Dimensions`], then each argument padded to whole words |
//! | a launch with [`Closures`] | at the end, the [`Place`] of each accessor of its command |

mod signature;

use bytemuck::{Pod, Zeroable};
pub(crate) use signature::{Class, Parameter};

use crate::backend::cuda::NativeStream;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::abi::EXTENT;
use crate::lower::Origin;
use crate::unwind;

/// What the closures of a native command return. An error fails the command with its message.
pub type NativeResult<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DIMENSIONS: usize = EXTENT + 1;
/// Where a foreign kernel's arguments begin in its record.
pub(crate) const ARGUMENTS: usize = DIMENSIONS + size_of::<Dimensions>() / size_of::<u64>();

/// The geometry of a foreign kernel's launch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Dimensions {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u64,
}

impl Dimensions {
    pub(crate) fn of(record: &[u64]) -> Self {
        *bytemuck::from_bytes(bytemuck::cast_slice(&record[DIMENSIONS..ARGUMENTS]))
    }
}

/// A foreign kernel, ready to be loaded.
pub(crate) struct Binary {
    /// For errors.
    pub(crate) name: String,
    /// A cubin, or PTX that ends in a zero byte. Empty if there is no compiler.
    pub(crate) image: Vec<u8>,
    pub(crate) symbol: String,
    /// Known from source alone.
    pub(crate) parameters: Option<Vec<Parameter>>,
}

/// Code to load that was not written in the kernel language.
pub(crate) enum Foreign {
    Kernel(Binary),
    /// A kind of native command, with the cubin of `status.cu` if it has a status.
    Native {
        status: Option<Vec<u8>>,
    },
}

impl Foreign {
    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Kernel(_) => Origin::Foreign,
            Self::Native { .. } => Origin::Native,
        }
    }
}

/// What loading has revealed.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) parameters: Option<Vec<Parameter>>,
    pub(crate) max_block_threads: usize,
    pub(crate) max_shared_bytes: usize,
    /// Whether it can fail after it has been enqueued.
    pub(crate) can_fault: bool,
}

impl Interface {
    /// As far as it is known without a driver.
    pub(crate) fn declared(foreign: &Foreign) -> Self {
        let (parameters, can_fault) = match foreign {
            Foreign::Kernel(binary) => (binary.parameters.clone(), false),
            Foreign::Native { status } => (None, status.is_some()),
        };
        Self { parameters, can_fault, ..Self::default() }
    }

    /// What holds on both of two devices.
    pub(crate) fn and(self, other: &Self) -> Self {
        Self {
            max_block_threads: self.max_block_threads.min(other.max_block_threads),
            max_shared_bytes: self.max_shared_bytes.min(other.max_shared_bytes),
            ..self
        }
    }
}

impl Default for Interface {
    fn default() -> Self {
        Self {
            parameters: None,
            max_block_threads: 1024,
            max_shared_bytes: usize::MAX,
            can_fault: false,
        }
    }
}

/// Where the elements of an accessor are.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub(crate) address: u64,
    /// The bytes between planes and between rows, or zeros if they are as in the buffer.
    pub(crate) pitches: [u64; 2],
}

type Enqueue = dyn Fn(&NativeStream, &[Place]) -> NativeResult + Send + Sync;
type OnCpu = dyn Fn(&[Place]) -> NativeResult + Send + Sync;

/// The user's code that goes with a launch. It is kept until the launch has finished.
#[derive(Default)]
pub(crate) struct Closures {
    /// How many places the record ends with. Both forms get those.
    pub(crate) accessors: usize,
    /// `None` for a foreign kernel.
    pub(crate) enqueue: Option<Box<Enqueue>>,
    pub(crate) on_cpu: Option<Box<OnCpu>>,
    pub(crate) explain_status: Option<Box<dyn Fn(i32) -> String + Send + Sync>>,
    pub(crate) is_capturable: bool,
}

impl Closures {
    fn places<'a>(&self, record: &'a [u64]) -> &'a [Place] {
        let words = self.accessors * size_of::<Place>() / size_of::<u64>();
        bytemuck::cast_slice(&record[record.len() - words..])
    }

    pub(crate) fn enqueue(&self, stream: &NativeStream, record: &[u64]) -> Result<()> {
        let enqueue = self.enqueue.as_ref().expect("only native commands are enqueued");
        guarded(|| enqueue(stream, self.places(record)))
    }

    /// The record's addresses must be the host's.
    pub(crate) fn run_on_cpu(&self, record: &[u64]) -> Result<()> {
        let on_cpu = self.on_cpu.as_ref().ok_or(ErrorKind::NoCpuForm)?;
        guarded(|| on_cpu(self.places(record)))
    }

    pub(crate) fn explain(&self, status: i32) -> Option<Error> {
        let explain = self.explain_status.as_ref()?;
        guarded(|| Err(explain(status).into())).err()
    }
}

fn guarded(closure: impl FnOnce() -> NativeResult) -> Result<()> {
    let failure = |error: Box<dyn std::error::Error + Send + Sync>| match error.downcast::<Error>()
    {
        Ok(ours) => *ours,
        Err(other) => ErrorKind::Native { message: other.to_string() }.into(),
    };
    unwind::catch(|| closure().map_err(failure))
}
