//! Lowers operators, casts and methods to functions of the runtime's `operations` module.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Result, Token, UnOp, parse_quote_spanned};

use super::{Lowering, is_capitalised, is_literal, ungrouped};
use crate::tree::{Kind, Node, Operation, error, hidden};

const NUMBER_TYPES: &str = "u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64";

/// Number types that Rust's own `as` does not know.
const HALF_TYPES: &str = "f16 bf16";

const METHODS: &str = "\
    abs abs_diff acos acosh asin asinh atan atan2 atanh cbrt ceil clamp copysign cos cosh \
    count_ones count_zeros div_ceil div_euclid exp exp2 exp_m1 floor fract from from_bits \
    from_f32 from_f64 hypot into is_finite is_infinite is_multiple_of is_nan is_power_of_two \
    is_sign_negative is_sign_positive leading_zeros ln ln_1p log log10 log2 max min mul_add pow \
    powf powi recip rem_euclid reverse_bits rotate_left rotate_right round round_ties_even \
    saturating_add saturating_sub signum sin sinh sqrt swap_bytes tan tanh to_bits to_degrees \
    to_f32 to_f64 to_radians trailing_zeros trunc unsigned_abs wrapping_abs wrapping_add \
    wrapping_mul wrapping_neg wrapping_pow wrapping_shl wrapping_shr wrapping_sub";

/// The operations that fault on a zero divisor.
const DIVISIONS: &str = "div rem div_ceil div_euclid rem_euclid";

/// The method with which `for` loops move their counter.
pub(super) const ADVANCE: &str = "__advance";

fn listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|entry| entry == name)
}

fn operation(name: &str, generics: TokenStream, operands: Vec<Node>, span: Span) -> Node {
    let divides = listed(DIVISIONS, name);
    Kind::Operation(Operation { name: Ident::new(name, span), generics, divides }, operands)
        .at(span)
}

