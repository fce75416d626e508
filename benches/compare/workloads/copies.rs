//! Explicit copies: pinned memory to the device and back into other pinned memory, then a wait.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Copies {
    /// Elements of `f32`, as in the pipeline's input.
    pub(crate) length: usize,
    /// In a run.
    pub(crate) round_trips: usize,
}
