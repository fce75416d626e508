//! Lowers the methods of groups, atomics, scatters and reductions to the runtime's `method` module.

use std::mem;

use proc_macro2::{Ident, Span};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, PathArguments, Result, parse_quote, parse_quote_spanned};

use super::control::TargetKind;
use super::{Lowering, ungrouped};
use crate::tree::{Callee, Kind, Node, error, hidden, private};

/// How a method's receiver and arguments reach its function.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// As they are.
    Plain,
    /// The receiver is borrowed.
    Tile,
    /// The whole group takes part, and the first argument is borrowed.
    Values,
    /// Like `Values`, with an operator.
    Combining,
    /// Like `Values`, and the result is local memory.
    Share,
    /// The whole group takes part, the argument is a constant, and the result is local memory.
    Local,
}

const UNSAFE_METHODS: [&str; 5] =
    ["local_uninit", "write", "write_unchecked", "read_unchecked", "store_unchecked"];

/// The form of a method, and how many arguments it takes.
fn signature(method: &str) -> Option<(Form, usize)> {
    Some(match method.strip_prefix("sub_group_").unwrap_or(method) {
        "reduce" | "inclusive_scan" | "exclusive_scan" => (Form::Combining, 1),
        "broadcast" => (Form::Values, 2),
        _ => match method {
            "index" | "is_in_range" | "stop_if_failed" | "to_raw_bits" => (Form::Plain, 0),
            "id" | "groups" | "local_id" | "global_id" | "combine" | "load" | "load_acquire"
            | "read_unchecked" => (Form::Plain, 1),
            "store" | "store_release" | "store_unchecked" | "swap" | "write"
            | "write_unchecked" | "fetch_add" | "fetch_sub" | "fetch_min" | "fetch_max"
            | "fetch_and" | "fetch_or" | "fetch_xor" => (Form::Plain, 2),
            "compare_and_swap" => (Form::Plain, 3),
            "__own_element" | "__own_element_mut" => (Form::Tile, 1),
            "share" => (Form::Share, 1),
            "local" | "local_uninit" | "local_atomics" => (Form::Local, 1),
            _ => return None,
        },
    })
}

