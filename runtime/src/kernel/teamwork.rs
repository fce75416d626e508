//! Tracing what work-items do together: phases, effects that others can see, and operators.
//!
//! In a group kernel every thread runs the code between phases, all with the same values. So a
//! barrier there is reached by all or by none, and so is a fault.

use std::alloc::Layout;
use std::mem;

use super::builder::{Builder, Value, constant};
use super::ir::{Expression, Operand, Program, Statement};
use super::operations;
use super::operator::Operator;
use super::tracer::{Traced, Tracer};
use super::types::{Constant, DeviceType, Type, Typed};

/// What tracing has revealed of how a kernel's work-items cooperate.
#[derive(Debug, Default)]
pub(super) struct Team {
    /// The size of a work-group, and the thread's own `Item`.
    pub(super) group: Option<([usize; 3], Operand)>,
    /// The strongest effect so far of the phase being traced, if one is.
    phase: Option<Effect>,
    /// A work-item that has faulted cannot be run again to learn why.
    pub(super) reports_directly: bool,
    pub(super) local_bytes: usize,
    pub(super) operators: Vec<(Type, Program)>,
    pub(super) totals: Vec<Total>,
}

/// One `Reduction` parameter.
#[derive(Debug)]
pub(super) struct Total {
    /// A position in [`Team::operators`].
    pub(super) operator: usize,
    pub(super) identity: Constant,
    /// The record word with the result's address.
    pub(super) word: usize,
    pub(super) layout: Layout,
}

/// Decides which barriers a phase needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    /// Only this thread can tell.
    Private,
    /// Later phases must see it.
    Shared,
    /// Besides, it changes memory that earlier code may have read without a barrier.
    Overwrites,
}

impl Builder {
    /// Adds a C++ statement, as [`Statement::Verbatim`] describes, and returns its `$R`.
    pub(super) fn verbatim(
        &mut self,
        result: Type,
        text: impl Into<String>,
        operands: Vec<Operand>,
    ) -> Operand {
        let result = self.variable("", result, None);
        self.push(Statement::Verbatim { text: text.into(), operands, result: result.root });
        Self::freeze(result)
    }

    pub(super) fn barrier(&mut self) {
        self.verbatim(<()>::describe(), "__syncthreads();", Vec::new());
    }

    pub(super) fn item(&self) -> Operand {
        self.team.group.as_ref().expect("only a group kernel has a `Group`").1.clone()
    }

    /// The thread's position in its group.
    pub(super) fn item_index(&mut self) -> Operand {
        let index = self.field(Value::Fixed(self.item()), "index");
        self.read(Value::Place(index))
    }
}

impl Tracer {
    pub(super) fn verbatim<R: Typed>(
        &self,
        text: impl Into<String>,
        operands: Vec<Operand>,
    ) -> Traced<R> {
        self.build(|builder| Value::Fixed(builder.verbatim(R::describe(), text, operands)))
    }

    /// Traces code in which threads may go different ways, with the barriers that it needs.
    pub(super) fn phase<R: Typed>(&self, body: impl FnOnce() -> Traced<R>) -> Traced<R> {
        let result = self.unassigned("");
        self.builder.borrow_mut().team.phase = Some(Effect::Private);
        let could_fault = mem::take(&mut self.builder.borrow_mut().can_fault);
        let mut body = self.block(|| self.assign(body(), result));
        let mut builder = self.builder.borrow_mut();
        let effect = builder.team.phase.take().expect("phases do not nest");
        if effect == Effect::Overwrites {
            builder.barrier();
        }
        if builder.can_fault {
            builder.push(Statement::Guarded(body));
        } else {
            builder.program.body.append(&mut body);
            if effect != Effect::Private {
                builder.barrier();
            }
        }
        builder.can_fault |= could_fault;
        drop(builder);
        self.freeze(result)
    }

    /// Traces an effect. Between phases it happens once for the group, as it does on the CPU.
    pub(super) fn effect<R: Typed>(
        &self,
        effect: Effect,
        body: impl FnOnce() -> Traced<R>,
    ) -> Traced<R> {
        let perform = || {
            let team = &mut self.builder.borrow_mut().team;
            team.reports_directly |= effect != Effect::Private;
            team.phase = team.phase.map(|so_far| so_far.max(effect));
        };
        let is_between_phases = {
            let team = &self.builder.borrow().team;
            team.group.is_some() && team.phase.is_none()
        };
        if !is_between_phases {
            perform();
            return body();
        }
        let result = self.phase(|| {
            perform();
            let leads = self.build(|builder| {
                let operands = vec![builder.item_index(), constant(0usize)];
                Value::Fixed(builder.apply::<bool>(operations::eq::CUDA, operands))
            });
            self.branch(leads, body, || self.unassigned(""))
        });
        if R::describe().is_unit() {
            return result;
        }
        self.verbatim("$R = ab_broadcast($0, 0);", vec![self.operand(result.id())])
    }

    /// Traces an operator as a function of its own. Returns its number, and whether it can fault.
    pub(super) fn operator<T: DeviceType, O: Operator<T>>(&self) -> (usize, bool) {
        let inner = Self::default();
        let [left, right] =
            ["$R = left;", "$R = right;"].map(|text| inner.verbatim::<T>(text, Vec::new()));
        let combined = O::trace(&inner, left, right);
        inner.verbatim::<()>("ab_assign(result, $0);", vec![inner.operand(combined.id())]);
        let Builder { program, can_fault, .. } = inner.builder.into_inner();
        let mut builder = self.builder.borrow_mut();
        builder.can_fault |= can_fault;
        builder.team.reports_directly |= can_fault;
        builder.team.operators.push((T::describe(), program));
        (builder.team.operators.len() - 1, can_fault)
    }

    /// A field of one of the language's own structs.
    pub(super) fn part<B, F>(&self, base: Traced<B>, name: &str) -> Traced<F> {
        self.read(self.build(|builder| Value::Place(builder.field(self.value(base.id()), name))))
    }

    /// The same value, as another type with the same description.
    pub(super) fn retype<A, B>(&self, value: Traced<A>) -> Traced<B> {
        self.build(|_| self.value(value.id()))
    }

    /// A struct or an array of these parts, in order.
    pub(super) fn assemble<R: Typed>(&self, parts: Vec<Operand>) -> Traced<R> {
        self.evaluate(Expression::Aggregate(parts))
    }
}
