//! Rewrites a group kernel so that it lowers like any other.
//!
//! The kernel comes to own its `Group`. Each own-element parameter becomes a tile of all the group's
//! elements, from which a phase takes its item's.

use proc_macro2::{Ident, TokenTree};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, FnArg, ItemFn, Pat, Result, Stmt, Type, parse_quote, parse_quote_spanned};

use crate::function::ungrouped;
use crate::tree::{error, hidden, private};

/// Whether a parameter of this type is the work-item's own element, and if so the reference.
pub(crate) fn own_element(ty: &Type) -> Option<&syn::TypeReference> {
    let Type::Reference(reference) = ungrouped(ty) else { return None };
    (!matches!(ungrouped(&reference.elem), Type::Slice(_))).then_some(reference)
}

/// The first parameter must be `&mut Group<..>`.
pub(crate) fn rewrite(mut item: ItemFn) -> Result<ItemFn> {
    let (mut phases, mut borrow_group) = (Phases::default(), None::<Stmt>);
    for (position, input) in item.sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(syn::PatType { pat, ty, .. }) = input else { continue };
        let Some(syn::TypeReference { elem, mutability, .. }) = own_element(ty).cloned() else {
            continue;
        };
        let (variable, private) =
            (hidden(&format!("whole{position}"), pat.span()), private(ty.span()));
        if position == 0 {
            borrow_group = Some(parse_quote!(let #pat = &mut #variable;));
            (**pat, **ty) = (parse_quote!(mut #variable), *elem);
            continue;
        }
        let Pat::Ident(syn::PatIdent { ident: name, .. }) = &**pat else {
            return error(pat, "in a group kernel, give this parameter a plain name");
        };
        let take =
            if mutability.is_some() { quote!(__own_element_mut) } else { quote!(__own_element) };
        let item = hidden("item", name.span());
        let binding = parse_quote_spanned!(name.span()=> let #name = #variable.#take(#item););
        phases.elements.push((name.clone(), binding));
        (**pat, **ty) = (parse_quote!(#variable), parse_quote!(#private::Tile<#elem>));
    }
    phases.visit_block_mut(&mut item.block);
    item.block.stmts.splice(..0, borrow_group);
    phases.misuse.map_or(Ok(item), Err)
}

#[derive(Default)]
struct Phases {
    /// Each own element's name, and the statement that binds it in a phase.
    elements: Vec<(Ident, Stmt)>,
    misuse: Option<syn::Error>,
}

impl Phases {
    fn reject(&mut self, name: &Ident, advice: &str) {
        if self.elements.iter().any(|(element, _)| element == name) {
            let message = format!("`{name}` is each work-item's own element; {advice}");
            self.misuse.get_or_insert(syn::Error::new(name.span(), message));
        }
    }
}

/// Visits what lies between phases.
impl VisitMut for Phases {
    fn visit_expr_closure_mut(&mut self, phase: &mut syn::ExprClosure) {
        let (pattern, body) = (phase.inputs.to_token_stream(), &phase.body);
        let is_used =
            |name| mentions(body.to_token_stream(), name) && !mentions(pattern.clone(), name);
        let used = self.elements.iter().filter(|(name, _)| is_used(name));
        let bindings = used.map(|(_, binding)| binding);
        *phase.body = parse_quote_spanned!(body.span()=> { #(#bindings)* #body });
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(path) if let Some(name) = path.path.get_ident() => {
                self.reject(name, "use it inside `group.each(|item| ..)`");
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.reject(&pattern.ident, "between phases, give this variable another name");
        visit_mut::visit_pat_ident_mut(self, pattern);
    }
}

fn mentions(tokens: proc_macro2::TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}
