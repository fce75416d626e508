//! Random statements, over the variables that are in scope.

use crate::expressions::Typing::{Context, Own};
use crate::syntax::{Expression, FLOATS, HALVES, INTEGERS, Type, all_types};

/// The length of a work-item's input, and of its output.
pub(crate) const WORDS: usize = 32;
const DEPTH: u32 = 3;

/// Few, so that they are often shadowed. Most mean something to C++, CUDA or the printer.
const NAMES: &str = "x y int float class new this template register auto double signed goto \
                     namespace operator r#typeof r#static threadIdx errno record task position t1 \
                     ab_item end1 _0 __half größe";

struct Variable {
    name: &'static str,
    ty: Type,
    mutable: bool,
}

pub(crate) struct Generator {
    pub(crate) rng: fastrand::Rng,
    /// Oldest first, with those that are shadowed.
    variables: Vec<Variable>,
    results: usize,
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), variables: Vec::new(), results: 0 }
    }

    /// Statements that read `input` and write `out`, one to a line.
    pub(crate) fn body(&mut self, statements: u64) -> String {
        (0..statements).map(|_| format!("    {}\n", self.statement(2))).collect()
    }

    pub(crate) fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub(crate) fn pick(&mut self, words: &'static str) -> &'static str {
        self.choose(&words.split(' ').collect::<Vec<_>>())
    }

    /// Forgets the variables that `generate` declares.
    pub(crate) fn scoped(&mut self, generate: impl FnOnce(&mut Self) -> String) -> String {
        let outer = self.variables.len();
        let text = generate(self);
        self.variables.truncate(outer);
        text
    }

    fn visible(&self) -> impl Iterator<Item = &Variable> {
        let is_shadowed =
            |at: usize, name| self.variables[at + 1..].iter().any(|it| it.name == name);
        let all = self.variables.iter().enumerate();
        all.filter(move |(at, it)| !is_shadowed(*at, it.name)).map(|(_, it)| it)
    }

    pub(crate) fn variable(&mut self, ty: Type, mutable: bool) -> Option<&'static str> {
        let fitting = self.visible().filter(|it| it.ty == ty && (it.mutable || !mutable));
        let names: Vec<_> = fitting.map(|it| it.name).collect();
        self.rng.choice(names)
    }

    fn declare(&mut self, ty: Type, mutable: bool) -> &'static str {
        let name = self.pick(NAMES);
        self.variables.push(Variable { name, ty, mutable });
        name
    }

    /// Often the type of a variable, so that variables are used.
    fn any_type(&mut self) -> Type {
        let types: Vec<_> = self.visible().map(|it| it.ty).chain(all_types()).collect();
        self.choose(&types)
    }

    fn statement(&mut self, nesting: u32) -> String {
        match (self.rng.u32(..12), nesting.checked_sub(1)) {
            (0, Some(nesting)) => {
                let condition = self.expression("bool", Own, DEPTH);
                format!(
                    "if {condition} {{ {} }} else {{ {} }}",
                    self.block(nesting),
                    self.block(nesting)
                )
            }
            (1, Some(nesting)) => self.scoped(|this| this.repetition(nesting)),
            (2..5, _) => {
                let ty = self.any_type();
                let value = self.expression(ty, Own, DEPTH + 1);
                self.record(ty, value)
            }
            _ => self.simple_statement(DEPTH),
        }
    }

    fn block(&mut self, nesting: u32) -> String {
        self.scoped(|this| [this.statement(nesting), this.statement(nesting)].join(" "))
    }

    /// A short loop, which may end at the greatest value of its type.
    fn repetition(&mut self, nesting: u32) -> String {
        let ty = self.choose(&INTEGERS);
        let end = self.expression(ty, Own, 1).binary("|", Expression::atom("3"));
        let (length, dots) = (self.rng.u32(..7), self.pick(".. ..="));
        let range = format!("(last.saturating_sub({length}){dots}last)");
        let adapters =
            self.choose(&["", "", ".rev()", ".step_by(2)", ".step_by(3)", ".rev().step_by(2)"]);
        let counter = self.declare(ty, false);
        let (condition, jump) = (self.expression("bool", Own, 2), self.pick("break continue"));
        let (seen, body) = (self.record(ty, Expression::atom(counter)), self.block(nesting));
        format!(
            "let last = {end}; for {counter} in {range}{adapters} {{ {seen} if {condition} {{ {jump}; }} {body} }}"
        )
    }

    /// A `let` or an assignment, and a record of the variable's value.
    pub(crate) fn simple_statement(&mut self, depth: u32) -> String {
        let ty = self.any_type();
        let (text, name) = match (self.rng.u32(..8), self.variable(ty, true)) {
            (0, Some(name)) => (format!("{name} = {};", self.expression(ty, Context, depth)), name),
            (1..5, Some(name)) => {
                let operator = self.operator(ty);
                let value = self.right_operand(operator, ty, Context, depth);
                // An overloaded assignment borrows its target first, so the value may not touch it.
                let text = match HALVES.contains(&ty) {
                    true => format!("let value = {value}; {name} {operator}= value;"),
                    false => format!("{name} {operator}= {value};"),
                };
                (text, name)
            }
            (5, _) if INTEGERS.contains(&ty) || FLOATS.contains(&ty) => {
                let (value, name) = (self.untyped(ty), self.declare(ty, true));
                (format!("let later = {value}; let mut {name}: {ty} = later;"), name)
            }
            _ => {
                let (typing, mutable) = (self.choose(&[Own, Context]), self.rng.u32(..3) > 0);
                let (value, name) = (self.expression(ty, typing, depth), self.declare(ty, mutable));
                let annotation = if typing == Own { String::new() } else { format!(": {ty}") };
                (
                    format!(
                        "let {}{name}{annotation} = {value};",
                        if mutable { "mut " } else { "" }
                    ),
                    name,
                )
            }
        };
        format!("{text} {}", self.record(ty, Expression::atom(name)))
    }

    /// Mixes a value into the next word of the output.
    fn record(&mut self, ty: Type, value: Expression) -> String {
        let word = match ty {
            _ if HALVES.contains(&ty) => format!("bits({})", value.method("to_f64", &[])),
            _ if FLOATS.contains(&ty) => format!("bits({})", value.cast("f64")),
            _ => value.cast("u64").to_string(),
        };
        self.results += 1;
        let slot = (self.results - 1) % WORDS;
        format!("out[{slot}] = mix({word}, out[{slot}]);")
    }
}
