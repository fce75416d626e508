//! The `#[kernel]` and `#[device_fn]` attributes. Use them through the `anabranch` crate.
//!
//! A function's body is *lowered* to a small tree, which rejects whatever kernels cannot do. The
//! tree is then written out twice: as the *native* form that the CPU runs, and as the *trace* form,
//! which builds the IR when it runs. Both call the same generic functions, so rustc infers the same
//! types in both, and nothing here needs to know a type.

mod derive;
mod device_fn;
mod function;
mod group;
mod kernel;
mod lower;
mod native;
mod operator;
mod trace;
mod tree;

use proc_macro::TokenStream;
use syn::parse::Nothing;

/// Turns a function into a kernel: calling it with accessors gives what `parallel_for` launches.
///
/// | Parameter | The caller passes | The work-item gets |
/// |---|---|---|
/// | `id: Id<N>` (optional, first) | nothing | its index |
/// | `group: &mut Group<A, B, C>` (instead of `id`) | nothing | its work-group |
/// | a `Pod` value | the value | a copy |
/// | `&T` | a read accessor | its own element |
/// | `&mut T` | a writing accessor | its own element |
/// | `&[T]`, `View<T, N>` | a read accessor | the whole range, bounds-checked |
/// | `Atomic<T, N>`, `Scatter<T, N>` | a writing accessor | race-free writes to the whole range |
/// | `Reduction<T, O>` | a writing accessor of one element | a way to add to that result |
///
/// `docs/kernels.md` describes the Rust that the body may use.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(arguments as Nothing);
    or_error(syn::parse(item).and_then(kernel::expand))
}

/// Lets kernels call a function, from any module or crate.
///
/// The function stays callable as plain Rust, with a kernel's arithmetic: integers wrap in every
/// build. There, an index out of bounds or a division by zero panics.
#[proc_macro_attribute]
pub fn device_fn(arguments: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(arguments as Nothing);
    or_error(syn::parse(item).and_then(device_fn::expand))
}

/// Makes a function of two values a `#[device_fn]` and an `Operator` of the same name.
///
/// It should be associative and commutative, and `identity` the value that changes nothing.
#[proc_macro_attribute]
pub fn operator(arguments: TokenStream, item: TokenStream) -> TokenStream {
    or_error(syn::parse(item).and_then(|item| operator::expand(arguments.into(), item)))
}

/// Lets kernels use a `#[repr(C)]` struct. As an element or an argument it must be `Pod` too.
#[proc_macro_derive(DeviceType)]
pub fn device_type(item: TokenStream) -> TokenStream {
    or_error(syn::parse(item).and_then(derive::expand))
}

fn or_error(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}
