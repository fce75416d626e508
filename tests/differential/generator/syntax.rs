//! Types, and expressions as text with no more parentheses than Rust needs.

use std::fmt;

pub(crate) type Type = &'static str;

pub(crate) const INTEGERS: [Type; 10] =
    ["u8", "u16", "u32", "u64", "usize", "i8", "i16", "i32", "i64", "isize"];
pub(crate) const FLOATS: [Type; 2] = ["f32", "f64"];
/// Plain Rust has neither literals nor `as` for these.
pub(crate) const HALVES: [Type; 2] = ["f16", "bf16"];

pub(crate) fn all_types() -> Vec<Type> {
    [&INTEGERS[..], &FLOATS, &HALVES, &["bool"]].concat()
}

pub(crate) fn is_signed(integer: Type) -> bool {
    integer.starts_with('i')
}

pub(crate) fn bits(number: Type) -> u32 {
    number.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64)
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Block,
    Either,
    Both,
    Comparison,
    Or,
    Xor,
    And,
    Shift,
    Sum,
    Product,
    Cast,
    Unary,
    Atom,
}

pub(crate) struct Expression {
    text: String,
    precedence: Precedence,
}

impl Expression {
    pub(crate) fn atom(text: impl Into<String>) -> Self {
        Self { text: text.into(), precedence: Precedence::Atom }
    }

    /// An `if`, a `match` or a block.
    pub(crate) fn block(text: String) -> Self {
        Self { text, precedence: Precedence::Block }
    }

    pub(crate) fn unary(self, operator: &str) -> Self {
        let text = format!("{operator}{}", self.at_least(Precedence::Unary));
        Self { text, precedence: Precedence::Unary }
    }

    pub(crate) fn cast(self, ty: Type) -> Self {
        let text = format!("{} as {ty}", self.at_least(Precedence::Cast));
        Self { text, precedence: Precedence::Cast }
    }

    pub(crate) fn method(self, name: &str, arguments: &[Self]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(Self::to_string).collect();
        Self::atom(format!("{}.{name}({})", self.at_least(Precedence::Atom), arguments.join(", ")))
    }

    pub(crate) fn binary(self, operator: &str, right: Self) -> Self {
        let precedence = match operator {
            "*" | "/" | "%" => Precedence::Product,
            "+" | "-" => Precedence::Sum,
            "<<" | ">>" => Precedence::Shift,
            "&" => Precedence::And,
            "^" => Precedence::Xor,
            "|" => Precedence::Or,
            "&&" => Precedence::Both,
            "||" => Precedence::Either,
            _ => Precedence::Comparison,
        };
        let chains = precedence == Precedence::Comparison && self.precedence == precedence;
        // After a type, these would open generic arguments.
        let is_misread =
            matches!(operator, "<" | "<<") && self.text.rsplit(' ').nth(1) == Some("as");
        let left = self.enclosed_if(self.precedence < precedence || chains || is_misread);
        let right = right.enclosed_if(right.precedence <= precedence);
        Self { text: format!("{left} {operator} {right}"), precedence }
    }

    fn at_least(&self, precedence: Precedence) -> String {
        self.enclosed_if(self.precedence < precedence)
    }

    fn enclosed_if(&self, needed: bool) -> String {
        if needed { format!("({self})") } else { self.text.clone() }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
