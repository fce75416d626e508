//! Cursors over a record's arguments: one reads them on the host, one emits IR that reads them.

use std::{array, ptr};

use bytemuck::Pod;

use super::abi::{EXTENT, ORIGIN, TAG};
use super::builder::{Builder, Value, constant};
use super::cuda::Stream;
use super::id::Id;
use super::ir::{Expression, Operand, Place, Statement, Step, VariableId};
use super::operations;
use super::tracer::{Traced, Tracer};
use super::types::{Type, Typed};

/// A read-only own element is loaded once up to this size, and piece by piece beyond it.
const REGISTER_BYTES: usize = 64;

const fn words_of<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "arguments and elements cannot have size zero") };
    size_of::<T>().div_ceil(size_of::<u64>())
}

/// The arguments of a record that have not been unpacked yet.
#[derive(Debug)]
pub struct HostRecord<'a> {
    extent: &'a [u64],
    words: &'a [u64],
    /// The zeroed mask, from the next accessor on.
    zeroed: u64,
}

impl<'a> HostRecord<'a> {
    #[inline(always)]
    pub(super) fn new(record: &'a [u64], rank: usize) -> Self {
        let (extent, words) = record[EXTENT..].split_at(rank);
        Self { extent, words, zeroed: record[TAG] >> 32 }
    }

    #[inline(always)]
    pub(super) fn extent<const N: usize>(&self) -> [usize; N] {
        array::from_fn(|axis| self.extent[axis] as usize)
    }

    #[inline(always)]
    pub(super) fn value<T: Pod>(&mut self) -> T {
        let words;
        (words, self.words) = self.words.split_at(words_of::<T>());
        // SAFETY: the words cover a `T`, for which any bytes are valid.
        unsafe { words.as_ptr().cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    pub(super) fn next_is_zeroed(&self) -> bool {
        self.zeroed & 1 != 0
    }

    #[inline(always)]
    pub(super) fn address<T>(&mut self) -> *mut T {
        self.zeroed >>= 1;
        ptr::with_exposed_provenance_mut(self.value())
    }

    #[inline(always)]
    pub(super) fn strides<const N: usize>(&mut self) -> [usize; N] {
        array::from_fn(|axis| if axis + 1 < N { self.value() } else { 1 })
    }
}

/// The arguments of a record that have not been traced yet.
#[derive(Debug)]
pub struct TracedRecord<'a> {
    pub(super) tracer: &'a Tracer,
    pub(super) position: Vec<Operand>,
    /// Whether the position is in the launch's range, unless it always is.
    pub(super) guard: Option<Operand>,
    next_word: usize,
    next_accessor: usize,
    /// Each own element that is written, and the variable that stands for it meanwhile.
    stores: Vec<(Place, Place)>,
    streams: Vec<Stream>,
}

impl<'a> TracedRecord<'a> {
    pub(super) fn new(tracer: &'a Tracer, rank: usize) -> Self {
        let mut builder = tracer.builder.borrow_mut();
        let along = |axis| builder.evaluate(usize::describe(), Expression::Position(axis));
        let position = (0..rank).map(along).collect();
        let (next_word, stores) = (EXTENT + rank, Vec::new());
        Self {
            tracer,
            position,
            guard: None,
            next_word,
            next_accessor: 0,
            stores,
            streams: Vec::new(),
        }
    }

    pub(super) fn extent(&self) -> Vec<Operand> {
        let mut builder = self.tracer.builder.borrow_mut();
        let words = EXTENT..EXTENT + self.position.len();
        words.map(|word| builder.evaluate(usize::describe(), Expression::Layout(word))).collect()
    }

    /// The word of an address that the work-items do not use.
    pub(super) fn skip_address<T: Typed>(&mut self) -> usize {
        self.address::<T>(&mut self.tracer.builder.borrow_mut());
        self.next_word - 1
    }

    pub(super) fn id<const N: usize>(&self) -> Traced<Id<N>> {
        self.tracer.build(|builder| {
            let origin = builder.evaluate(usize::describe(), Expression::Layout(ORIGIN));
            let mut id = self.position.clone();
            id[0] = builder.apply::<usize>(operations::add::CUDA, vec![origin, id[0].clone()]);
            Value::Fixed(builder.evaluate(Id::<N>::describe(), Expression::Aggregate(id)))
        })
    }

    pub(super) fn value<T: Typed>(&mut self) -> Traced<T> {
        self.tracer
            .build(|builder| Value::Fixed(self.take(builder, T::describe(), words_of::<T>())))
    }

