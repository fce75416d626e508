//! Lowers patterns, in `let`, assignments and `match`, to comparisons and reads of single parts.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Pat, RangeLimits, Result, Type, parse_quote, parse_quote_spanned};

use super::{Lowering, is_capitalised, reject_attributes, ungrouped};
use crate::tree::{Kind, Node, Statement, error, hidden};

const ADVICE: &str = "kernels do not support this pattern; use names, `_`, tuples, arrays and \
                      structs, and in a `match` also literals, constants, ranges and `|`";

impl Lowering {
    pub(super) fn local(&mut self, local: &syn::Local, out: &mut Vec<Statement>) -> Result<()> {
        reject_attributes(local)?;
        if let Some((keyword, _)) = local.init.as_ref().and_then(|init| init.diverge.as_ref()) {
            return error(keyword, "kernels have no `let … else`; use `if` or `match`");
        }
        let value = local.init.as_ref().map(|init| self.expr(&init.expr)).transpose()?;
        match &local.pat {
            Pat::Type(typed) => self.bind(&typed.pat, Some(&typed.ty), value, out),
            pattern => self.bind(pattern, None, value, out),
        }
    }

    pub(super) fn bind(
        &mut self,
        pattern: &Pat,
        ty: Option<&Type>,
        value: Option<Node>,
        out: &mut Vec<Statement>,
    ) -> Result<()> {
        let ty = ty.cloned().map(Box::new);
        if let Pat::Ident(syn::PatIdent { by_ref: None, subpat: None, ident, mutability, .. }) =
            pattern
        {
            let mutable = mutability.is_some();
            out.push(Statement::Let { name: ident.clone(), mutable, ty, value });
            return Ok(());
        }
        if value.is_none() {
            return error(pattern, "in a kernel, give this `let` a value");
        }
        let whole = hidden("whole", pattern.span());
        let Parts { bindings, .. } = Parts::of(pattern, whole.to_token_stream())?;
        out.push(Statement::Let { name: whole.clone(), mutable: false, ty, value });
        out.push(Statement::Check(quote!(let #pattern = #whole;)));
        for binding in bindings {
            let syn::Stmt::Local(local) = parse_quote!(#binding) else { unreachable!() };
            self.local(&local, out)?;
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, assign: &syn::ExprAssign) -> Result<Node> {
        let syn::ExprAssign { left, right, eq_token, .. } = assign;
        let span = eq_token.span;
        let (targets, is_tuple) = match ungrouped(left) {
            Expr::Infer(_) => return self.expr(&parse_quote_spanned!(span=> { #right; })),
            Expr::Tuple(tuple) => (tuple.elems.iter(), true),
            Expr::Array(array) => (array.elems.iter(), false),
            _ => {
                let (place, value) = (self.boxed(left)?, self.boxed(right)?);
                if !place.is_place() {
                    return error(left, "a kernel cannot assign to this; assign each part");
                }
                return Ok(Kind::Assign { place, value }.at(span));
            }
        };
        let parts: Vec<_> = (0..targets.len()).map(|i| hidden(&format!("part{i}"), span)).collect();
        let pattern = if is_tuple { quote!((#(#parts,)*)) } else { quote!([#(#parts),*]) };
        self.expr(&parse_quote_spanned!(span=> { let #pattern = #right; #(#targets = #parts;)* }))
    }

    /// A `match` is a chain of `if`s whose last arm needs no test, once rustc has checked that the
    /// arms cover every value.
    pub(super) fn choose(&mut self, choice: &syn::ExprMatch) -> Result<Node> {
        let span = choice.match_token.span;
        let subject = hidden("subject", choice.expr.span());
        let value = Some(self.expr(&choice.expr)?);
        let mut chain = None;
        for arm in choice.arms.iter().rev() {
            reject_attributes(arm)?;
            let Parts { tests, bindings, names } = Parts::of(&arm.pat, subject.to_token_stream())?;
            let (body, mut condition) = (&arm.body, all(&tests));
            let mut bound = quote!(#(#bindings)*);
            if let Some((_, guard)) = &arm.guard {
                // A name that only the guard, or only the body, uses is not an unused variable.
                bound.extend(quote!(#(#names;)*));
                condition = quote!(#condition && { #bound #guard });
            }
            chain = Some(match chain {
                Some(rest) => quote_spanned!(span=> if #condition { #bound #body } else { #rest }),
                None => quote_spanned!(span=> { #bound #body }),
            });
        }
        let Some(chain) = chain else { return error(choice, "this `match` needs an arm") };
        let arms = choice.arms.iter().map(|syn::Arm { pat, guard, body, .. }| {
            let guard = guard.as_ref().map(|_| quote!(if true));
            quote_spanned!(body.span()=> #pat #guard => {})
        });
        let statements = vec![
            Statement::Let { name: subject.clone(), mutable: false, ty: None, value },
            Statement::Check(quote_spanned!(span=> match #subject { #(#arms)* })),
        ];
        Ok(Kind::Block(statements, Some(self.boxed(&syn::parse2(chain)?)?)).at(span))
    }
}

/// What matching a pattern against a value comes to.
#[derive(Default)]
struct Parts {
    tests: Vec<TokenStream>,
    /// `let` statements.
    bindings: Vec<TokenStream>,
    names: Vec<syn::Ident>,
}

impl Parts {
    fn of(pattern: &Pat, value: TokenStream) -> Result<Self> {
        let mut parts = Self::default();
        parts.add(pattern, value)?;
        Ok(parts)
    }

    fn add(&mut self, pattern: &Pat, value: TokenStream) -> Result<()> {
        let span = pattern.span();
        match pattern {
            Pat::Wild(_) => {}
            Pat::Paren(inner) => self.add(&inner.pat, value)?,
            Pat::Ident(name) if name.by_ref.is_some() => return error(name.by_ref, ADVICE),
            Pat::Ident(syn::PatIdent { ident, mutability, subpat, .. })
                if !is_capitalised(&ident.clone().into()) =>
            {
                self.bindings.push(quote_spanned!(span=> let #mutability #ident = #value;));
                self.names.push(ident.clone());
                if let Some((_, inner)) = subpat {
                    self.add(inner, value)?;
                }
            }
            Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) => {
                self.tests.push(quote_spanned!(span=> #value == #pattern));
            }
            Pat::Range(syn::PatRange { start, limits, end, .. }) => {
                let closed = matches!(limits, RangeLimits::Closed(_));
                let below = if closed { quote!(<=) } else { quote!(<) };
                self.tests.extend(start.iter().map(|start| quote!(#value >= #start)));
                self.tests.extend(end.iter().map(|end| quote!(#value #below #end)));
            }
            Pat::Or(alternatives) => {
                let mut tests = Vec::new();
                for case in &alternatives.cases {
                    let parts = Self::of(case, value.clone())?;
                    if let Some(name) = parts.names.first() {
                        return error(name, "a kernel cannot bind inside `|`; write two arms");
                    }
                    tests.push(all(&parts.tests));
                }
                self.tests.push(quote!((#(#tests)||*)));
            }
            Pat::Tuple(syn::PatTuple { elems, .. })
            | Pat::TupleStruct(syn::PatTupleStruct { elems, .. })
            | Pat::Slice(syn::PatSlice { elems, .. }) => {
                if let Pat::Slice(_) = pattern {
                    let len = elems.len();
                    self.tests.push(quote_spanned!(span=> #value.len() == #len));
                }
                for (position, element) in elems.iter().enumerate() {
                    let position = Literal::usize_unsuffixed(position);
                    let part = match pattern {
                        Pat::Slice(_) => quote_spanned!(span=> #value[#position]),
                        _ => quote_spanned!(span=> (#value).#position),
                    };
                    self.add(element, part)?;
                }
            }
            Pat::Struct(structure) => {
                for syn::FieldPat { member, pat, .. } in &structure.fields {
                    self.add(pat, quote_spanned!(span=> (#value).#member))?;
                }
            }
            _ => return error(pattern, ADVICE),
        }
        Ok(())
    }
}

fn all(tests: &[TokenStream]) -> TokenStream {
    if tests.is_empty() { quote!(true) } else { quote!(#(#tests)&&*) }
}
