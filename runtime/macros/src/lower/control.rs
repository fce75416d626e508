//! Lowers branches and loops to `If`, `Loop`, and scopes that `Exit` leaves.

use proc_macro2::{Ident, Span};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Expr, Lifetime, RangeLimits, Result, parse_quote_spanned};

use super::operations::ADVANCE;
use super::{Lowering, ungrouped};
use crate::tree::{Kind, Label, Node, error, hidden};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TargetKind {
    Function,
    Block,
    Loop,
    Iteration,
}

pub(super) struct Target {
    kind: TargetKind,
    name: Option<Lifetime>,
    /// Given out by the first exit.
    label: Option<Label>,
}

impl Lowering {
    pub(super) fn scope(
        &mut self,
        kind: TargetKind,
        name: Option<&syn::Label>,
        body: impl FnOnce(&mut Self) -> Result<Node>,
    ) -> Result<Node> {
        self.targets.push(Target { kind, name: name.map(|label| label.name.clone()), label: None });
        let body = body(self)?;
        let span = body.span;
        Ok(match self.targets.pop().and_then(|target| target.label) {
            Some(label) => Kind::Scope(label, body.into()).at(span),
            None => body,
        })
    }

    pub(super) fn exit(
        &mut self,
        kind: TargetKind,
        name: Option<&Lifetime>,
        value: Option<&Expr>,
        span: Span,
    ) -> Result<Kind> {
        let value = value.map_or_else(|| Ok(Node::unit(span)), |value| self.expr(value))?;
        let leaves_block = kind == TargetKind::Loop && name.is_some();
        let target = self.targets.iter_mut().rfind(|target| {
            (target.kind == kind || leaves_block && target.kind == TargetKind::Block)
                && name.is_none_or(|name| target.name.as_ref() == Some(name))
        });
        let target = target.ok_or_else(|| syn::Error::new(span, "no such loop encloses this"))?;
        self.labels += 1;
        Ok(Kind::Exit(*target.label.get_or_insert(Label(self.labels)), value.into()))
    }

    pub(super) fn labelled_block(&mut self, block: &syn::ExprBlock) -> Result<Node> {
        self.scope(TargetKind::Block, block.label.as_ref(), |this| this.block(&block.block))
    }

    pub(super) fn branch(&mut self, branch: &syn::ExprIf) -> Result<Kind> {
        Ok(Kind::If {
            condition: self.boxed(&branch.cond)?,
            then: self.block(&branch.then_branch)?.into(),
            otherwise: match &branch.else_branch {
                Some((_, otherwise)) => self.boxed(otherwise)?,
                None => Node::unit(branch.if_token.span).into(),
            },
        })
    }

    pub(super) fn repeat(&mut self, name: Option<&syn::Label>, body: &Block) -> Result<Node> {
        self.scope(TargetKind::Loop, name, |this| {
            let iteration = this.scope(TargetKind::Iteration, name, |this| this.block(body))?;
            Ok(Kind::Loop(iteration.into()).at(body.span()))
        })
    }

    pub(super) fn repeat_while(&mut self, repeat: &syn::ExprWhile) -> Result<Node> {
        let syn::ExprWhile { label, cond, body, while_token, .. } = repeat;
        self.expr(&parse_quote_spanned!(while_token.span=>
            #label loop { if #cond #body else { break } }
        ))
    }

    pub(super) fn repeat_for(&mut self, repeat: &syn::ExprForLoop) -> Result<Node> {
        let syn::ExprForLoop { label, pat, expr, body, .. } = repeat;
        let span = expr.span();
        let Progression { start, end, inclusive, adapters } = Progression::parse(expr)?;
        let [next, last, more, left, step, factor] =
            ["next", "end", "more", "left", "step", "factor"].map(|name| hidden(name, span));
        let advance = Ident::new(ADVANCE, span);
        let bounds = quote_spanned!(span=> let mut #next = #start; let #last = #end;);
        if !inclusive && adapters.is_empty() {
            return self.expr(&parse_quote_spanned!(span=> {
                #bounds
                #label while #next < #last {
                    let #pat = #next;
                    #next = #next.#advance(1);
                    #body
                }
            }));
        }

        // Counting the steps that are left cannot overflow, as comparing with the end could.
        let (below, excluded) =
            if inclusive { (quote!(<=), quote!(0)) } else { (quote!(<), quote!(1)) };
        let adapters = adapters.iter().map(|adapter| match adapter {
            Adapter::Reverse => quote_spanned!(span=>
                #next = #next.#advance(#left * #step);
                let #step = #step.wrapping_neg();
            ),
            Adapter::StepBy(by) => quote_spanned!(span=>
                let #factor: usize = #by;
                #left = #left / #factor as u64;
                let #step = #step * #factor as u64;
            ),
        });
        self.expr(&parse_quote_spanned!(span=> {
            #bounds
            let mut #more = #next #below #last;
            let mut #left = #last as u64 - #next as u64 - #excluded;
            let #step = 1u64;
            #(#adapters)*
            #label while #more {
                let #pat = #next;
                #more = #left != 0;
                #left = #left - 1;
                #next = #next.#advance(#step);
                #body
            }
        }))
    }
}

/// What a `for` loop can run over.
struct Progression<'a> {
    start: &'a Expr,
    end: &'a Expr,
    inclusive: bool,
    adapters: Vec<Adapter<'a>>,
}

enum Adapter<'a> {
    Reverse,
    StepBy(&'a Expr),
}

impl<'a> Progression<'a> {
    fn parse(expr: &'a Expr) -> Result<Self> {
        const ADVICE: &str = "a kernel's `for` runs over `a..b` or `a..=b`, with `.rev()` and \
                              `.step_by(n)` if needed; for a slice, use `0..x.len()` and index it";
        match ungrouped(expr) {
            Expr::Range(syn::ExprRange { start: Some(start), end: Some(end), limits, .. }) => {
                let inclusive = matches!(limits, RangeLimits::Closed(_));
                Ok(Self { start, end, inclusive, adapters: Vec::new() })
            }
            Expr::MethodCall(call) => {
                let adapter = match (call.method.to_string().as_str(), call.args.len()) {
                    ("rev", 0) => Adapter::Reverse,
                    ("step_by", 1) => Adapter::StepBy(&call.args[0]),
                    _ => return error(&call.method, ADVICE),
                };
                let mut progression = Self::parse(&call.receiver)?;
                progression.adapters.push(adapter);
                Ok(progression)
            }
            _ => error(expr, ADVICE),
        }
    }
}