    pub(super) fn own<T: Typed>(&mut self) -> Traced<&'static T> {
        self.add_stream::<T>(self.next_word, None);
        self.tracer.build(|builder| {
            let mut element = self.own_element::<T>(builder, true);
            if size_of::<T>() <= REGISTER_BYTES || self.guard.is_some() {
                element = self.own_variable::<T>(builder, Some(Expression::Read(element)));
            }
            Value::Fixed(Operand::Address(element.into()))
        })
    }

    /// The kernel works on a variable, which [`finish`](Self::finish) stores.
    pub(super) fn own_mut<T: Typed>(&mut self, is_read: bool) -> Traced<&'static T> {
        self.tracer.build(|builder| {
            let (bit, word) = (self.next_accessor, self.next_word);
            let element = self.own_element::<T>(builder, false);
            let initial = is_read.then(|| match bit {
                0..32 => Expression::ReadUnlessZeroed(element.clone(), bit),
                _ => Expression::Read(element.clone()),
            });
            let variable = self.own_variable::<T>(builder, initial);
            self.add_stream::<T>(word, Some((variable.root, bit)));
            self.stores.push((element, variable.clone()));
            Value::Fixed(Operand::Address(variable.into()))
        })
    }

    /// Groups arrange their own loads.
    fn add_stream<T>(&mut self, word: usize, written: Option<(VariableId, usize)>) {
        if self.guard.is_none() {
            self.streams.push(Stream { word, element_bytes: size_of::<T>(), written });
        }
    }

    /// A slice or a view `V` with elements `T`.
    pub(super) fn view<T: Typed, V: Typed>(&mut self, rank: usize) -> Traced<V> {
        self.tracer.build(|builder| {
            let start = self.address::<T>(builder);
            let extent = (0..rank).map(|_| self.take(builder, usize::describe(), 1)).collect();
            let mut strides = self.strides(builder, rank);
            strides.push(constant(1usize));
            let [extent, strides] = [extent, strides].map(|axes| {
                let ty = Type::Array(usize::describe().into(), rank);
                builder.evaluate(ty, Expression::Aggregate(axes))
            });
            let parts = Expression::Aggregate(vec![start, extent, strides]);
            Value::Fixed(builder.evaluate(V::describe(), parts))
        })
    }

    /// Stores the own elements, and returns the length of the record and what is worth prefetching.
    pub(super) fn finish(self) -> (usize, Vec<Stream>) {
        let mut builder = self.tracer.builder.borrow_mut();
        for (element, variable) in self.stores.iter().cloned() {
            let value = Value::Fixed(Builder::freeze(variable));
            self.if_in_range(&mut builder, |builder| builder.assign(element, value));
        }
        (self.next_word, self.streams)
    }

    /// A variable that stands for an own element. Beyond the range it starts as zeros.
    fn own_variable<T: Typed>(&self, builder: &mut Builder, initial: Option<Expression>) -> Place {
        let Some(initial) = initial else { return builder.variable("own", T::describe(), None) };
        if self.guard.is_none() {
            return builder.variable("own", T::describe(), Some(initial));
        }
        let variable = builder.variable("own", T::describe(), None);
        self.if_in_range(builder, |builder| {
            let value = builder.evaluate(T::describe(), initial);
            builder.assign(variable.clone(), Value::Fixed(value));
        });
        variable
    }

    fn if_in_range(&self, builder: &mut Builder, body: impl FnOnce(&mut Builder)) {
        let first = builder.program.body.len();
        body(builder);
        if let Some(guard) = &self.guard {
            let then = builder.program.body.split_off(first);
            builder.push(Statement::If(guard.clone(), then, Vec::new()));
        }
    }

    fn take(&mut self, builder: &mut Builder, ty: Type, words: usize) -> Operand {
        self.next_word += words;
        builder.evaluate(ty, Expression::Argument { word: self.next_word - words, words })
    }

    fn address<T: Typed>(&mut self, builder: &mut Builder) -> Operand {
        let _refuses_size_zero = words_of::<T>();
        self.next_accessor += 1;
        self.take(builder, <&T>::describe(), 1)
    }

    /// The strides of all axes but the last.
    fn strides(&mut self, builder: &mut Builder, rank: usize) -> Vec<Operand> {
        let words = self.next_word..self.next_word + rank - 1;
        self.next_word = words.end;
        words.map(|word| builder.evaluate(usize::describe(), Expression::Layout(word))).collect()
    }

    fn own_element<T: Typed>(&mut self, builder: &mut Builder, read_only: bool) -> Place {
        let start = self.address::<T>(builder);
        let strides = self.strides(builder, self.position.len());
        let offset = builder.offset(&self.position, &strides);
        builder.place(Value::Fixed(start)).then(Step::Buffer { offset, read_only }, T::describe())
    }
}
