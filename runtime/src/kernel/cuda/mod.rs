//! Prints the IR as CUDA C++. Each statement does one thing, and NVRTC's optimiser does the rest.

mod prefetch;
mod schedule;
mod teamwork;
mod types;

pub(super) use self::prefetch::{Stream, overwritten};
use self::schedule::checks_first;
use self::types::{Types, identifier, is_literal, primitive_name};
use super::abi::TAG;
use super::ir::{Expression, Operand, Place, Program, Statement, Step, VariableId, ViewPart};
use super::operations::Template;
use super::teamwork::Team;
use super::types::{Class, Constant, Primitive, Type};

/// The definition of `ab_item`, after all that it needs.
pub(super) fn print(
    name: &str,
    program: &Program,
    team: &Team,
    streams: &[Stream],
    rank: usize,
) -> String {
    let mut types = Types::default();
    let (definitions, body) = (team.definitions(&mut types), Printer::body(program, &mut types));
    format!(
        "{prelude}\n{preamble}\n{structs}{definitions}{prefetch}\n// {name}\n\
         template <bool REPORT> AB_FN bool ab_item(const ab_word* record, const ab_word (&position)[AB_RANK], \
         const AbTask& task, AbTotals& totals) {{\n{body}    return true;\n}}\n",
        prelude = include_str!("prelude.cu"),
        preamble = team.preamble(),
        prefetch = prefetch::print(program, streams, rank),
        structs = types.declarations,
        name = name.escape_default(),
    )
}

/// Whether this is a constant that all work-items can share. In a plain variable, each would copy
/// all of it to local memory before looking up one element.
fn is_table(initial: Option<&Expression>) -> bool {
    matches!(
        initial,
        Some(Expression::Copy(Operand::Constant(table @ Constant::Aggregate(..)))) if is_literal(table)
    )
}

fn assignment(ty: &Type, variable: &str, value: &str) -> String {
    match ty {
        Type::Primitive(_) | Type::Pointer(_) => format!("{variable} = {value};"),
        _ => format!("ab_assign({variable}, {value});"),
    }
}

struct Printer<'a> {
    program: &'a Program,
    types: &'a mut Types,
    body: String,
    depth: usize,
    /// How many guarded blocks have begun, and whether the last is still open.
    guards: (usize, bool),
}