fn cast(value: Node, ty: impl ToTokens, span: Span) -> Node {
    operation("cast", quote_spanned!(span=> ::<#ty, _>), vec![value], span)
}

impl Lowering {
    /// Operators and methods see through a reference, as in `a * x` or `x.sqrt()` for `x: &f32`.
    fn operand(&mut self, expr: &Expr) -> Result<Node> {
        let node = self.expr(expr)?;
        Ok(match node.kind {
            Kind::Constant(_) | Kind::Operation(..) => node,
            _ => Kind::Scalar(node.into()).at(expr.span()),
        })
    }

    pub(super) fn unary(&mut self, unary: &syn::ExprUnary) -> Result<Node> {
        let span = unary.op.span();
        let name = match unary.op {
            UnOp::Deref(_) => return Ok(Kind::Deref(self.boxed(&unary.expr)?).at(span)),
            UnOp::Not(_) => "not",
            UnOp::Neg(_) => "neg",
            _ => return error(unary.op, "kernels do not support this operator"),
        };
        Ok(operation(name, quote!(), vec![self.operand(&unary.expr)?], span))
    }

    pub(super) fn binary(&mut self, binary: &syn::ExprBinary) -> Result<Node> {
        let syn::ExprBinary { left, op, right, .. } = binary;
        let span = op.span();
        let name = match op {
            BinOp::And(_) | BinOp::Or(_) => return self.short_circuit(binary),
            BinOp::Add(_) => "add",
            BinOp::Sub(_) => "sub",
            BinOp::Mul(_) => "mul",
            BinOp::Div(_) => "div",
            BinOp::Rem(_) => "rem",
            BinOp::BitAnd(_) => "and",
            BinOp::BitOr(_) => "or",
            BinOp::BitXor(_) => "xor",
            BinOp::Shl(_) => "wrapping_shl",
            BinOp::Shr(_) => "wrapping_shr",
            BinOp::Eq(_) => "eq",
            BinOp::Ne(_) => "ne",
            BinOp::Lt(_) => "lt",
            BinOp::Le(_) => "le",
            BinOp::Gt(_) => "gt",
            BinOp::Ge(_) => "ge",
            _ => return self.compound_assignment(binary),
        };
        let (left, mut right) = (self.operand(left)?, self.operand(right)?);
        if matches!(op, BinOp::Shl(_) | BinOp::Shr(_)) {
            right = operation("shift_amount", quote!(), vec![right], span);
        }
        Ok(operation(name, quote!(), vec![left, right], span))
    }

    fn short_circuit(&mut self, binary: &syn::ExprBinary) -> Result<Node> {
        let span = binary.op.span();
        let (condition, right) = (self.boxed(&binary.left)?, self.boxed(&binary.right)?);
        let constant = |value| Box::new(Kind::Constant(value).at(span));
        let (then, otherwise) = match binary.op {
            BinOp::And(_) => (right, constant(quote!(false))),
            _ => (constant(quote!(true)), right),
        };
        Ok(Kind::If { condition, then, otherwise }.at(span))
    }

    /// As for Rust's numbers, the right side is evaluated first, and the place only once.
    fn compound_assignment(&mut self, binary: &syn::ExprBinary) -> Result<Node> {
        let syn::ExprBinary { left, op, right, .. } = binary;
        let span = op.span();
        let symbol = op.to_token_stream().to_string();
        let op: BinOp = syn::LitStr::new(symbol.trim_end_matches('='), span).parse()?;
        let (value, place) = (hidden("value", right.span()), hidden("place", left.span()));
        self.expr(&if has_no_effects(left) {
            parse_quote_spanned!(span=> { let #value = #right; #left = #left #op #value; })
        } else {
            parse_quote_spanned!(span=> {
                let #value = #right;
                let #place = &mut #left;
                *#place = *#place #op #value;
            })
        })
    }

    pub(super) fn cast(&mut self, expr: &syn::ExprCast) -> Result<Node> {
        let span = expr.as_token.span;
        // A literal takes its type from its cast.
        if is_lone_literal(&expr.expr)
            && listed(NUMBER_TYPES, &expr.ty.to_token_stream().to_string())
        {
            return Ok(Kind::Constant(expr.to_token_stream()).at(span));
        }
        Ok(cast(self.expr(&expr.expr)?, &expr.ty, span))
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Result<Node> {
        let syn::ExprMethodCall { receiver, method, args, turbofish, .. } = call;
        let span = method.span();
        if turbofish.is_some() {
            return unknown_method(method);
        }
        match method.to_string().as_str() {
            "len" | "extent" if args.is_empty() => {
                Ok(Kind::Extent(self.boxed(receiver)?, method.clone()).at(span))
            }
            "is_empty" if args.is_empty() => {
                self.expr(&parse_quote_spanned!(span=> (#receiver).len() == 0))
            }
            _ => {
                let receiver = self.operand(receiver)?;
                self.method(method, quote!(), vec![receiver], args)
            }
        }
    }

    /// Lowers a call such as `f32::max(a, b)`, or returns `None` if no type qualifies `path`.
    pub(super) fn qualified_operation(
        &mut self,
        function: &syn::ExprPath,
        arguments: &Punctuated<Expr, Token![,]>,
    ) -> Result<Option<Node>> {
        let mut owner = function.path.clone();
        let method = &owner.segments.pop().expect("a path has a segment").into_value().ident;
        owner.segments.pop_punct();
        let is_type = |name: &Ident| {
            [NUMBER_TYPES, HALF_TYPES].iter().any(|types| listed(types, &name.to_string()))
                || self.type_parameters.contains(name)
                || is_capitalised(&owner) && !is_capitalised(&function.path)
        };
        let ty = match (&function.qself, owner.segments.last()) {
            (Some(qualifier), None) => qualifier.ty.to_token_stream(),
            (None, Some(last)) if is_type(&last.ident) => owner.to_token_stream(),
            _ => return Ok(None),
        };
        let generics = if method == "from" {
            quote_spanned!(method.span()=> ::<#ty, _>)
        } else {
            quote!(::<#ty>)
        };
        self.method(method, generics, Vec::new(), arguments).map(Some)
    }

    fn method(
        &mut self,
        method: &Ident,
        generics: TokenStream,
        mut operands: Vec<Node>,
        arguments: &Punctuated<Expr, Token![,]>,
    ) -> Result<Node> {
        let name = method.to_string();
        let name = match name.as_str() {
            ADVANCE => "advance",
            "into" => "from",
            name if listed(METHODS, name) => name,
            _ => return unknown_method(method),
        };
        for argument in arguments {
            operands.push(self.operand(argument)?);
        }
        Ok(operation(name, generics, operands, method.span()))
    }
}

fn unknown_method<T>(method: &Ident) -> Result<T> {
    let advice = match method.to_string().as_str() {
        "iter" | "iter_mut" | "into_iter" | "get" => "loop over `0..x.len()` and index `x`",
        _ => "docs/kernels.md lists those they have; write others as a `#[device_fn]`",
    };
    error(method, format!("kernels have no method `{method}`; {advice}"))
}

/// Whether this is a literal under nothing but signs, `!` and brackets, which pass a cast's type on.
fn is_lone_literal(expr: &Expr) -> bool {
    match ungrouped(expr) {
        Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) => is_lone_literal(&unary.expr),
        Expr::Block(block) => {
            matches!(&block.block.stmts[..], [syn::Stmt::Expr(tail, None)] if is_lone_literal(tail))
        }
        _ => is_literal(expr),
    }
}

/// Whether evaluating a place twice is the same as evaluating it once.
fn has_no_effects(place: &Expr) -> bool {
    match ungrouped(place) {
        Expr::Path(_) => true,
        Expr::Field(field) => has_no_effects(&field.base),
        Expr::Unary(unary) => has_no_effects(&unary.expr),
        _ => false,
    }
}
