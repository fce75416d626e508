//! Moves bounds checks ahead of loads.
//!
//! The compiler does not move a load above a branch. With a check between every two loads, a
//! stencil would wait for memory several times over instead of once.

use std::collections::HashSet;

use crate::kernel::ir::{Place, Program, Statement, VariableId};

/// One block's statements, with loads and all that follows from them as late as they can be. Checks
/// keep their order, so the same fault is reported.
pub(super) fn checks_first<'a>(program: &Program, block: &'a [Statement]) -> Vec<&'a Statement> {
    let mut order = Vec::with_capacity(block.len());
    let mut held_back = Vec::new();
    let mut pending = HashSet::new();
    for statement in block {
        let waits = |variables: Vec<VariableId>| variables.iter().any(|it| pending.contains(it));
        let is_plain = |variable: VariableId| !program.variables[variable].escapes;
        let delayed = match statement {
            Statement::Define(_, None) => None,
            Statement::Define(variable, Some(value))
                if is_plain(*variable)
                    && !value.place().is_some_and(Place::is_behind_reference) =>
            {
                let loads = value.place().is_some_and(Place::is_in_read_only_buffer);
                (loads || waits(value.variables())).then_some(*variable)
            }
            Statement::Assign(place, _) if place.is_in_root() => Some(place.root),
            Statement::CheckBounds { index, len }
                if !waits(index.variables()) && !waits(len.variables()) =>
            {
                None
            }
            _ => {
                order.append(&mut held_back);
                pending.clear();
                None
            }
        };
        match delayed {
            Some(variable) => {
                pending.insert(variable);
                held_back.push(statement);
            }
            None => order.push(statement),
        }
    }
    order.append(&mut held_back);
    order
}