impl Printer<'_> {
    fn body(program: &Program, types: &mut Types) -> String {
        let mut printer =
            Printer { program, types, body: String::new(), depth: 1, guards: (0, false) };
        // Rust may keep a borrowed temporary alive beyond the C++ block that computes it.
        for (id, variable) in program.variables.iter().enumerate().filter(|(_, it)| it.escapes) {
            let ty = printer.types.name(&variable.ty);
            printer.line(&format!("{ty} {}{{}};", printer.variable(id)));
        }
        printer.statements(&program.body);
        printer.body
    }

    /// The statement that ends a work-item once it has evaluated `report`, which is false.
    fn fail(&self, report: &str) -> String {
        match self.guards {
            (guard, true) => format!("{{ passed{guard} = {report}; goto guard{guard}; }}"),
            (_, false) => format!("return {report};"),
        }
    }

    fn line(&mut self, line: &str) {
        self.body += &format!("{}{line}\n", "    ".repeat(self.depth));
    }

    fn block(&mut self, opening: &str, statements: &[Statement]) {
        self.line(opening);
        self.depth += 1;
        self.statements(statements);
        self.depth -= 1;
    }

    fn statements(&mut self, statements: &[Statement]) {
        for statement in checks_first(self.program, statements) {
            self.statement(statement);
        }
    }

    fn statement(&mut self, statement: &Statement) {
        let line = match statement {
            Statement::Define(id, initial) => {
                let variable = &self.program.variables[*id];
                let (name, ty) = (self.variable(*id), self.types.name(&variable.ty));
                match initial.as_ref().map(|initial| self.expression(initial, &variable.ty)) {
                    Some(table)
                        if !variable.escapes
                            && !variable.is_assigned
                            && is_table(initial.as_ref()) =>
                    {
                        format!("static const {ty} {name} = {table};")
                    }
                    Some(initial) if variable.escapes => assignment(&variable.ty, &name, &initial),
                    Some(initial) => format!("{ty} {name} = {initial};"),
                    None if variable.escapes => return,
                    None => format!("{ty} {name}{{}};"),
                }
            }
            Statement::Assign(place, value) => {
                let (target, value) = (self.place(place), self.operand(value));
                let is_variable = place.is_in_root() || place.is_behind_reference();
                if is_variable {
                    assignment(&place.ty, &target, &value)
                } else {
                    format!("{target} = {value};")
                }
            }
            Statement::If(condition, then, otherwise) => {
                let condition = self.operand(condition);
                self.block(&format!("if ({condition}) {{"), then);
                if !otherwise.is_empty() {
                    self.block("} else {", otherwise);
                }
                "}".to_owned()
            }
            Statement::Loop(body) => {
                self.block("for (;;) {", body);
                "}".to_owned()
            }
            Statement::Scope(label, body) => {
                self.block("{", body);
                format!("}} end{label}:;")
            }
            Statement::Exit(label) => format!("goto end{label};"),
            Statement::CheckBounds { index, len } => {
                let (index, len) = (self.operand(index), self.operand(len));
                let fail = self.fail(&format!("ab_fault<REPORT>(task, 1, {index}, {len})"));
                format!("if ({index} >= {len}) {fail}")
            }
            Statement::CheckDivision(possible) => {
                let fail = self.fail("ab_fault<REPORT>(task, 2, 0, 0)");
                format!("if (!{}) {fail}", self.operand(possible))
            }
            Statement::Verbatim { text, operands, result } => {
                let text = text.replace("$FAIL", &self.fail("false"));
                let text = text.replace("$R", &self.variable(*result));
                operands.iter().enumerate().fold(text, |text, (position, operand)| {
                    text.replace(&format!("${position}"), &self.operand(operand))
                })
            }
            Statement::Guarded(body) => {
                let guard = self.guards.0 + 1;
                self.guards = (guard, true);
                self.block(&format!("bool passed{guard} = true; {{"), body);
                self.guards.1 = false;
                format!("}} guard{guard}: if (!__syncthreads_and(passed{guard})) return false;")
            }
        };
        self.line(&line);
    }

    fn expression(&mut self, expression: &Expression, ty: &Type) -> String {
        let name = self.types.name(ty);
        match expression {
            Expression::Copy(operand) => self.operand(operand),
            Expression::Read(place) => {
                let text = self.place(place);
                if place.is_in_read_only_buffer() { format!("ab_load(&{text})") } else { text }
            }
            Expression::ReadUnlessZeroed(place, bit) => {
                let place = self.place(place);
                format!("record[{TAG}] >> {} & 1 ? {name}{{}} : {name}({place})", 32 + bit)
            }
            Expression::Apply(template, operands) => self.apply(*template, operands, ty),
            Expression::Aggregate(parts) => {
                let parts: Vec<_> = parts.iter().map(|part| self.operand(part)).collect();
                self.types.aggregate(ty, &parts)
            }
            Expression::Replicate(element) => {
                format!("ab_replicate<{name}>({})", self.operand(element))
            }
            Expression::Argument { word, words } => match ty {
                Type::Pointer(element) => {
                    format!("ab_global<{}>(record[{word}])", self.types.name(element))
                }
                Type::Primitive(Primitive { class: Class::Signed | Class::Unsigned, .. }) => {
                    format!("record[{word}]")
                }
                _ => {
                    let all: Vec<_> =
                        (0..*words).map(|i| format!("record[{}]", word + i)).collect();
                    format!("ab_from_bits<{name}>(AbArray<u64, {words}>{{{{{}}}}})", all.join(", "))
                }
            },
            Expression::Layout(word) => format!("record[{word}]"),
            Expression::Position(axis) => format!("position[{axis}]"),
        }
    }

    /// The variable that takes the result converts it to its own type.
    fn apply(&mut self, Template(pick): Template, operands: &[Operand], result: &Type) -> String {
        let (Type::Primitive(first), &Type::Primitive(result)) =
            (self.program.type_of(&operands[0]), result)
        else {
            unreachable!("operations work on scalars")
        };
        let mut text = pick(first, result).to_owned();
        let wide_type =
            Type::Primitive(Primitive { class: Class::Unsigned, bits: first.bits.max(32) });
        for (position, operand) in operands.iter().enumerate() {
            let (mark, spelled) = (format!("${position}"), self.operand(operand));
            if self.program.type_of(operand) == wide_type {
                text = text.replace(&format!("($W){mark}"), &mark);
            }
            text = text.replace(&mark, &spelled);
        }
        let marks = [
            ("$T", primitive_name(first)),
            ("$R", primitive_name(result)),
            ("$U", format!("u{}", first.bits)),
            ("$B", first.bits.to_string()),
            ("$W", self.types.name(&wide_type)),
            ("$F", format!("f{}", first.bits.max(32))),
            ("$f", if first.bits <= 32 { "f" } else { "" }.to_owned()),
        ];
        for (mark, replacement) in marks {
            text = text.replace(mark, &replacement);
        }
        if matches!(result, Primitive { class: Class::Signed | Class::Unsigned, bits: 8 | 16 }) {
            format!("ab_narrow<{}>({text})", primitive_name(result))
        } else if result.is_half() {
            format!("{}({text})", primitive_name(result))
        } else {
            text
        }
    }

    fn operand(&mut self, operand: &Operand) -> String {
        match operand {
            Operand::Variable(id) => self.variable(*id),
            Operand::Constant(constant) => self.types.constant(constant),
            Operand::Address(place) => format!("&{}", self.place(place)),
        }
    }

    fn place(&mut self, place: &Place) -> String {
        place.steps.iter().fold(self.variable(place.root), |base, step| match step {
            Step::Field(position, name) => format!("{base}.{}", identifier(name, *position)),
            Step::View(ViewPart::Start) => format!("{base}.start"),
            Step::View(ViewPart::Extent) => format!("{base}.extent"),
            Step::View(ViewPart::Strides) => format!("{base}.strides"),
            Step::Element(index) => format!("{base}.at[{}]", self.operand(index)),
            Step::Pointee => format!("(*{base})"),
            Step::Buffer { offset, .. } => format!("{base}[{}]", self.operand(offset)),
        })
    }

    fn variable(&self, id: VariableId) -> String {
        identifier(self.program.variables[id].name, id)
    }
}
