//! The typed face of the IR builder, which a kernel's trace form calls.
//!
//! The trace form runs once through every branch and loop body. Its `probe` closures are never
//! called; they only make rustc infer the types that the native form has.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem;

use super::builder::{Builder, Value, constant};
use super::index::{Indexable, Measured};
use super::ir::{Expression, Label, Operand, Place, Statement};
use super::number;
use super::operations::Template;
use super::types::{DeviceType, HasField, Type, Typed};

/// Records what one kernel does.
#[derive(Debug, Default)]
pub struct Tracer {
    pub(super) builder: RefCell<Builder>,
    values: RefCell<Vec<Value>>,
}

/// Stands for a `T` that the kernel will have when it runs.
#[derive(Debug)]
pub struct Traced<T>(ValueId, PhantomData<fn() -> T>);

/// A [`Traced`] of any type.
#[derive(Clone, Copy, Debug)]
pub struct ValueId(usize);

/// A scope that can be left with a `T`.
#[derive(Debug)]
pub struct Scope<T> {
    label: Label,
    result: Traced<T>,
}

impl<T> Copy for Traced<T> {}

impl<T> Clone for Traced<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Traced<T> {
    /// Forgets the type.
    pub fn id(self) -> ValueId {
        self.0
    }

    /// Lends its type to a probe.
    pub fn probe(self) -> T {
        unreachable!("probes are never called")
    }
}

/// What a name in a kernel can mean: a variable or a constant.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use a constant of type `{Self}`",
    note = "kernels use numbers, `bool`, arrays, tuples and structs with `#[derive(DeviceType)]`"
)]
pub trait Named<T> {
    /// What the name stands for.
    fn resolve(&self, tracer: &Tracer) -> Traced<T>;
}

