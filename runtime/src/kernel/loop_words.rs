//! Finds the record words on which the length of a kernel's loops may depend.
//!
//! The analysis ignores the order of statements, and treats everything behind a reference as one
//! variable, so it may name too many words but never too few.

use std::collections::BTreeSet;

use super::abi::EXTENT;
use super::ir::{Expression, Label, Operand, Place, Program, Statement, VariableId};

pub(super) fn loop_words(program: &Program) -> Vec<usize> {
    let memory = program.variables.len();
    let mut flow = Flow {
        program,
        memory,
        sources: vec![Vec::new(); memory + 1],
        words: vec![Vec::new(); memory + 1],
        conditions: Vec::new(),
        open_scopes: Vec::new(),
        scopes_outside_loop: None,
        decisive: Vec::new(),
    };
    for (variable, _) in program.variables.iter().enumerate().filter(|(_, it)| it.escapes) {
        flow.sources[variable].push(memory);
        flow.sources[memory].push(variable);
    }
    flow.block(&program.body);

    let mut words = BTreeSet::new();
    while let Some(variable) = flow.decisive.pop() {
        words.extend(&flow.words[variable]);
        flow.decisive.append(&mut flow.sources[variable]);
    }
    words.into_iter().collect()
}

struct Flow<'a> {
    program: &'a Program,
    /// Stands for everything behind a reference.
    memory: VariableId,
    /// For each variable, those that its value depends on.
    sources: Vec<Vec<VariableId>>,
    /// For each variable, the record words that it is loaded from.
    words: Vec<Vec<usize>>,
    /// The variables that decide whether the current statement runs.
    conditions: Vec<VariableId>,
    /// Each enclosing scope, with the conditions of the exits to it so far: they decide whether the
    /// rest of it runs.
    open_scopes: Vec<(Label, Vec<VariableId>)>,
    /// How many of those scopes enclose the innermost loop.
    scopes_outside_loop: Option<usize>,
    /// The variables that decide whether a loop starts or ends.
    decisive: Vec<VariableId>,
}

impl Flow<'_> {
    fn control(&self) -> Vec<VariableId> {
        let exits = self.open_scopes.iter().flat_map(|(_, conditions)| conditions);
        let unique: BTreeSet<_> = self.conditions.iter().chain(exits).copied().collect();
        unique.into_iter().collect()
    }

    fn block(&mut self, statements: &[Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Define(variable, Some(expression)) => self.define(*variable, expression),
            Statement::Assign(place, value) => {
                let target = if place.is_behind_reference() { self.memory } else { place.root };
                let sources = [self.control(), place.variables(), value.variables()];
                self.sources[target].extend(sources.concat());
            }
            Statement::If(condition, then, otherwise) => {
                let outer = self.conditions.len();
                self.conditions.extend(condition.variables());
                self.block(then);
                self.block(otherwise);
                self.conditions.truncate(outer);
            }
            Statement::Loop(body) => {
                self.decisive.extend(self.control());
                let outer = self.scopes_outside_loop.replace(self.open_scopes.len());
                self.block(body);
                self.scopes_outside_loop = outer;
            }
            Statement::Scope(label, body) => {
                self.open_scopes.push((*label, Vec::new()));
                self.block(body);
                self.open_scopes.pop();
            }
            Statement::Exit(label) => {
                let control = self.control();
                let depth = self.open_scopes.iter().position(|(open, _)| open == label);
                let depth = depth.expect("an exit lies in its scope");
                if self.scopes_outside_loop.is_some_and(|outside| depth < outside) {
                    self.decisive.extend(&control);
                }
                self.open_scopes[depth].1.extend(control);
            }
            Statement::Verbatim { operands, result, .. } => {
                let sources = operands.iter().flat_map(Operand::variables);
                self.sources[*result].extend(sources.chain([self.memory]));
            }
            Statement::Guarded(body) => self.block(body),
            Statement::Define(_, None)
            | Statement::CheckBounds { .. }
            | Statement::CheckDivision(_) => {}
        }
    }

    fn define(&mut self, variable: VariableId, expression: &Expression) {
        self.sources[variable].extend(expression.variables());
        if expression.place().is_some_and(Place::is_behind_reference) {
            self.sources[variable].push(self.memory);
        }
        let holds_integers = self.program.variables[variable].ty.holds_integers();
        match *expression {
            Expression::Argument { word, words } if holds_integers => {
                self.words[variable].extend(word..word + words);
            }
            Expression::Position(axis) => self.words[variable].push(EXTENT + axis),
            _ => {}
        }
    }
}
