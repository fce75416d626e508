//! A kernel together with its arguments, packed as [`abi`](super::abi) lays down.

use std::marker::PhantomData;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::abi::{EXTENT, KernelDef, Record};
use crate::api::{Accessed, ReadAccessor, WriteAccessor};

/// Says which record word takes the address of which accessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    pub(crate) word: u16,
    pub(crate) access: u16,
    /// Each work-item touches only the element at its own position.
    pub(crate) own: bool,
}

/// What calling a `#[kernel]` function returns: pass it to `Handler::parallel_for`.
#[derive(Debug)]
#[must_use = "a kernel runs only when it is passed to `parallel_for`"]
pub struct KernelCall<'h, const N: usize> {
    pub(crate) def: &'static KernelDef,
    pub(crate) record: Record,
    pub(crate) bindings: SmallVec<[Binding; 4]>,
    /// The first own element's binding and extent, then the first whose extent differs from it.
    pub(crate) own_extents: [Option<(usize, [usize; N])>; 2],
    brand: PhantomData<*mut &'h ()>,
}

#[doc(hidden)]
impl<'h, const N: usize> KernelCall<'h, N> {
    /// # Safety
    /// `def` must have rank `N`, and the caller must push exactly the arguments that it expects.
    #[inline(always)]
    pub unsafe fn new(def: &'static KernelDef) -> Self {
        let record = Record::from_buf_and_len([0; 12], EXTENT + N);
        Self { def, record, bindings: SmallVec::new(), own_extents: [None; 2], brand: PhantomData }
    }

    #[inline(always)]
    pub fn push_value<T: Pod>(&mut self, value: T) {
        for bytes in bytemuck::bytes_of(&value).chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            self.record.push(u64::from_ne_bytes(word));
        }
    }

    #[inline(always)]
    pub fn push_own<T>(&mut self, accessor: ReadAccessor<'h, T, N>) {
        self.push_own_accessor(accessor.accessed);
    }

    #[inline(always)]
    pub fn push_own_mut<T>(&mut self, accessor: WriteAccessor<'h, T, N>) {
        self.push_own_accessor(accessor.accessed);
    }

    #[inline(always)]
    pub fn push_view<T, const M: usize>(&mut self, accessor: ReadAccessor<'h, T, M>) {
        self.push_accessor(accessor.accessed, false);
    }

    #[inline(always)]
    fn push_own_accessor(&mut self, accessed: Accessed<N>) {
        let entry = Some((self.bindings.len(), accessed.extent));
        match self.own_extents {
            [None, _] => self.own_extents[0] = entry,
            [Some((_, first)), None] if first != accessed.extent => self.own_extents[1] = entry,
            _ => {}
        }
        self.push_accessor(accessed, true);
    }

    #[inline(always)]
    fn push_accessor<const M: usize>(&mut self, accessed: Accessed<M>, own: bool) {
        // A record too long for this cast is refused before any binding is used.
        let word = self.record.len() as u16;
        self.bindings.push(Binding { word, access: accessed.index, own });
        self.record.push(0);
        let extent: &[usize] = if own { &[] } else { &accessed.extent };
        for &length in extent.iter().chain(&accessed.strides[..M - 1]) {
            self.record.push(length as u64);
        }
    }
}
