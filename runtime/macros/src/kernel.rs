//! Expands `#[kernel]`: a function that packs its arguments, around an implementation of `Kernel`.

use proc_macro2::{Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericArgument, ItemFn, PathArguments, Result, ReturnType, Type, parse_quote};

use crate::function::{Function, Parameter, native_attributes, trace_attributes, ungrouped};
use crate::group::{self, own_element};
use crate::trace::{name_of, tracer};
use crate::tree::{error, hidden, private};

pub(crate) fn expand(item: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, .. } = &item;
    if let ReturnType::Type(_, ty) = &sig.output {
        return error(ty, "a kernel returns nothing; write results through a `&mut T` parameter");
    }
    if let Some(lifetime) = sig.generics.lifetimes().next() {
        return error(lifetime, "a kernel has no lifetime parameters; leave lifetimes out");
    }
    let parameters = Parameter::all(sig)?;
    if let Some(late) = parameters.iter().skip(1).find(|it| !matches!(group_size(&it.ty), Ok(None)))
    {
        return error(
            &late.ty,
            "the group must be the kernel's first parameter, in place of an `Id`",
        );
    }
    let group = parameters.first().map(|first| group_size(&first.ty)).transpose()?.flatten();
    let lowered = if group.is_some() { group::rewrite(item.clone())? } else { item.clone() };
    let Function { native, trace, .. } = Function::new(&lowered)?;

    let span = Span::call_site();
    let mut generics = sig.generics.clone();
    let id_arguments = parameters.first().and_then(|first| arguments_of(&first.ty, "Id"));
    let (id, rank, parameters) = match id_arguments {
        Some(arguments) => {
            (parameters[0].variable.clone(), rank_of(arguments.first()), &parameters[1..])
        }
        None if let Some(size) = &group => {
            let rank = Literal::usize_unsuffixed(size.len());
            (hidden("id", span), quote!(#rank), &parameters[..])
        }
        None => {
            generics.params.push(parse_quote!(const __RANK: usize));
            (hidden("id", span), quote!(__RANK), &parameters[..])
        }
    };
    let roles = parameters.iter().map(|parameter| Role::of(parameter, &rank));
    let mut roles = roles.collect::<Result<Vec<_>>>()?;
    if let Some(size) = &group {
        let private = private(span);
        let group = quote!(#private::GroupOf<#(#size),*>);
        for (role, _) in
            roles.iter_mut().zip(parameters).filter(|(_, it)| own_element(&it.ty).is_some())
        {
            let own = &role.kind;
            role.kind = quote!(#private::Tiled<#own, #group>);
        }
        roles[0] = Role { kind: group, argument: quote!(()), takes_accessor: false };
    }
    // The caller passes nothing for the group.
    let unpassed = usize::from(group.is_some());

    let names: Vec<_> = parameters.iter().map(|parameter| &parameter.name).collect();
    let argument_types = roles[unpassed..].iter().map(|role| &role.argument);
    let accessors = names.iter().zip(&roles).filter(|(_, role)| role.takes_accessor);
    let accessor_names = accessors.map(|(name, _)| name_of(name));
    let names = &names[unpassed..];
    let nothing = (0..unpassed).map(|_| quote!(()));
    let arguments = pairs(&nothing.chain(names.iter().map(|it| quote!(#it))).collect::<Vec<_>>());
    let variables = pairs(&parameters.iter().map(|it| &it.variable).collect::<Vec<_>>());
    let each_kind: Vec<_> = roles.iter().map(|role| &role.kind).collect();
    let kinds = pairs(&each_kind);

    let (name, name_text) = (&sig.ident, name_of(&sig.ident));
    let declared = &generics.params;
    let type_parameters = generics.type_params().map(|parameter| &parameter.ident);
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let (private, tracer) = (private(span), tracer(span));
    let (native_attributes, trace_attributes) = (native_attributes(), trace_attributes());
    Ok(quote! {
        #(#attrs)*
        #[inline]
        #[allow(clippy::too_many_arguments, clippy::used_underscore_binding)]
        #vis fn #name<'h, #declared>(#(#names: #argument_types),*)
            -> ::anabranch::KernelCall<'h, #rank> #where_clause
        {
            struct __Kernel<#declared>(::core::marker::PhantomData<(#(#type_parameters,)*)>)
                #where_clause;

            impl #impl_generics #private::Kernel<#rank> for __Kernel #type_generics #where_clause {
                const NAME: &'static str = #name_text;
                const ACCESSOR_NAMES: &'static [&'static str] = &[#(#accessor_names),*];
                #[allow(clippy::type_complexity)]
                type Parameters = #kinds;

                #native_attributes
                fn native(
                    #id: ::anabranch::Id<#rank>,
                    #variables: <Self::Parameters as #private::Parameter<#rank>>::Item<'_>,
                ) -> ::core::result::Result<(), #private::Fault> {
                    #native
                }

                #trace_attributes
                fn trace(
                    #tracer: &#private::Tracer,
                    #id: #private::Traced<::anabranch::Id<#rank>>,
                    #variables: <Self::Parameters as #private::Parameter<#rank>>::Traced,
                ) -> #private::Traced<()> {
                    #trace
                }
            }

            #(#private::require_passable::<#each_kind, #rank>();)*
            #private::call::<__Kernel #type_generics, #rank>(#arguments)
        }
    })
}

/// How a parameter gets from the caller to a work-item.
struct Role {
    /// The runtime's implementation of `Parameter`.
    kind: TokenStream,
    /// The type that the caller passes.
    argument: TokenStream,
    takes_accessor: bool,
}

impl Role {
    fn of(Parameter { ty, .. }: &Parameter, rank: &TokenStream) -> Result<Self> {
        const RACE: &str = "work-items that share a mutable range could race; take `&mut T`, \
                            which is the work-item's own element, or a `Scatter` or an `Atomic`";
        let span = ty.span();
        let private = private(span);
        let accessor = |kind, accessor, element: &dyn ToTokens, rank: &TokenStream| Self {
            kind: quote_spanned!(span=> #private::#kind<#element, #rank>),
            argument: quote!(::anabranch::#accessor<'h, #element, #rank>),
            takes_accessor: true,
        };
        let read = quote!(ReadAccessor);
        if let Type::Reference(reference) = ty {
            return Ok(match (ungrouped(&reference.elem), reference.mutability) {
                (Type::Slice(_), Some(_)) => return error(ty, RACE),
                (Type::Slice(slice), None) => {
                    accessor(quote!(Slice), read, &slice.elem, &quote!(1))
                }
                (element, None) => accessor(quote!(Own), read, element, rank),
                (element, Some(_)) => {
                    accessor(quote!(OwnMut), quote!(WriteAccessor), element, rank)
                }
            });
        }
        if let Some([element, rank @ ..]) = arguments_of(ty, "View").as_deref() {
            return Ok(accessor(quote!(Whole), read, element, &rank_of(rank.first())));
        }
        for (name, kind) in [("Atomic", quote!(AtomicRange)), ("Scatter", quote!(Scattered))] {
            if let Some([element, rank @ ..]) = arguments_of(ty, name).as_deref() {
                return Ok(accessor(kind, quote!(WriteAccessor), element, &rank_of(rank.first())));
            }
        }
        if let Some([element, operator]) = arguments_of(ty, "Reduction").as_deref() {
            return Ok(Self {
                kind: quote_spanned!(span=> #private::Reduced<#element, #operator>),
                argument: quote!(::anabranch::WriteAccessor<'h, #element>),
                takes_accessor: true,
            });
        }
        if arguments_of(ty, "ViewMut").is_some() {
            return error(ty, RACE);
        }
        if arguments_of(ty, "Id").is_some() {
            return error(ty, "`Id` must be the kernel's first parameter");
        }
        let kind = quote_spanned!(span=> #private::Value<#ty>);
        Ok(Self { kind, argument: ty.to_token_stream(), takes_accessor: false })
    }
}

/// The size along each axis, if `ty` is a work-group.
fn group_size(ty: &Type) -> Result<Option<Vec<&GenericArgument>>> {
    let (group, is_mutable) =
        own_element(ty).map_or((ty, false), |it| (ungrouped(&it.elem), it.mutability.is_some()));
    match arguments_of(group, "Group") {
        Some(size) if !is_mutable || !(1..=3).contains(&size.len()) => {
            error(ty, "take the group as `&mut Group<256>`, with a size for each of 1 to 3 axes")
        }
        size => Ok(size),
    }
}

/// The generic arguments of `ty`, without lifetimes, if it is called `name`.
fn arguments_of<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a GenericArgument>> {
    let Type::Path(ty) = ty else { return None };
    let segment = ty.path.segments.last().filter(|segment| segment.ident == name)?;
    let PathArguments::AngleBracketed(list) = &segment.arguments else { return Some(Vec::new()) };
    Some(list.args.iter().filter(|it| !matches!(it, GenericArgument::Lifetime(_))).collect())
}

fn rank_of(argument: Option<&&GenericArgument>) -> TokenStream {
    argument.map_or_else(|| quote!(1), ToTokens::to_token_stream)
}

/// Nests a list as a balanced tree of pairs, so that one `impl` serves every length.
fn pairs(items: &[impl ToTokens]) -> TokenStream {
    match items {
        [] => quote!(()),
        [item] => item.to_token_stream(),
        _ => {
            let (left, right) = items.split_at(items.len() / 2);
            let (left, right) = (pairs(left), pairs(right));
            quote!((#left, #right))
        }
    }
}
