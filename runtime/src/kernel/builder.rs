//! Builds the IR one statement at a time. Rust's type checker has already accepted the kernel, so
//! nothing here reports errors.

use super::ir::{
    Expression, Label, Operand, Place, Program, Statement, Step, Variable, VariableId, ViewPart,
};
use super::operations::{self, Template};
use super::teamwork::Team;
use super::types::{Class, Constant, DeviceType, Type, Typed};

/// What an expression stands for.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Fixed(Operand),
    /// Memory that may change, and has not been read yet.
    Place(Place),
}

#[derive(Debug, Default)]
pub(super) struct Builder {
    /// Its body is the innermost block under construction.
    pub(super) program: Program,
    pub(super) can_fault: bool,
    pub(super) team: Team,
    labels: usize,
}

pub(super) fn constant(value: impl DeviceType) -> Operand {
    Operand::Constant(value.to_constant())
}

impl Builder {
    pub(super) fn push(&mut self, statement: Statement) {
        self.program.body.push(statement);
    }

    pub(super) fn new_label(&mut self) -> Label {
        self.labels += 1;
        self.labels
    }

    /// Declares a variable that may be assigned later.
    pub(super) fn variable(
        &mut self,
        name: &'static str,
        ty: Type,
        initial: Option<Expression>,
    ) -> Place {
        let root = self.program.variables.len();
        if !ty.is_unit() {
            self.push(Statement::Define(root, initial));
        }
        self.program.variables.push(Variable {
            name,
            ty: ty.clone(),
            escapes: false,
            is_assigned: false,
        });
        Place { root, steps: Vec::new(), ty }
    }

    /// Evaluates an expression now.
    pub(super) fn evaluate(&mut self, ty: Type, expression: Expression) -> Operand {
        let place = self.variable("", ty, Some(expression));
        Self::freeze(place)
    }

    /// The value of a variable that nothing assigns from now on.
    pub(super) fn freeze(variable: Place) -> Operand {
        if variable.ty.is_unit() { constant(()) } else { Operand::Variable(variable.root) }
    }

    pub(super) fn name(&mut self, operand: &Operand, name: &'static str) {
        if let Operand::Variable(variable) = *operand {
            let variable = &mut self.program.variables[variable];
            // The macro's own variables start with two underscores.
            if variable.name.is_empty() || variable.name.starts_with("__") {
                variable.name = name;
            }
        }
    }

    pub(super) fn read(&mut self, value: Value) -> Operand {
        match value {
            Value::Fixed(operand) => operand,
            Value::Place(place) => self.evaluate(place.ty.clone(), Expression::Read(place)),
        }
    }

    /// Like [`read`](Self::read), for a value that is about to be copied into a variable.
    pub(super) fn stored(&mut self, value: Value) -> Operand {
        let operand = self.read(value);
        if let Operand::Address(place) = &operand {
            self.program.variables[place.root].escapes |= place.is_in_root();
        }
        operand
    }

    pub(super) fn assign(&mut self, place: Place, value: Value) {
        if !place.ty.is_unit() {
            let value = self.stored(value);
            self.program.variables[place.root].is_assigned |= place.is_in_root();
            self.push(Statement::Assign(place, value));
        }
    }

    /// A new variable that starts as a copy of `value`.
    pub(super) fn copy(&mut self, name: &'static str, value: Value) -> Place {
        let operand = self.stored(value);
        self.variable(name, self.program.type_of(&operand), Some(Expression::Copy(operand)))
    }

    pub(super) fn place(&mut self, value: Value) -> Place {
        match value {
            Value::Place(place) => place,
            Value::Fixed(Operand::Variable(root)) => self.whole(root),
            Value::Fixed(_) => self.copy("", value),
        }
    }

    fn whole(&self, root: VariableId) -> Place {
        Place { root, steps: Vec::new(), ty: self.program.variables[root].ty.clone() }
    }

    /// What a reference refers to, or the value itself if it is no reference.
    pub(super) fn dereference(&mut self, value: Value) -> Value {
        let Type::Pointer(pointee) = self.type_of(&value) else { return value };
        Value::Place(match self.read(value) {
            Operand::Address(place) => *place,
            pointer => self.place(Value::Fixed(pointer)).then(Step::Pointee, *pointee),
        })
    }

    /// Follows references as `.` and `[]` do.
    fn behind_references(&mut self, mut value: Value) -> Place {
        while let Type::Pointer(_) = self.type_of(&value) {
            value = self.dereference(value);
        }
        self.place(value)
    }

    fn type_of(&self, value: &Value) -> Type {
        match value {
            Value::Fixed(operand) => self.program.type_of(operand),
            Value::Place(place) => place.ty.clone(),
        }
    }

