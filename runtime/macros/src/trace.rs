//! Writes the core tree as Rust that describes itself to the runtime's `Tracer`.
//!
//! Where the native form has a `T`, this form has a `Traced<T>`. A *probe* is a closure that is
//! never called: it repeats a piece of the native form, so that rustc works out the same type.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Type, parse_quote};

use crate::tree::{Kind, Label, Node, Statement, hidden, private};

/// The variable that holds the `&Tracer`.
pub(crate) fn tracer(span: Span) -> Ident {
    hidden("tracer", span)
}

/// `Traced<ty>`. The native form checks borrows, so here every reference is shared and static.
pub(crate) fn traced(ty: &Type) -> TokenStream {
    struct Unborrow;
    impl VisitMut for Unborrow {
        fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
            (reference.mutability, reference.lifetime) = (None, Some(parse_quote!('static)));
            visit_mut::visit_type_reference_mut(self, reference);
        }
    }
    let (private, mut ty) = (private(Span::call_site()), ty.clone());
    Unborrow.visit_type_mut(&mut ty);
    quote!(#private::Traced<#ty>)
}

/// The node's value at this point of the program.
pub(crate) fn value(node: &Node) -> TokenStream {
    let (tracer, private, expr) = (tracer(node.span), private(node.span), expr(node));
    if node.is_place() {
        quote_spanned!(node.span=> #private::Tracer::read(#tracer, #expr))
    } else {
        expr
    }
}

/// Where the node's value is kept.
fn place(node: &Node) -> TokenStream {
    let (tracer, expr) = (tracer(node.span), expr(node));
    if node.is_place() { expr } else { quote_spanned!(node.span=> #tracer.variable("", #expr)) }
}

fn expr(node: &Node) -> TokenStream {
    let span = node.span;
    let (tracer, private) = (tracer(span), private(span));
    // rustc would report an expression that starts with a hidden name at the attribute.
    let call = |method: &str, arguments: &[TokenStream]| {
        let method = Ident::new(method, span);
        quote_spanned!(span=> #private::Tracer::#method(#tracer, #(#arguments),*))
    };
    let deferred = |node| {
        let node = value(node);
        quote_spanned!(span=> || #node)
    };
    match &node.kind {
        Kind::Constant(tokens) => call("constant", &[quote!(#tokens)]),
        Kind::Name(name) => call("name", &[quote_spanned!(span=> &#name)]),
        Kind::Scalar(inner) => call("scalar", &[value(inner)]),
        Kind::Operation(operation, operands) => {
            let Evaluated { definitions, ids, probes } = Evaluated::new(operands.iter(), span);
            let (name, function) = (&operation.name, operation.function());
            let applied = call(
                if operation.divides { "divide" } else { "apply" },
                &[
                    quote_spanned!(span=> #private::operations::#name::CUDA),
                    quote!(&[#(#ids),*]),
                    quote_spanned!(span=> || #function(#(#probes),*)),
                ],
            );
            quote_spanned!(span=> { #definitions #applied })
        }
        Kind::Call(callee, arguments) => {
            let (generics, arguments) = (&callee.generics, arguments.iter().map(value));
            let function = callee.item(quote_spanned!(span=> trace #generics));
            quote_spanned!(span=> #function(#tracer, #(#arguments),*))
        }
        Kind::Aggregate(shape, fields) => {
            let Evaluated { definitions, ids, probes } =
                Evaluated::new(fields.iter().map(|(_, field)| field), span);
            let members = fields.iter().map(|(member, _)| member);
            let names = members.clone().map(name_of);
            let probe = shape.build(members.zip(probes), span);
            let built = call("aggregate", &[quote!(&[#((#names, #ids)),*]), quote!(|| #probe)]);
            quote_spanned!(span=> { #definitions #built })
        }
        Kind::Repeat(element, len) => call("replicate", &[value(element), quote!([(); #len])]),
        Kind::Field(base, member) => {
            let whole = hidden("whole", span);
            let probe = quote_spanned!(span=> |#whole| &#whole.#member);
            let (base, name) = (place(base), name_of(member));
            quote_spanned!(member.span()=>
                #tracer.field::<{ #private::field_key(#name) }, _, _>(#base, #name, #probe)
            )
        }
        Kind::Index(base, index) => call("index", &[place(base), value(index)]),
        Kind::Extent(base, _) => call("extent", &[place(base)]),
        Kind::Deref(reference) => call("dereference", &[value(reference)]),
        Kind::Borrow { place: borrowed, .. } => call("borrow", &[place(borrowed)]),
        Kind::Assign { place: target, value: assigned } => {
            call("assign", &[value(assigned), place(target)])
        }
        Kind::Block(statements, tail) => {
            let statements = statements.iter().map(statement);
            let tail = match tail {
                Some(tail) => value(tail),
                None if node.diverges() => call("unassigned", &[quote!("")]),
                None => call("constant", &[quote!(())]),
            };
            quote_spanned!(span=> { #(#statements)* #tail })
        }
        Kind::If { condition, then, otherwise } => {
            call("branch", &[value(condition), deferred(then), deferred(otherwise)])
        }
        Kind::Loop(body) => call("repeat", &[deferred(body)]),
        Kind::Scope(label, body) => {
            let (label, body) = (variable(*label), value(body));
            call("scope", &[quote_spanned!(span=> |#label| #body)])
        }
        Kind::Exit(label, result) => {
            call("exit", &[variable(*label).to_token_stream(), value(result)])
        }
        Kind::Unsafe(body) => value(body),
        Kind::Phase(item, body) => {
            let body = value(body);
            quote_spanned!(span=> |#item| #body)
        }
    }
}

fn statement(statement: &Statement) -> TokenStream {
    match statement {
        Statement::Let { name, mutable, ty, value: initial } => {
            let span = name.span();
            let (tracer, text) = (tracer(span), name_of(name));
            let ty = ty.as_deref().map(traced).into_iter();
            let initial = match initial.as_ref().map(value) {
                None => quote_spanned!(span=> unassigned(#text)),
                Some(initial) if *mutable => quote_spanned!(span=> variable(#text, #initial)),
                Some(initial) => quote_spanned!(span=> bind(#text, #initial)),
            };
            quote_spanned!(span=> let #name #(: #ty)* = #tracer.#initial;)
        }
        Statement::Discard(node) => {
            let ty = node.diverges().then(|| traced(&parse_quote!(()))).into_iter();
            let node = value(node);
            quote!(let _ #(: #ty)* = #node;)
        }
        Statement::Item(item) => item.clone(),
        Statement::Check(_) => TokenStream::new(),
    }
}

/// Operands, evaluated in order into variables.
struct Evaluated {
    definitions: TokenStream,
    ids: Vec<TokenStream>,
    probes: Vec<TokenStream>,
}

impl Evaluated {
    fn new<'a>(operands: impl Iterator<Item = &'a Node>, span: Span) -> Self {
        let mut evaluated = Self { definitions: quote!(), ids: Vec::new(), probes: Vec::new() };
        for (position, operand) in operands.enumerate() {
            let name = hidden(&format!("operand{position}"), operand.span);
            let (private, value) = (private(operand.span), value(operand));
            evaluated.definitions.extend(quote_spanned!(span=> let #name = #value;));
            evaluated.ids.push(quote_spanned!(span=> #name.id()));
            evaluated.probes.push(quote_spanned!(operand.span=> #private::Traced::probe(#name)));
        }
        evaluated
    }
}

fn variable(Label(number): Label) -> Ident {
    hidden(&format!("scope{number}"), Span::call_site())
}

/// The text of a variable's or a field's name.
pub(crate) fn name_of(name: &impl ToTokens) -> String {
    name.to_token_stream().to_string().trim_start_matches("r#").to_owned()
}
