//! A kernel together with its arguments, packed as [`abi`](super::abi) lays down.

use std::marker::PhantomData;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::abi::{EXTENT, KernelDef, Record};
use crate::api::{Accessed, ReadAccessor, WriteAccessor};
use crate::ir::Strides;
use crate::region::{Shape, Span};

/// Says which record word takes the address of which accessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    pub(crate) word: u16,
    pub(crate) access: u16,
    /// Each work-item touches only the element at its own position.
    pub(crate) own: bool,
    pub(crate) strides: Strides,
}

impl Binding {
    /// Tells the launch that its accessor, of a buffer of `shape`, has the pitches of `span`.
    pub(crate) fn set_strides(&self, record: &mut [u64], shape: Shape, span: &Span) {
        let pitches = [span.plane_pitch as u64, span.row_pitch as u64];
        let after = &mut record[usize::from(self.word) + 1..];
        match self.strides {
            Strides::Place => after[..2].copy_from_slice(&pitches),
            Strides::OfRank(rank @ 2..) => {
                let rank = usize::from(rank);
                let strides = &mut after[if self.own { 0 } else { rank }..][..rank - 1];
                let element_bytes = shape[2] as u64 / strides[rank - 2];
                strides.copy_from_slice(&pitches.map(|pitch| pitch / element_bytes)[3 - rank..]);
            }
            Strides::Assumed | Strides::OfRank(_) => {}
        }
    }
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
    /// The binding and the length of each reduction's result.
    pub(crate) results: SmallVec<[(usize, usize); 2]>,
    /// The size of a work-group, or zero.
    pub(crate) group_items: usize,
    words_pushed: usize,
    accessors_pushed: usize,
    brand: PhantomData<*mut &'h ()>,
}

impl<'h, const N: usize> KernelCall<'h, N> {
    /// Sizing the vectors first lets the compiler turn the pushes into plain stores.
    ///
    /// # Safety
    /// `def` must have rank `N`, and the caller must push exactly the arguments that it expects.
    #[inline(always)]
    pub unsafe fn new(def: &'static KernelDef, argument_words: usize, accessors: usize) -> Self {
        Self {
            def,
            record: filled(0, EXTENT + N + argument_words),
            bindings: filled(
                Binding { word: 0, access: 0, own: false, strides: Strides::Assumed },
                accessors,
            ),
            own_extents: [None; 2],
            results: SmallVec::new(),
            group_items: 0,
            words_pushed: EXTENT + N,
            accessors_pushed: 0,
            brand: PhantomData,
        }
    }

    #[inline(always)]
    fn push_word(&mut self, word: u64) {
        self.record[self.words_pushed] = word;
        self.words_pushed += 1;
    }

    #[inline(always)]
    pub(super) fn push_value<T: Pod>(&mut self, value: T) {
        for bytes in bytemuck::bytes_of(&value).chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            self.push_word(u64::from_ne_bytes(word));
        }
    }

    #[inline(always)]
    pub(super) fn push_own<T>(&mut self, accessor: ReadAccessor<'h, T, N>) {
        self.push_own_accessor(accessor.accessed);
    }

    #[inline(always)]
    pub(super) fn push_own_mut<T>(&mut self, accessor: WriteAccessor<'h, T, N>) {
        self.push_own_accessor(accessor.accessed);
    }

    #[inline(always)]
    pub(super) fn push_view<T, const M: usize>(&mut self, accessor: ReadAccessor<'h, T, M>) {
        self.push_accessor(accessor.accessed, false);
    }

    #[inline(always)]
    pub(super) fn push_view_mut<T, const M: usize>(&mut self, accessor: WriteAccessor<'h, T, M>) {
        self.push_accessor(accessor.accessed, false);
    }

    #[inline(always)]
    pub(super) fn push_result<T>(&mut self, accessor: WriteAccessor<'h, T>) {
        self.results.push((self.accessors_pushed, accessor.accessed.extent[0]));
        self.push_address(accessor.accessed.index, false, 1);
    }

    /// Keeps the launch from being cut into chunks, by binding an own element as a whole range too.
    #[inline(always)]
    pub(super) fn keep_whole(&mut self) {
        if let Some(&binding) = self.bindings.iter().find(|binding| binding.own) {
            self.bindings.push(Binding { own: false, strides: Strides::OfRank(1), ..binding });
        }
    }

    #[inline(always)]
    fn push_own_accessor(&mut self, accessed: Accessed<N>) {
        let entry = Some((self.accessors_pushed, accessed.extent));
        match self.own_extents {
            [None, _] => self.own_extents[0] = entry,
            [Some((_, first)), None] if first != accessed.extent => self.own_extents[1] = entry,
            _ => {}
        }
        self.push_accessor(accessed, true);
    }

    #[inline(always)]
    fn push_address(&mut self, access: u16, own: bool, rank: u8) {
        // A record too long for this cast is refused before any binding is used.
        let word = self.words_pushed as u16;
        self.bindings[self.accessors_pushed] =
            Binding { word, access, own, strides: Strides::OfRank(rank) };
        self.accessors_pushed += 1;
        self.push_word(0);
    }

    #[inline(always)]
    fn push_accessor<const M: usize>(&mut self, accessed: Accessed<M>, own: bool) {
        self.push_address(accessed.index, own, M as u8);
        let extent: &[usize] = if own { &[] } else { &accessed.extent };
        for &length in extent.iter().chain(&accessed.strides[..M - 1]) {
            self.push_word(length as u64);
        }
    }
}

#[inline(always)]
fn filled<T: Copy, const INLINE: usize>(value: T, len: usize) -> SmallVec<[T; INLINE]> {
    if len <= INLINE {
        SmallVec::from_buf_and_len([value; INLINE], len)
    } else {
        vec![value; len].into()
    }
}
