//! Has NVRTC tell the parameters of a user's kernel, which needs no GPU.

use crate::foreign::{Class, Parameter};

/// The source to compile, and the expressions that name the kernel and its probe.
pub(super) fn probe(source: &str, name: &str) -> (String, [String; 2]) {
    let probe = format!("ab_signature::probe<decltype(ab_signature::codes_of(&{name}))>");
    // The blank line ends a last line that has a backslash.
    (format!("{source}\n\n{}", include_str!("signature.cu")), [name.into(), probe])
}

/// In a mangled name, an `unsigned long` stands between `Lm` and `E`.
pub(super) fn decode(symbol: &str) -> Vec<Parameter> {
    let codes = symbol.split("Lm").filter_map(|rest| rest.split_once('E')?.0.parse::<usize>().ok());
    let parameter = |code: usize| Parameter {
        is_pointer: code & 4 != 0,
        class: [Class::Other, Class::Integer, Class::Float][code & 3],
        bytes: code / 8,
    };
    codes.map(parameter).collect()
}
