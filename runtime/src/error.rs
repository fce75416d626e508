//! The one error type.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ir::Label;
use crate::kernel::abi::Fault;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. [`Error`] adds the task that it happened in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum ErrorKind {
    #[error("length mismatch: {what} has extent {actual:?}, but {expected:?} is needed")]
    LengthMismatch { what: String, expected: Vec<usize>, actual: Vec<usize> },
    #[error("two accessors of {buffer} overlap in {range}, and one of them writes")]
    Overlap { buffer: String, range: String },
    #[error("{message}")]
    InvalidArgument { message: String },
    #[error("a command takes one action, and this one has a second; submit it separately")]
    SecondAction,
    #[error("{what} belongs to another runtime")]
    Foreign { what: String },
    #[error("range {start}..{end} is not a part of {buffer}, whose axis {axis} has length {len}")]
    OutOfRange { buffer: String, axis: usize, start: usize, end: usize, len: usize },
    #[error("extent {extent:?} is too large for the address space")]
    SizeOverflow { extent: Vec<usize> },
    #[error("{actual} {what} are over the limit of {limit}")]
    Limit { what: &'static str, limit: usize, actual: usize },
    #[error(transparent)]
    Fault(Fault),
    #[error("panicked: {message}")]
    Panicked { message: String },
    #[error("waiting would never end: it needs {held}")]
    Deadlock { held: String },
    #[error(
        "out of {memory} memory: {requested} bytes were asked for{}",
        if *.available > 0 || *.memory == "device" { format!(" and {available} are available") } else { String::new() }
    )]
    OutOfMemory { memory: &'static str, requested: usize, available: usize },
    #[error("no usable CUDA driver: {reason}; install the NVIDIA driver, or use the CPU device")]
    NoDriver { reason: String },
    #[error(
        "there is no device cuda:{ordinal} among the {visible} visible; check CUDA_VISIBLE_DEVICES"
    )]
    NoDevice { ordinal: usize, visible: usize },
    #[error(
        "NVRTC (libnvrtc) was not found; install the CUDA toolkit or its cuda-nvrtc package, \
         and set CUDA_HOME if it is in an unusual place"
    )]
    NoCompiler,
    #[error("the driver supports CUDA {driver} but {needed} is needed; update the NVIDIA driver")]
    DriverTooOld { driver: String, needed: String },
    #[error("kernel `{kernel}` did not compile:\n{log}")]
    Compile { kernel: String, log: String },
    #[error("kernel `{kernel}` takes {expected} arguments, but was given {actual}")]
    ArgumentCount { kernel: String, expected: usize, actual: usize },
    #[error("argument {position} of kernel `{kernel}` must be {expected}, but is {actual}")]
    ArgumentType { kernel: String, position: usize, expected: String, actual: String },
    #[error("{message}")]
    Native { message: String },
    #[error("it runs only on a GPU; give it a form for this device with `on_cpu`")]
    NoCpuForm,
    #[error("{call} failed: {message}")]
    Device { call: &'static str, message: String },
    #[error("the device context is lost, and only a new process can use it again: {cause}")]
    DeviceLost { cause: String },
    #[error("{name} is {value:?}, but must be {expected}")]
    InvalidSetting { name: &'static str, value: String, expected: &'static str },
    #[error("cannot {action}: {message}")]
    Io { action: String, message: String },
    #[error("{what} cannot be part of a recorded graph")]
    NotRecordable { what: &'static str },
    #[error("{buffer} borrows a shared slice, so it cannot be written")]
    ReadOnly { buffer: String },
    #[error("{buffer} borrowed a slice for a scope that has ended")]
    ScopeEnded { buffer: String },
    #[error("the event has no times; only those of a queue built with `enable_profiling` do")]
    NotProfiled,
    #[error("no device suits the selector, among: {devices}")]
    NoSuitableDevice { devices: String },
    #[error("rank {rank} did not do its part: {cause}")]
    RankFailed { rank: usize, cause: String },
    #[error("rank {rank} has {ours}, but rank {peer} has {theirs}")]
    MessageMismatch { rank: usize, ours: String, peer: usize, theirs: String },
    #[error("MPI has been finalised, or the process is exiting")]
    MpiFinalised,
    #[error("the runtime has shut down")]
    ShutDown,
}

/// A failure, with the task that caused it if there is one. Clones share their content.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    task: Option<Label>,
    others: Vec<Error>,
    unlisted: u64,
    seen: AtomicBool,
}

impl Error {
    fn new(kind: ErrorKind, task: Option<Label>, others: Vec<Error>, unlisted: u64) -> Self {
        Self(Arc::new(Details { kind, task, others, unlisted, seen: AtomicBool::new(false) }))
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The name of the task that failed first. Its dependants report that task, not themselves.
    pub fn task_name(&self) -> Option<&str> {
        self.0.task.as_ref().map(|label| &*label.name)
    }

    /// Where that task was submitted.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.task.as_ref().map(|label| label.location)
    }

    /// Further, independent failures that the same wait collected.
    pub fn others(&self) -> &[Error] {
        &self.0.others
    }

    pub(crate) fn in_task(&self, label: &Label) -> Self {
        Self::new(self.0.kind.clone(), Some(label.clone()), Vec::new(), 0)
    }

    /// Joins failures into one that leads with the first; `unlisted` more are only counted.
    pub(crate) fn collect(mut errors: Vec<Error>, unlisted: u64) -> Option<Self> {
        if errors.len() <= 1 && unlisted == 0 {
            return errors.pop();
        }
        errors.iter().for_each(Self::mark_seen);
        let mut others = errors.split_off(1);
        let first = &errors[0].0;
        others.splice(..0, first.others.iter().cloned());
        Some(Self::new(first.kind.clone(), first.task.clone(), others, first.unlisted + unlisted))
    }

    pub(crate) fn out_of_host_memory(requested: usize) -> Self {
        ErrorKind::OutOfMemory { memory: "host", requested, available: 0 }.into()
    }

    pub(crate) fn io(action: impl Into<String>, error: &std::io::Error) -> Self {
        ErrorKind::Io { action: action.into(), message: error.to_string() }.into()
    }

    pub(crate) fn mark_seen(&self) {
        self.0.seen.store(true, Ordering::Relaxed);
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.0.seen.load(Ordering::Relaxed)
    }

    /// Whether both stem from the same occurrence.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, None, Vec::new(), 0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(label) = &self.0.task {
            write!(f, "task {label}: ")?;
        }
        write!(f, "{}", self.0.kind)?;
        for other in &self.0.others {
            write!(f, "\nalso, {other}")?;
        }
        match self.0.unlisted {
            0 => Ok(()),
            more => write!(f, "\nand {more} more failures"),
        }
    }
}

// `main` and `unwrap` print this form, so it is the readable one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
