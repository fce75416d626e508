//! Writes the core tree as the Rust that the CPU runs. A fault leaves through `?`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Lifetime;

use crate::tree::{Kind, Label, Node, Statement, hidden, private};

/// The body of a function that returns `Result<_, Fault>`.
pub(crate) fn body(node: &Node) -> TokenStream {
    let (private, node) = (private(Span::call_site()), value(node));
    quote! {
        use #private::Indexable as _;
        ::core::result::Result::Ok(#node)
    }
}

fn value(node: &Node) -> TokenStream {
    expr(node, false)
}

/// `written` says that the node is a place that is assigned or mutably borrowed.
fn expr(node: &Node, written: bool) -> TokenStream {
    let span = node.span;
    let private = private(span);
    match &node.kind {
        Kind::Constant(tokens) => quote_spanned!(span=> (#tokens)),
        Kind::Name(name) => name.clone(),
        Kind::Scalar(inner) => {
            let inner = value(inner);
            quote_spanned!(span=> #private::scalar(&#inner))
        }
        Kind::Operation(operation, operands) => {
            let (function, operands) = (operation.function(), operands.iter().map(value));
            if operation.divides {
                quote_spanned!(span=> #private::divide(#function, #(#operands),*)?)
            } else {
                quote_spanned!(span=> #function(#(#operands),*))
            }
        }
        Kind::Call(callee, arguments) => {
            let (generics, arguments) = (&callee.generics, arguments.iter().map(value));
            let function = callee.item(quote_spanned!(span=> native #generics));
            quote_spanned!(span=> #function(#(#arguments),*)?)
        }
        Kind::Aggregate(shape, fields) => {
            shape.build(fields.iter().map(|(member, field)| (member, value(field))), span)
        }
        Kind::Repeat(element, len) => {
            let element = value(element);
            quote_spanned!(span=> [#element; #len])
        }
        Kind::Field(base, member) => {
            let base = expr(base, written);
            quote_spanned!(span=> (#base).#member)
        }
        Kind::Index(base, index) => {
            let (base, index) = (expr(base, written), value(index));
            if written {
                quote_spanned!(span=> (*#base.written_element(#index)?))
            } else {
                quote_spanned!(span=> (*#base.checked_element(#index)?))
            }
        }
        Kind::Extent(base, method) => {
            let base = value(base);
            quote_spanned!(span=> #base.#method())
        }
        Kind::Deref(reference) => {
            let reference = expr(reference, written);
            quote_spanned!(span=> (*#reference))
        }
        Kind::Borrow { mutable, place } => {
            let (place, mutable) = (expr(place, *mutable), mutable.then(|| quote!(mut)));
            quote_spanned!(span=> (&#mutable #place))
        }
        Kind::Assign { place, value: assigned } => {
            let (place, assigned) = (expr(place, true), value(assigned));
            quote_spanned!(span=> (#place = #assigned))
        }
        Kind::Block(statements, tail) => {
            let (statements, tail) = (statements.iter().map(statement), tail.as_deref().map(value));
            quote_spanned!(span=> ({ #(#statements)* #tail }))
        }
        Kind::If { condition, then, otherwise } => {
            let [condition, then, otherwise] = [condition, then, otherwise].map(|node| value(node));
            quote_spanned!(span=> (if #condition { #then } else { #otherwise }))
        }
        Kind::Loop(body) => {
            let body = value(body);
            quote_spanned!(span=> (loop { #body }))
        }
        Kind::Scope(label, body) => {
            let (label, body) = (lifetime(*label), value(body));
            quote_spanned!(span=> (#label: { #body }))
        }
        Kind::Exit(label, result) => {
            let (label, result) = (lifetime(*label), value(result));
            quote_spanned!(span=> (break #label #result))
        }
        Kind::Unsafe(body) => {
            let body = value(body);
            quote_spanned!(span=> (unsafe { #body }))
        }
        Kind::Phase(item, body) => {
            let body = value(body);
            quote_spanned!(span=> #[inline(always)] |#item| ::core::result::Result::Ok(#body))
        }
    }
}

fn statement(statement: &Statement) -> TokenStream {
    match statement {
        Statement::Let { name, mutable, ty, value: initial } => {
            let mutable = mutable.then(|| quote_spanned!(name.span()=> mut));
            let (ty, initial) = (ty.iter(), initial.iter().map(value));
            quote!(let #mutable #name #(: #ty)* #(= #initial)*;)
        }
        Statement::Discard(node) => {
            let node = value(node);
            quote!(_ = #node;)
        }
        Statement::Item(item) => item.clone(),
        // What the check moves is still there afterwards, since control never comes back from it.
        Statement::Check(check) => quote!(#[allow(unused)] { if false { #check loop {} } };),
    }
}

fn lifetime(Label(number): Label) -> Lifetime {
    let span = Span::call_site();
    Lifetime { apostrophe: span, ident: hidden(&format!("scope{number}"), span) }
}