    pub(super) fn field(&mut self, base: Value, name: &str) -> Place {
        let base = self.behind_references(base);
        let fields = if let Type::Struct { fields, .. } = &base.ty { &fields[..] } else { &[] };
        let position = fields.iter().position(|(field, _)| *field == name);
        let position = position.expect("`HasField` vouches for the field");
        let (name, ty) = fields[position].clone();
        base.then(Step::Field(position, name), ty)
    }

    pub(super) fn index(&mut self, base: Value, index: Operand) -> Place {
        let base = self.behind_references(base);
        match base.ty.clone() {
            Type::Array(element, len) => {
                self.check_bounds(index.clone(), constant(len));
                base.then(Step::Element(index), *element)
            }
            Type::View(..) => self.view_element(Value::Place(base), index, true),
            Type::Struct { .. } => self.field(Value::Place(base), "own"),
            ty => unreachable!("{ty:?} is not `Indexable`"),
        }
    }

    pub(super) fn view_element(&mut self, base: Value, index: Operand, checked: bool) -> Place {
        let base = self.behind_references(base);
        let Type::View(element, rank) = base.ty.clone() else { unreachable!("it is a view") };
        let index = match self.program.type_of(&index) {
            Type::Primitive(_) => vec![index],
            _ => {
                let index = self.place(Value::Fixed(index));
                self.elements(index, rank)
            }
        };
        if checked {
            let extent = self.elements(view_part(&base, ViewPart::Extent, rank), rank);
            for (index, len) in index.iter().zip(extent) {
                self.check_bounds(index.clone(), len);
            }
        }
        let strides = self.elements(view_part(&base, ViewPart::Strides, rank), rank - 1);
        let offset = self.offset(&index, &strides);
        let start = base.then(Step::View(ViewPart::Start), Type::Pointer(element.clone()));
        let start = self.read(Value::Place(start));
        let start = self.place(Value::Fixed(start));
        start.then(Step::Buffer { offset, read_only: true }, *element)
    }

    /// The length of an array or a slice, or the extent of a view; `ty` tells which is wanted.
    pub(super) fn extent(&mut self, base: Value, ty: Type) -> Operand {
        let base = self.behind_references(base);
        match (&base.ty, ty) {
            (&Type::Array(_, len), _) => constant(len),
            (_, Type::Array(_, rank)) => {
                self.read(Value::Place(view_part(&base, ViewPart::Extent, rank)))
            }
            _ => self.elements(view_part(&base, ViewPart::Extent, 1), 1).remove(0),
        }
    }

    /// Reads the first elements of an array of `usize`.
    pub(super) fn elements(&mut self, array: Place, count: usize) -> Vec<Operand> {
        let element = |i: usize| array.clone().then(Step::Element(constant(i)), usize::describe());
        (0..count).map(|i| self.read(Value::Place(element(i)))).collect()
    }

    /// The number of elements from the start of a strided box to `index`.
    pub(super) fn offset(&mut self, index: &[Operand], strides: &[Operand]) -> Operand {
        let mut offset = index[index.len() - 1].clone();
        for (at, stride) in index.iter().zip(strides) {
            let rows = self.apply::<usize>(operations::mul::CUDA, vec![at.clone(), stride.clone()]);
            offset = self.apply::<usize>(operations::add::CUDA, vec![rows, offset]);
        }
        offset
    }

    pub(super) fn apply<R: Typed>(
        &mut self,
        template: Template,
        operands: Vec<Operand>,
    ) -> Operand {
        self.evaluate(R::describe(), Expression::Apply(template, operands))
    }

    pub(super) fn check_bounds(&mut self, index: Operand, len: Operand) {
        if !matches!((bits_of(&index), bits_of(&len)), (Some(index), Some(len)) if index < len) {
            self.can_fault = true;
            self.push(Statement::CheckBounds { index, len });
        }
    }

    pub(super) fn check_division(&mut self, operands: &[Operand]) {
        let divisor = &operands[1];
        let Type::Primitive(ty) = self.program.type_of(divisor) else { return };
        let is_harmless = |bits| bits != 0 && (ty.class, bits) != (Class::Signed, u64::MAX);
        if !ty.is_float() && !bits_of(divisor).is_some_and(is_harmless) {
            self.can_fault = true;
            let possible = self.apply::<bool>(operations::can_divide::CUDA, operands.to_vec());
            self.push(Statement::CheckDivision(possible));
        }
    }
}

fn view_part(view: &Place, part: ViewPart, rank: usize) -> Place {
    view.clone().then(Step::View(part), Type::Array(usize::describe().into(), rank))
}

pub(super) fn bits_of(operand: &Operand) -> Option<u64> {
    match operand {
        Operand::Constant(Constant::Primitive(_, bits)) => Some(*bits),
        _ => None,
    }
}
