//! Derives `DeviceType`, which describes a struct to the CUDA printer.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Meta, Result, Token, parse_quote};

use crate::trace::name_of;
use crate::tree::{error, private};

pub(crate) fn expand(mut item: DeriveInput) -> Result<TokenStream> {
    let fields = match &item.data {
        Data::Struct(data) if !data.fields.is_empty() => &data.fields,
        _ => return error(&item.ident, "`DeviceType` needs a struct with at least one field"),
    };
    check_layout(&item)?;

    let members: Vec<_> = fields.members().collect();
    let member_names: Vec<_> = members.iter().map(name_of).collect();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let bounds = &mut item.generics.make_where_clause().predicates;
    bounds.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    for ty in &types {
        bounds.push(parse_quote!(#ty: ::anabranch::DeviceType));
    }
    let (impl_generics, type_generics, where_clause) = item.generics.split_for_impl();
    let (name, name_text) = (&item.ident, name_of(&item.ident));
    let private = private(Span::call_site());
    let own_fields = member_names.iter().zip(&types).map(|(member, ty)| {
        quote! {
            #[diagnostic::do_not_recommend]
            impl #impl_generics #private::HasField<{ #private::field_key(#member) }, #ty>
                for #name #type_generics #where_clause {}
        }
    });
    Ok(quote! {
        #(#own_fields)*

        // SAFETY: the fields are listed in order, and laid out as in C, where none is empty.
        unsafe impl #impl_generics #private::Typed for #name #type_generics #where_clause {
            fn describe() -> #private::Type {
                #(#private::require_size::<#types>();)*
                #private::Type::structure::<Self>(
                    #name_text,
                    &[#((#member_names, <#types as #private::Typed>::describe())),*],
                )
            }
        }

        impl #impl_generics ::anabranch::DeviceType for #name #type_generics #where_clause {
            fn to_constant(&self) -> #private::Constant {
                #private::Constant::aggregate::<Self>(
                    [#(::anabranch::DeviceType::to_constant(&self.#members)),*],
                )
            }
        }
    })
}

/// The struct is declared to CUDA field by field, so it must be laid out as C would.
fn check_layout(item: &DeriveInput) -> Result<()> {
    let mut as_in_c = false;
    for attribute in item.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        for hint in attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)? {
            if hint.path().is_ident("packed") {
                return error(hint, "a GPU cannot load unaligned fields; remove `packed`");
            }
            as_in_c |= hint.path().is_ident("C") || hint.path().is_ident("transparent");
        }
    }
    if as_in_c { Ok(()) } else { error(&item.ident, "`DeviceType` needs `#[repr(C)]`") }
}