#[diagnostic::do_not_recommend]
impl<T> Named<T> for Traced<T> {
    fn resolve(&self, _: &Tracer) -> Self {
        *self
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeviceType> Named<T> for T {
    fn resolve(&self, tracer: &Tracer) -> Traced<T> {
        tracer.constant(*self)
    }
}

impl Tracer {
    /// Runs a step of the builder and keeps its result.
    pub(super) fn build<T>(&self, step: impl FnOnce(&mut Builder) -> Value) -> Traced<T> {
        let value = step(&mut self.builder.borrow_mut());
        let mut values = self.values.borrow_mut();
        values.push(value);
        Traced(ValueId(values.len() - 1), PhantomData)
    }

    pub(super) fn value(&self, id: ValueId) -> Value {
        self.values.borrow()[id.0].clone()
    }

    pub(super) fn operand(&self, id: ValueId) -> Operand {
        self.builder.borrow_mut().stored(self.value(id))
    }

    pub(super) fn operands(&self, ids: &[ValueId]) -> Vec<Operand> {
        ids.iter().map(|id| self.operand(*id)).collect()
    }

    fn place(&self, id: ValueId) -> Place {
        self.builder.borrow_mut().place(self.value(id))
    }

    pub(super) fn evaluate<T: Typed>(&self, expression: Expression) -> Traced<T> {
        self.build(|builder| Value::Fixed(builder.evaluate(T::describe(), expression)))
    }

    pub(super) fn push(&self, statement: Statement) {
        self.builder.borrow_mut().push(statement);
    }

    /// The statements that `body` adds.
    pub(super) fn block<R>(&self, body: impl FnOnce() -> R) -> Vec<Statement> {
        let outer = mem::take(&mut self.builder.borrow_mut().program.body);
        body();
        mem::replace(&mut self.builder.borrow_mut().program.body, outer)
    }

    pub(super) fn freeze<T>(&self, variable: Traced<T>) -> Traced<T> {
        let place = self.place(variable.0);
        self.build(|_| Value::Fixed(Builder::freeze(place)))
    }

    /// A literal.
    pub fn constant<T: DeviceType>(&self, value: T) -> Traced<T> {
        self.build(|_| Value::Fixed(constant(value)))
    }

    /// A variable or a named constant.
    pub fn name<T>(&self, name: &impl Named<T>) -> Traced<T> {
        name.resolve(self)
    }

    /// `let name = value`.
    pub fn bind<T>(&self, name: &'static str, value: Traced<T>) -> Traced<T> {
        self.build(|builder| {
            let operand = builder.read(self.value(value.0));
            builder.name(&operand, name);
            Value::Fixed(operand)
        })
    }

    /// `let mut name = value`.
    pub fn variable<T>(&self, name: &'static str, value: Traced<T>) -> Traced<T> {
        self.build(|builder| Value::Place(builder.copy(name, self.value(value.0))))
    }

    /// `let name;`, or the value of an expression that control never passes.
    pub fn unassigned<T: Typed>(&self, name: &'static str) -> Traced<T> {
        self.build(|builder| Value::Place(builder.variable(name, T::describe(), None)))
    }

    /// What a place holds now.
    pub fn read<T>(&self, place: Traced<T>) -> Traced<T> {
        self.build(|builder| Value::Fixed(builder.read(self.value(place.0))))
    }

    /// `place = value`.
    pub fn assign<T>(&self, value: Traced<T>, place: Traced<T>) -> Traced<()> {
        let place = self.place(place.0);
        self.builder.borrow_mut().assign(place, self.value(value.0));
        self.constant(())
    }

    /// `&place` or `&mut place`.
    pub fn borrow<T>(&self, place: Traced<T>) -> Traced<&'static T> {
        let place = self.place(place.0);
        self.build(|_| Value::Fixed(Operand::Address(place.into())))
    }

    /// `*reference`.
    pub fn dereference<T>(&self, reference: Traced<&T>) -> Traced<T> {
        self.build(|builder| builder.dereference(self.value(reference.0)))
    }

    /// The scalar that an operand is or refers to.
    pub fn scalar<T, O: number::Operand<T>>(&self, operand: Traced<O>) -> Traced<T> {
        self.read(self.build(|builder| builder.dereference(self.value(operand.0))))
    }

    /// `base.name`.
    pub fn field<const KEY: u64, B: HasField<KEY, F>, F>(
        &self,
        base: Traced<B>,
        name: &str,
        _probe: fn(&B) -> &F,
    ) -> Traced<F> {
        self.build(|builder| Value::Place(builder.field(self.value(base.0), name)))
    }

    /// `base[index]`.
    pub fn index<B: Indexable>(&self, base: Traced<B>, at: Traced<B::Index>) -> Traced<B::Element> {
        let at = self.operand(at.0);
        self.build(|builder| Value::Place(builder.index(self.value(base.0), at)))
    }

    /// `base.len()` or `base.extent()`.
    pub fn extent<B: Measured<Size: Typed>>(&self, base: Traced<B>) -> Traced<B::Size> {
        self.build(|builder| Value::Fixed(builder.extent(self.value(base.0), B::Size::describe())))
    }

    /// An operator or a method.
    pub fn apply<R: Typed>(
        &self,
        template: Template,
        operands: &[ValueId],
        _probe: impl FnOnce() -> R,
    ) -> Traced<R> {
        self.evaluate(Expression::Apply(template, self.operands(operands)))
    }

    /// An operator or a method that faults on a zero divisor.
    pub fn divide<R: Typed>(
        &self,
        template: Template,
        operands: &[ValueId],
        probe: impl FnOnce() -> R,
    ) -> Traced<R> {
        let checked = self.operands(operands);
        self.builder.borrow_mut().check_division(&checked);
        self.apply(template, operands, probe)
    }

    /// An array, a tuple or a struct. A struct's fields may come in any order.
    pub fn aggregate<R: Typed>(
        &self,
        parts: &[(&str, ValueId)],
        _probe: impl FnOnce() -> R,
    ) -> Traced<R> {
        let mut parts = parts.to_vec();
        if let Type::Struct { fields, .. } = R::describe() {
            parts.sort_by_key(|(name, _)| fields.iter().position(|(field, _)| field == name));
        }
        self.evaluate(Expression::Aggregate(
            parts.iter().map(|part| self.operand(part.1)).collect(),
        ))
    }

    /// `[element; LEN]`.
    pub fn replicate<T: Typed, const LEN: usize>(
        &self,
        element: Traced<T>,
        _len: [(); LEN],
    ) -> Traced<[T; LEN]> {
        self.evaluate(Expression::Replicate(self.operand(element.0)))
    }

    /// `if condition { then } else { otherwise }`.
    pub fn branch<T: Typed>(
        &self,
        condition: Traced<bool>,
        then: impl FnOnce() -> Traced<T>,
        otherwise: impl FnOnce() -> Traced<T>,
    ) -> Traced<T> {
        let (condition, result) = (self.operand(condition.0), self.unassigned(""));
        let then = self.block(|| self.assign(then(), result));
        let otherwise = self.block(|| self.assign(otherwise(), result));
        self.push(Statement::If(condition, then, otherwise));
        self.freeze(result)
    }

    /// `loop { body }`, which only [`exit`](Self::exit) leaves.
    pub fn repeat<T: Typed>(&self, body: impl FnOnce() -> Traced<()>) -> Traced<T> {
        self.push(Statement::Loop(self.block(body)));
        self.unassigned("")
    }

    /// `'scope: { body }`.
    pub fn scope<T: Typed>(&self, body: impl FnOnce(&Scope<T>) -> Traced<T>) -> Traced<T> {
        let result = self.unassigned("");
        let label = self.builder.borrow_mut().new_label();
        let body = self.block(|| self.assign(body(&Scope { label, result }), result));
        self.push(Statement::Scope(label, body));
        self.freeze(result)
    }

    /// `break 'scope value`.
    pub fn exit<T, R: Typed>(&self, scope: &Scope<T>, value: Traced<T>) -> Traced<R> {
        self.assign(value, scope.result);
        self.push(Statement::Exit(scope.label));
        self.unassigned("")
    }
}
