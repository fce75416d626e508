//! A buffer in the user's terms.

use std::panic::Location;

use crate::region::{Region, Shape};

/// What it takes to speak of a buffer, even once it is gone.
#[derive(Clone)]
pub(crate) struct Outline {
    pub(crate) shape: Shape,
    pub(crate) element_bytes: usize,
    pub(crate) rank: usize,
    pub(crate) name: Option<String>,
    pub(crate) created: &'static Location<'static>,
}

impl Outline {
    pub(crate) fn name(&self) -> String {
        let unnamed = || format!("{}:{}", self.created.file(), self.created.line());
        self.name.clone().unwrap_or_else(unnamed)
    }

    /// A region in the user's terms, such as `[0..4, 2..3]`.
    pub(crate) fn describe(&self, region: &Region) -> String {
        let axes = (3 - self.rank..3).map(|axis| {
            let unit = if axis == 2 { self.element_bytes } else { 1 };
            format!("{}..{}", region.start[axis] / unit, region.end[axis].div_ceil(unit))
        });
        format!("[{}]", axes.collect::<Vec<_>>().join(", "))
    }
}