fn function(name: &str, generics: PathArguments, span: Span) -> Callee {
    let (private, name) = (private(span), Ident::new(name.trim_start_matches('_'), span));
    Callee { path: parse_quote_spanned!(span=> #private::method::#name), generics }
}

fn borrowed(node: Node) -> Node {
    let span = node.span;
    Kind::Borrow { mutable: false, place: node.into() }.at(span)
}

impl Lowering {
    /// Lowers one of these methods, or returns `None` if `call` is no such.
    pub(super) fn teamwork(&mut self, call: &syn::ExprMethodCall) -> Result<Option<Node>> {
        let syn::ExprMethodCall { receiver, method, args, turbofish, .. } = call;
        let (name, span) = (method.to_string(), method.span());
        match name.as_str() {
            "each" => return self.phase(call).map(Some),
            "barrier" => {
                return error(
                    method,
                    "each phase ends in a barrier; end this `each` and start another",
                );
            }
            _ => {}
        }
        let Some((form, arity)) = signature(&name) else { return Ok(None) };
        if args.len() != arity {
            return error(
                method,
                format!("`{name}` takes {arity} argument(s); see docs/kernels.md"),
            );
        }
        self.unsafe_calls += usize::from(UNSAFE_METHODS.contains(&name.as_str()));
        let generics = match (form, turbofish.as_ref().map(|list| &list.args)) {
            (Form::Combining, Some(operator)) => Some(quote!(#operator, _)),
            (Form::Combining, None) => {
                return error(method, format!("name the operator, as in `{name}::<Sum>(values)`"));
            }
            (_, given) => given.map(ToTokens::to_token_stream),
        };
        let generics = generics.map_or(PathArguments::None, |list| {
            PathArguments::AngleBracketed(parse_quote_spanned!(span=> ::<#list>))
        });
        let mut operands = vec![match form {
            Form::Plain => self.expr(receiver)?,
            Form::Tile => borrowed(self.expr(receiver)?),
            _ => self.members(call)?,
        }];
        for (position, argument) in args.iter().enumerate() {
            operands.push(match (form, position) {
                (Form::Local, _) => {
                    Kind::Constant(quote_spanned!(argument.span()=> const { #argument })).at(span)
                }
                (Form::Values | Form::Combining | Form::Share, 0) => borrowed(self.expr(argument)?),
                _ => self.expr(argument)?,
            });
        }
        let node = Kind::Call(function(&name, generics, span), operands).at(span);
        Ok(Some(if matches!(form, Form::Share | Form::Local) { borrowed(node) } else { node }))
    }

    /// Lowers `O::identity()`, `O::combine(a, b)` or `T::from_raw_bits(word)`, if `call` is one.
    pub(super) fn associated(&mut self, call: &syn::ExprCall) -> Result<Option<Node>> {
        let Expr::Path(syn::ExprPath { qself: None, path, .. }) = ungrouped(&call.func) else {
            return Ok(None);
        };
        let (2, Some(owner), Some(method)) =
            (path.segments.len(), path.segments.first(), path.segments.last())
        else {
            return Ok(None);
        };
        // Anything else is a helper in a module.
        let is_type = owner.ident.to_string().starts_with(char::is_uppercase);
        let (name, generics) = match method.ident.to_string().as_str() {
            "identity" if is_type => ("operator_identity", parse_quote!(::<#owner, _>)),
            "combine" if is_type => ("operator_combine", parse_quote!(::<#owner, _>)),
            "from_raw_bits" => ("from_raw_bits", parse_quote!(::<#owner>)),
            _ => return Ok(None),
        };
        let callee = function(name, PathArguments::AngleBracketed(generics), method.span());
        let arguments = call.args.iter().map(|argument| self.expr(argument));
        Ok(Some(Kind::Call(callee, arguments.collect::<Result<_>>()?).at(method.span())))
    }

    pub(super) fn unsafe_block(&mut self, block: &syn::ExprUnsafe) -> Result<Kind> {
        let calls_before = self.unsafe_calls;
        let body = self.block(&block.block);
        if self.unsafe_calls == calls_before {
            let advice = format!(
                "in a kernel, `unsafe` is only for `{}`; it reaches memory only through its parameters",
                UNSAFE_METHODS.join("`, `")
            );
            return error(block.unsafe_token, advice);
        }
        Ok(Kind::Unsafe(body?.into()))
    }

    /// The receiver of a method that the whole group must reach together.
    fn members(&mut self, call: &syn::ExprMethodCall) -> Result<Node> {
        let (method, span) = (&call.method, call.receiver.span());
        if self.is_in_phase {
            let advice = "end this phase, and return from it what each work-item has to give";
            return error(method, format!("the whole group calls `{method}` together; {advice}"));
        }
        let group = vec![self.expr(&call.receiver)?];
        Ok(Kind::Call(function("members", PathArguments::None, span), group).at(span))
    }

    fn phase(&mut self, call: &syn::ExprMethodCall) -> Result<Node> {
        let (members, span) = (self.members(call)?, call.method.span());
        let closure = match call.args.first().map(ungrouped) {
            Some(Expr::Closure(closure)) if call.args.len() == 1 && closure.inputs.len() == 1 => {
                closure
            }
            _ => return error(&call.method, "write a phase as `group.each(|item| ..)`"),
        };
        let (item, mut statements) = (hidden("item", span), Vec::new());
        let value = Some(Kind::Name(item.to_token_stream()).at(span));
        match &closure.inputs[0] {
            syn::Pat::Type(typed) => {
                self.bind(&typed.pat, Some(&typed.ty), value, &mut statements)?
            }
            pattern => self.bind(pattern, None, value, &mut statements)?,
        }
        // No jump leaves a phase, and `return` ends it for one item.
        let outer = mem::take(&mut self.targets);
        self.is_in_phase = true;
        let body = self.scope(TargetKind::Function, None, |this| this.expr(&closure.body))?;
        (self.targets, self.is_in_phase) = (outer, false);
        let body = Kind::Block(statements, Some(body.into())).at(closure.body.span()).into();
        let result = match &closure.output {
            syn::ReturnType::Default => quote!(_),
            syn::ReturnType::Type(_, ty) => ty.to_token_stream(),
        };
        let callee =
            function("each", PathArguments::AngleBracketed(parse_quote!(::<#result>)), span);
        Ok(Kind::Call(callee, vec![members, Kind::Phase(item, body).at(span)]).at(span))
    }
}
