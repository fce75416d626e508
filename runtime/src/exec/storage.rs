//! A buffer's host memory and description, shared by its handles and the engine.

use std::alloc::Layout;
use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::atomic::AtomicBool;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::pool::Block;
use crate::ir::Label;
use crate::region::{Region, Shape, Span, three_axes};

/// Device memory from elsewhere, which holds a buffer's first content.
pub(crate) struct Imported {
    pub(crate) address: u64,
    /// Frees it.
    pub(crate) _owner: Box<dyn Send + Sync>,
}

pub(crate) struct Storage {
    pub(crate) address: u64,
    pub(crate) shape: Shape,
    element_bytes: usize,
    rank: usize,
    /// It holds only zeros. Not kept up once the buffer has joined a runtime.
    pub(crate) zeroed: AtomicBool,
    /// Set if the memory is the runtime's pinned memory.
    pub(super) pinned: Option<Block>,
    pub(crate) imported: Option<Imported>,
    /// Set while the memory is a vector's that this storage must free.
    heap: Mutex<Option<Layout>>,
    name: Mutex<Option<String>>,
    created: &'static Location<'static>,
}

impl Storage {
    #[track_caller]
    fn new<T: Pod>(address: u64, extent: &[usize], zeroed: bool) -> Self {
        const {
            assert!(size_of::<T>() > 0, "a buffer's elements must have a size");
            assert!(
                align_of::<T>() <= 256,
                "a buffer's elements may be aligned to 256 bytes at most"
            );
        }
        let mut shape = three_axes(extent, 1);
        shape[2] *= size_of::<T>();
        Self {
            address,
            shape,
            element_bytes: size_of::<T>(),
            rank: extent.len(),
            zeroed: zeroed.into(),
            pinned: None,
            imported: None,
            heap: Mutex::new(None),
            name: Mutex::new(None),
            created: Location::caller(),
        }
    }

    /// The vector's length must be the product of `extent`.
    #[track_caller]
    pub(crate) fn from_vec<T: Pod>(vec: Vec<T>, extent: &[usize], zeroed: bool) -> Self {
        let mut vec = ManuallyDrop::new(vec);
        let storage = Self::new::<T>(vec.as_mut_ptr() as u64, extent, zeroed);
        *storage.heap.lock() =
            Layout::array::<T>(vec.capacity()).ok().filter(|layout| layout.size() > 0);
        storage
    }

    /// The block must hold zeros.
    #[track_caller]
    pub(super) fn from_pinned<T: Pod>(block: Block, extent: &[usize]) -> Self {
        let mut storage = Self::new::<T>(block.address, extent, true);
        storage.pinned = Some(block);
        storage
    }

    /// Gives back the vector that the storage was made from, if it was.
    ///
    /// # Safety
    /// `T` must be the element type, and nothing may touch the memory through the storage again.
    pub(crate) unsafe fn take_vec<T>(&self) -> Option<Vec<T>> {
        let layout = self.heap.lock().take()?;
        let (len, capacity) = (self.bytes() / size_of::<T>(), layout.size() / size_of::<T>());
        // SAFETY: these are the parts that `from_vec` took, and `heap` no longer owns them.
        Some(unsafe { Vec::from_raw_parts(self.address as *mut T, len, capacity) })
    }

    pub(crate) fn bytes(&self) -> usize {
        Region::whole(self.shape).bytes()
    }

    pub(crate) fn span(&self, part: Option<&Region>) -> Span {
        Span::new(self.address, self.shape, &Region::of(part, self.shape))
    }

    pub(crate) fn set_name(&self, name: String) {
        *self.name.lock() = Some(name);
    }

    pub(crate) fn name(&self) -> String {
        let unnamed = || format!("{}:{}", self.created.file(), self.created.line());
        self.name.lock().clone().unwrap_or_else(unnamed)
    }

    pub(crate) fn describe_guard(&self, guard: &Label) -> String {
        format!("the guard {guard} on {self}")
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

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.name.lock().is_some();
        match named {
            true => write!(f, "buffer `{}`", self.name()),
            false => write!(f, "the buffer made at {}", self.name()),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(layout) = *self.heap.get_mut() {
            // SAFETY: a vector's memory comes from the global allocator with this layout.
            unsafe { std::alloc::dealloc(self.address as *mut u8, layout) };
        }
    }
}
