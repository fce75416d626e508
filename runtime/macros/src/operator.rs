//! Expands `#[operator]`: a `#[device_fn]` whose hidden type is an `Operator` too.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{ItemFn, MetaNameValue, Result, ReturnType};

use crate::device_fn;
use crate::tree::{error, private};

pub(crate) fn expand(arguments: TokenStream, item: ItemFn) -> Result<TokenStream> {
    let syn::Signature { ident: name, generics, inputs, output, .. } = &item.sig;
    let setting = syn::parse2::<MetaNameValue>(arguments).ok();
    let Some(identity) = setting.filter(|it| it.path.is_ident("identity")).map(|it| it.value)
    else {
        return error(
            name,
            "name the value that changes nothing, as in `#[operator(identity = 0)]`",
        );
    };
    let (ReturnType::Type(_, ty), 2) = (output, inputs.len()) else {
        return error(name, "an operator takes two values and returns a third, all of one type");
    };
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let (private, helper) = (private(Span::call_site()), device_fn::expand(item.clone())?);
    Ok(quote! {
        #helper

        impl #impl_generics ::anabranch::Operator<#ty> for #name #where_clause {
            #[inline(always)]
            fn identity() -> #ty {
                // No code of the user's may panic or vary within a launch.
                const { #identity }
            }

            #[inline(always)]
            fn native(left: #ty, right: #ty) -> ::core::result::Result<#ty, #private::Fault> {
                #name::native(left, right)
            }

            fn trace(
                tracer: &#private::Tracer,
                left: #private::Traced<#ty>,
                right: #private::Traced<#ty>,
            ) -> #private::Traced<#ty> {
                #name::trace(tracer, left, right)
            }
        }
    })
}
