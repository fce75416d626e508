//! A buffer's host memory and description, shared by its handles and the engine.

use std::alloc::Layout;
use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::atomic::AtomicBool;

use bytemuck::Pod;
use memmap2::MmapMut;
use parking_lot::{Mutex, RwLock};

use crate::error::{ErrorKind, Result};
use crate::ir::{Block, DeviceId, Label, Space};
use crate::region::{DANGLING, Region, Shape, Span, three_axes};
use crate::trace::Outline;

/// Device memory from elsewhere, which holds a buffer's first content.
pub(crate) struct Imported {
    pub(crate) device: DeviceId,
    pub(crate) address: u64,
    /// Frees it.
    pub(crate) _owner: Box<dyn Send + Sync>,
}

/// Host memory from a device's pool.
#[derive(Clone, Copy)]
pub(super) struct Pinned {
    pub(super) device: DeviceId,
    pub(super) block: Block,
    /// The CPU's is ordinary memory.
    pub(super) is_page_locked: bool,
}

/// What a buffer is for, where that changes how it is treated.
pub(crate) enum Kind {
    Ordinary,
    /// Copies write it on the device. Its host memory is only for guards and host tasks.
    Device {
        _pages: Option<MmapMut>,
    },
    /// It has one byte to conflict over, and no memory.
    Token,
    /// The memory is the user's. Outside a task it is touched only under this lock.
    Borrowed {
        has_ended: RwLock<bool>,
        is_writable: bool,
    },
}

pub(crate) struct Storage {
    pub(crate) kind: Kind,
    pub(crate) address: u64,
    pub(crate) shape: Shape,
    element_bytes: usize,
    rank: usize,
    /// It holds only zeros. Not kept up once the buffer has joined a runtime.
    pub(crate) zeroed: AtomicBool,
    /// It has been seen as elements of another type, whose size and alignment are unknown here.
    pub(crate) is_reinterpreted: AtomicBool,
    pub(super) pinned: Option<Pinned>,
    pub(crate) imported: Option<Imported>,
    /// Set while the memory is a vector's that this storage must free.
    heap: Mutex<Option<Layout>>,
    name: Mutex<Option<String>>,
    created: &'static Location<'static>,
}

impl Storage {
    pub(crate) const fn check_element<T>() {
        assert!(size_of::<T>() > 0, "a buffer's elements must have a size");
        assert!(align_of::<T>() <= 256, "a buffer's elements may be aligned to 256 bytes at most");
    }

    #[track_caller]
    fn new<T: Pod>(address: u64, extent: &[usize], zeroed: bool) -> Self {
        const { Self::check_element::<T>() };
        let mut shape = three_axes(extent, 1);
        shape[2] *= size_of::<T>();
        Self {
            kind: Kind::Ordinary,
            // An empty vector's address would do only for its own type of element.
            address: if extent.contains(&0) { DANGLING } else { address },
            shape,
            element_bytes: size_of::<T>(),
            rank: extent.len(),
            zeroed: zeroed.into(),
            is_reinterpreted: false.into(),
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
        if vec.is_empty() {
            return Self::new::<T>(DANGLING, extent, zeroed);
        }
        let mut vec = ManuallyDrop::new(vec);
        let storage = Self::new::<T>(vec.as_mut_ptr() as u64, extent, zeroed);
        *storage.heap.lock() = Layout::array::<T>(vec.capacity()).ok();
        storage
    }

    /// The block must hold zeros.
    #[track_caller]
    pub(super) fn from_pinned<T: Pod>(pinned: Pinned, extent: &[usize]) -> Self {
        let mut storage = Self::new::<T>(pinned.block.address, extent, true);
        storage.pinned = Some(pinned);
        storage
    }

    /// Memory that the storage does not free, unless `kind` owns it.
    ///
    /// # Safety
    /// The address must hold an array of this extent for as long as `kind` says.
    #[track_caller]
    pub(crate) unsafe fn at<T: Pod>(address: u64, extent: &[usize], kind: Kind) -> Self {
        let mut storage = Self::new::<T>(address, extent, matches!(kind, Kind::Device { .. }));
        storage.kind = kind;
        storage
    }

    #[track_caller]
    pub(crate) fn token() -> Self {
        // SAFETY: nothing follows a token's address.
        unsafe { Self::at::<u8>(DANGLING, &[1], Kind::Token) }
    }

    /// The shape of what is in memory.
    pub(crate) fn data_shape(&self) -> Shape {
        if matches!(self.kind, Kind::Token) { [1, 1, 0] } else { self.shape }
    }

    /// Whether a GPU can copy its host memory without staging.
    pub(super) fn is_page_locked(&self) -> bool {
        self.pinned.is_some_and(|pinned| pinned.is_page_locked)
    }

    /// Where copies write it, if the user has chosen.
    #[inline]
    pub(crate) fn placement(&self) -> Option<Space> {
        match self.kind {
            Kind::Device { .. } => Some(Space::Device),
            _ => self.pinned.map(|_| Space::Host),
        }
    }

    /// Fails if the memory was borrowed and has gone back to its owner.
    pub(crate) fn check_loan(&self) -> Result<()> {
        match &self.kind {
            Kind::Borrowed { has_ended, .. } if *has_ended.read() => {
                Err(ErrorKind::ScopeEnded { buffer: self.to_string() }.into())
            }
            _ => Ok(()),
        }
    }

    /// Gives back the vector that the storage was made from, if it was and a `Vec<T>` can own it.
    ///
    /// # Safety
    /// `T`'s size must divide that of the data, and nothing may touch the memory through the storage
    /// again.
    pub(crate) unsafe fn take_vec<T: Pod>(&self) -> Option<Vec<T>> {
        let layout = self.heap.lock().take_if(|layout| {
            layout.align() == align_of::<T>() && layout.size().is_multiple_of(size_of::<T>())
        })?;
        let (len, capacity) = (self.bytes() / size_of::<T>(), layout.size() / size_of::<T>());
        // SAFETY: these parts have the layout of those that `from_vec` took, and `heap` no longer owns them.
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

    pub(crate) fn outline(&self) -> Outline {
        let Self { shape, element_bytes, rank, created, .. } = *self;
        Outline { shape, element_bytes, rank, name: self.name.lock().clone(), created }
    }

    pub(crate) fn name(&self) -> String {
        self.outline().name()
    }

    pub(crate) fn describe_guard(&self, guard: &Label) -> String {
        format!("the guard {guard} on {self}")
    }

    pub(crate) fn describe(&self, region: &Region) -> String {
        self.outline().describe(region)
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
