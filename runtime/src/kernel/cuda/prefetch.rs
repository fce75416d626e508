//! Prints `ab_prefetch`, which asks for the own elements of a thread's next work-item.
//!
//! A thread runs its work-items in turn, and so waits for one item's loads at a time. If those are
//! small, too few bytes are in flight to keep a large GPU's memory busy.

use crate::kernel::abi::TAG;
use crate::kernel::ir::{Place, Program, Statement, VariableId};

/// On an H200, work-items that load more than this only lose by prefetching.
const MOST_BYTES: usize = 8;

/// An own-element parameter.
#[derive(Debug)]
pub(in crate::kernel) struct Stream {
    /// The record word with the address.
    pub(in crate::kernel) word: usize,
    pub(in crate::kernel) element_bytes: usize,
    /// For a `&mut T`, the variable that stands for it and its bit in the zeroed mask.
    pub(in crate::kernel) written: Option<(VariableId, usize)>,
}

pub(super) fn print(program: &Program, streams: &[Stream], rank: usize) -> String {
    let is_loaded = |stream: &&Stream| {
        stream.written.is_none_or(|(own, _)| first_use(&program.body, own) == Some(Use::Read))
    };
    let mut loaded: Vec<_> = streams.iter().filter(is_loaded).collect();
    if loaded.iter().map(|stream| stream.element_bytes).sum::<usize>() > MOST_BYTES {
        loaded.clear();
    }
    let mut body = String::new();
    for Stream { word, element_bytes, written } in loaded {
        let condition = match written {
            Some((_, bit @ 0..32)) => format!("if (!(record[{TAG}] >> {} & 1)) ", 32 + bit),
            _ => String::new(),
        };
        let rows = (0..rank - 1).map(|axis| format!("at[{axis}] * record[{}] + ", word + 1 + axis));
        let offset = format!("({}at[{}]) * {element_bytes}", rows.collect::<String>(), rank - 1);
        body += &format!("    {condition}ab_prefetch_line(record[{word}] + {offset});\n");
    }
    format!(
        "AB_FN void ab_prefetch(const ab_word* record, const ab_word (&at)[AB_RANK]) {{\n{body}}}\n"
    )
}

/// A bit for each accessor parameter whose old content makes no difference.
pub(in crate::kernel) fn overwritten(program: &Program, streams: &[Stream]) -> u64 {
    let written = streams.iter().filter_map(|stream| stream.written);
    let unread =
        written.filter(|&(own, _)| first_use(&program.body, own) == Some(Use::Overwritten));
    unread.fold(0, |mask, (_, bit)| mask | 1u64.unbounded_shl(bit as u32))
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Its old value may matter.
    Read,
    Overwritten,
}

/// What first happens to a variable. One that is overwritten is never loaded.
fn first_use(block: &[Statement], variable: VariableId) -> Option<Use> {
    let read_in = |variables: Vec<VariableId>| variables.contains(&variable).then_some(Use::Read);
    let perhaps = |block| first_use(block, variable).filter(|first| *first == Use::Read);
    block.iter().find_map(|statement| match statement {
        Statement::Define(_, value) => read_in(value.as_ref()?.variables()),
        Statement::Assign(Place { root, steps, .. }, _) if *root == variable => {
            Some(if steps.is_empty() { Use::Overwritten } else { Use::Read })
        }
        Statement::Assign(_, value) => read_in(value.variables()),
        Statement::If(_, then, otherwise) => {
            match [then, otherwise].map(|block| first_use(block, variable)) {
                [a, b] if a == b => a,
                uses => uses.contains(&Some(Use::Read)).then_some(Use::Read),
            }
        }
        Statement::Loop(body) | Statement::Scope(_, body) | Statement::Guarded(body) => {
            perhaps(body)
        }
        Statement::Exit(_)
        | Statement::CheckBounds { .. }
        | Statement::CheckDivision(_)
        | Statement::Verbatim { .. } => None,
    })
}
