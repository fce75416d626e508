//! The typed IR of one work-item: structured control flow over variables, with helpers inlined.
//!
//! Operands have no side effects and never change, so the order of statements is the whole order of
//! evaluation.

use super::operations::Template;
use super::types::{Constant, Type};

#[derive(Debug, Default)]
pub(super) struct Program {
    pub(super) variables: Vec<Variable>,
    pub(super) body: Vec<Statement>,
}

#[derive(Debug)]
pub(super) struct Variable {
    /// The name in the source; empty for a temporary.
    pub(super) name: &'static str,
    pub(super) ty: Type,
    /// A pointer to it is stored somewhere.
    pub(super) escapes: bool,
    /// It, or a part of it, is assigned after its definition.
    pub(super) is_assigned: bool,
}

/// A position in [`Program::variables`].
pub(super) type VariableId = usize;

pub(super) type Label = usize;

#[derive(Debug)]
pub(super) enum Statement {
    Define(VariableId, Option<Expression>),
    Assign(Place, Operand),
    If(Operand, Vec<Statement>, Vec<Statement>),
    /// Repeats until an `Exit` leaves it.
    Loop(Vec<Statement>),
    Scope(Label, Vec<Statement>),
    /// Jumps to the end of an enclosing scope.
    Exit(Label),
    /// Ends the work-item with a fault unless the index is below the length.
    CheckBounds {
        index: Operand,
        len: Operand,
    },
    /// Ends the work-item with a fault unless the operand is true.
    CheckDivision(Operand),
    /// C++ that stays where it is. `$0` to `$9` stand for the operands, `$R` for the variable that
    /// it may set, and `$FAIL` for a statement that ends the work-item after a reported fault.
    Verbatim {
        text: String,
        operands: Vec<Operand>,
        result: VariableId,
    },
    /// Ends in a barrier. A thread that faults inside goes there, and then its whole group stops.
    Guarded(Vec<Statement>),
}

#[derive(Debug)]
pub(super) enum Expression {
    Copy(Operand),
    Read(Place),
    Apply(Template, Vec<Operand>),
    /// The parts of an array, a struct or a view, in order.
    Aggregate(Vec<Operand>),
    /// An array whose elements are all the same.
    Replicate(Operand),
    /// What the record holds from this word on.
    Argument {
        word: usize,
        words: usize,
    },
    /// A record word that holds a stride or the origin, which say nothing of the amount of work.
    Layout(usize),
    /// The work-item's position along an axis.
    Position(usize),
    /// The value in a place, or zeros if this bit of the zeroed mask is set.
    ReadUnlessZeroed(Place, usize),
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Variable(VariableId),
    Constant(Constant),
    Address(Box<Place>),
}

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) root: VariableId,
    pub(super) steps: Vec<Step>,
    pub(super) ty: Type,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// A position among a struct's fields, and its name.
    Field(usize, &'static str),
    /// A member of a view.
    View(ViewPart),
    Element(Operand),
    /// What a reference refers to.
    Pointee,
    /// An element of a buffer, this many elements from a pointer.
    Buffer {
        offset: Operand,
        read_only: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ViewPart {
    Start,
    Extent,
    Strides,
}

impl Program {
    pub(super) fn type_of(&self, operand: &Operand) -> Type {
        match operand {
            Operand::Variable(variable) => self.variables[*variable].ty.clone(),
            Operand::Constant(constant) => constant.ty(),
            Operand::Address(place) => Type::Pointer(place.ty.clone().into()),
        }
    }
}

impl Expression {
    pub(super) fn place(&self) -> Option<&Place> {
        match self {
            Self::Read(place) | Self::ReadUnlessZeroed(place, _) => Some(place),
            _ => None,
        }
    }

    /// The variables that it mentions.
    pub(super) fn variables(&self) -> Vec<VariableId> {
        match self {
            Self::Copy(operand) | Self::Replicate(operand) => operand.variables(),
            Self::Read(place) | Self::ReadUnlessZeroed(place, _) => place.variables(),
            Self::Apply(_, operands) | Self::Aggregate(operands) => {
                operands.iter().flat_map(Operand::variables).collect()
            }
            Self::Argument { .. } | Self::Layout(_) | Self::Position(_) => Vec::new(),
        }
    }
}

impl Operand {
    /// The variables that it mentions.
    pub(super) fn variables(&self) -> Vec<VariableId> {
        match self {
            Self::Variable(variable) => vec![*variable],
            Self::Constant(_) => Vec::new(),
            Self::Address(place) => place.variables(),
        }
    }
}

impl Place {
    /// The variables that it mentions.
    pub(super) fn variables(&self) -> Vec<VariableId> {
        let indices = self.steps.iter().flat_map(|step| match step {
            Step::Element(index) | Step::Buffer { offset: index, .. } => index.variables(),
            Step::Field(..) | Step::View(_) | Step::Pointee => Vec::new(),
        });
        indices.chain([self.root]).collect()
    }

    pub(super) fn is_behind_reference(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Pointee))
    }

    pub(super) fn is_in_read_only_buffer(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Buffer { read_only: true, .. }))
    }

    pub(super) fn then(mut self, step: Step, ty: Type) -> Self {
        self.steps.push(step);
        Self { ty, ..self }
    }

    /// Whether the place lies in the root variable itself rather than behind a pointer.
    pub(super) fn is_in_root(&self) -> bool {
        !self.steps.iter().any(|step| matches!(step, Step::Pointee | Step::Buffer { .. }))
    }
}
