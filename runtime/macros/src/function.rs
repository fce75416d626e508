//! What kernels and helpers have in common: a checked signature and the two forms of the body.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::spanned::Spanned;
use syn::{FnArg, ItemFn, Pat, Result, Type};

use crate::lower::Lowering;
use crate::tree::{Callee, error, hidden};
use crate::{device_fn, native, trace};

pub(crate) struct Function {
    pub(crate) parameters: Vec<Parameter>,
    /// The body of the native form.
    pub(crate) native: TokenStream,
    /// The body of the trace form.
    pub(crate) trace: TokenStream,
    pub(crate) callees: Vec<Callee>,
}

pub(crate) struct Parameter {
    /// The name in the signature that callers see.
    pub(crate) name: Ident,
    /// The variable from which both forms take the parameter.
    pub(crate) variable: Ident,
    pub(crate) ty: Type,
    pattern: Pat,
}

impl Function {
    pub(crate) fn new(item: &ItemFn) -> Result<Self> {
        let signature = &item.sig;
        let syn::Signature { constness, asyncness, unsafety, abi, variadic, .. } = signature;
        let qualifiers = quote!(#constness #asyncness #unsafety #abi #variadic);
        if !qualifiers.is_empty() {
            return error(qualifiers, "this must be a plain `fn`; remove the qualifier");
        }
        let parameters = Parameter::all(signature)?;

        let type_parameters = signature.generics.type_params().map(|ty| ty.ident.clone());
        let mut lowering = Lowering::new(type_parameters.collect());
        let bindings = parameters.iter().map(|it| (&it.pattern, &it.ty, &it.variable));
        let body = lowering.function(bindings, &item.block)?;
        let (native, trace) = (native::body(&body), trace::value(&body));
        let checks = lowering.callees.iter().map(device_fn::require_attribute);
        let native = quote!(#(#checks)* #native);
        Ok(Self { parameters, native, trace, callees: lowering.callees })
    }
}

impl Parameter {
    pub(crate) fn all(signature: &syn::Signature) -> Result<Vec<Self>> {
        signature.inputs.iter().enumerate().map(Self::new).collect()
    }

    fn new((position, input): (usize, &FnArg)) -> Result<Self> {
        let FnArg::Typed(syn::PatType { pat, ty, attrs, .. }) = input else {
            return error(input, "this must be a free function; take `self` as a named parameter");
        };
        if let Some(attribute) = attrs.first() {
            return error(attribute, "a parameter cannot have attributes here; remove this");
        }
        let ty = ungrouped(ty);
        if let Type::ImplTrait(_) = ty {
            return error(ty, "kernels have no `impl Trait`; name a type parameter");
        }
        let variable = hidden(&format!("argument{position}"), pat.span());
        let name = match &**pat {
            Pat::Ident(name) => name.ident.clone(),
            _ => variable.clone(),
        };
        Ok(Self { name, variable, ty: ty.clone(), pattern: (**pat).clone() })
    }
}

/// Looks through parentheses, and the invisible ones around a `macro_rules` fragment.
pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => ungrouped(&inner.elem),
        Type::Group(inner) => ungrouped(&inner.elem),
        _ => ty,
    }
}

/// Silences lints about the expansion, but not those about the user's variables.
pub(crate) fn native_attributes() -> TokenStream {
    quote! {
        #[inline(always)]
        #[allow(unused_parens, unused_braces, unused_imports, unreachable_code)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery)]
    }
}

/// The native form already raises every lint that concerns the user.
pub(crate) fn trace_attributes() -> TokenStream {
    quote!(#[allow(unused, nonstandard_style, clippy::all, clippy::pedantic, clippy::nursery)])
}
