//! Expands `#[device_fn]`: the plain function, and a hidden type of the same name that holds both
//! forms. Types and functions have separate namespaces, so one `use` imports the two together.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{ItemFn, Result, ReturnType, parse_quote};

use crate::function::{Function, native_attributes, trace_attributes};
use crate::trace::{traced, tracer};
use crate::tree::{Callee, error, private};

pub(crate) fn expand(item: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, .. } = &item;
    let syn::Signature { ident: name, generics, output, .. } = sig;
    let Function { parameters, native, trace, callees } = Function::new(&item)?;
    if let Some(callee) = callees.iter().find(|callee| callee.path.is_ident(name)) {
        return error(&callee.path, "a `#[device_fn]` cannot be recursive; use a loop");
    }
    let acyclic = callees.iter().map(|it| it.item(quote_spanned!(it.path.span()=> NOT_RECURSIVE)));

    let result = match output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    let names: Vec<_> = parameters.iter().map(|parameter| &parameter.name).collect();
    let variables: Vec<_> = parameters.iter().map(|parameter| &parameter.variable).collect();
    let types: Vec<_> = parameters.iter().map(|parameter| &parameter.ty).collect();
    let (traced_types, traced_result) = (types.iter().map(|ty| traced(ty)), traced(&result));
    let passed_on = generics.params.iter().filter_map(|parameter| match parameter {
        syn::GenericParam::Type(ty) => Some(&ty.ident),
        syn::GenericParam::Const(constant) => Some(&constant.ident),
        syn::GenericParam::Lifetime(_) => None,
    });
    let where_clause = &generics.where_clause;
    let lint_levels = attrs.iter().filter(|attribute| attribute.path().is_ident("allow"));
    let (private, tracer) = (private(Span::call_site()), tracer(Span::call_site()));
    let (native_attributes, trace_attributes) = (native_attributes(), trace_attributes());
    Ok(quote! {
        #(#attrs)*
        #[allow(dead_code, clippy::too_many_arguments, clippy::used_underscore_binding)]
        #vis fn #name #generics(#(#names: #types),*) #output #where_clause {
            #private::or_panic(#name::native::<#(#passed_on),*>(#(#names),*))
        }

        #[doc(hidden)]
        #[allow(non_camel_case_types, missing_debug_implementations)]
        #vis enum #name {}

        #[doc(hidden)]
        // A helper that only plain Rust calls must not warn in its user's crate.
        #[allow(dead_code)]
        #(#lint_levels)*
        impl #name {
            // Helpers are inlined into kernels. rustc refuses a cycle of these constants.
            #[allow(unused, clippy::all)]
            #vis const NOT_RECURSIVE: () = { #(let () = #acyclic;)* };

            #vis fn diverge(_: #private::Marked) -> ! {
                ::core::unreachable!()
            }

            #native_attributes
            #vis fn native #generics(#(#variables: #types),*)
                -> ::core::result::Result<#result, #private::Fault> #where_clause
            {
                #native
            }

            #trace_attributes
            #vis fn trace #generics(#tracer: &#private::Tracer, #(#variables: #traced_types),*)
                -> #traced_result #where_clause
            {
                #trace
            }
        }

        const _: () = #name::NOT_RECURSIVE;
    })
}

/// Dead code that adds advice to rustc's bare "cannot find" for a callee without the attribute. If
/// `diverge` does not resolve, the inner block does not diverge, and so has the wrong type.
pub(crate) fn require_attribute(callee: &Callee) -> TokenStream {
    let span = callee.path.segments.last().span();
    let (private, diverge) = (private(span), callee.item(quote_spanned!(span=> diverge)));
    quote_spanned! {span=>
        if false {
            #diverge(#private::require_device_fn({ #diverge(#private::Marked); }));
        }
    }
}
