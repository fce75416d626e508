//! The core of the kernel language, to which all supported Rust is lowered.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Member, Path, PathArguments, Type};

pub(crate) struct Node {
    pub(crate) kind: Kind,
    /// Where errors in this node are reported.
    pub(crate) span: Span,
}

pub(crate) enum Kind {
    /// An expression that rustc evaluates alike in both forms.
    Constant(TokenStream),
    /// A variable or a named constant.
    Name(TokenStream),
    /// The scalar that an expression is or refers to.
    Scalar(Box<Node>),
    Operation(Operation, Vec<Node>),
    Call(Callee, Vec<Node>),
    Aggregate(Shape, Vec<(Member, Node)>),
    Repeat(Box<Node>, TokenStream),
    Field(Box<Node>, Member),
    Index(Box<Node>, Box<Node>),
    /// `len` or `extent`.
    Extent(Box<Node>, Ident),
    Deref(Box<Node>),
    Borrow {
        mutable: bool,
        place: Box<Node>,
    },
    Assign {
        place: Box<Node>,
        value: Box<Node>,
    },
    Block(Vec<Statement>, Option<Box<Node>>),
    If {
        condition: Box<Node>,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
    /// Repeats until an `Exit` leaves it.
    Loop(Box<Node>),
    /// What `Exit` can leave: `return`, `break` and `continue` all become that.
    Scope(Label, Box<Node>),
    Exit(Label, Box<Node>),
    Unsafe(Box<Node>),
    /// The closure of `group.each`: its parameter and its body.
    Phase(Ident, Box<Node>),
}

pub(crate) enum Statement {
    Let {
        name: Ident,
        mutable: bool,
        ty: Option<Box<Type>>,
        value: Option<Node>,
    },
    Discard(Node),
    Item(TokenStream),
    /// Rust with no effect, which has rustc check what lowering takes for granted.
    Check(TokenStream),
}

#[derive(Clone, Copy)]
pub(crate) struct Label(pub(crate) usize);

/// A function of the runtime's `operations` module.
pub(crate) struct Operation {
    pub(crate) name: Ident,
    /// The function's generic arguments, where the source spells them out.
    pub(crate) generics: TokenStream,
    pub(crate) divides: bool,
}

/// A `#[device_fn]`. Its forms belong to a hidden type of the same name.
#[derive(Clone)]
pub(crate) struct Callee {
    pub(crate) path: Path,
    pub(crate) generics: PathArguments,
}

pub(crate) enum Shape {
    Tuple,
    Array,
    Struct(Path),
}

impl Kind {
    pub(crate) fn at(self, span: Span) -> Node {
        Node { kind: self, span }
    }
}

impl Node {
    pub(crate) fn unit(span: Span) -> Self {
        Kind::Block(Vec::new(), None).at(span)
    }

    pub(crate) fn is_place(&self) -> bool {
        matches!(self.kind, Kind::Name(_) | Kind::Field(..) | Kind::Index(..) | Kind::Deref(_))
    }

    /// Whether control never passes this node, so that its type is free.
    pub(crate) fn diverges(&self) -> bool {
        match &self.kind {
            Kind::Exit(..) | Kind::Loop(_) => true,
            Kind::Block(_, Some(tail)) => tail.diverges(),
            Kind::Block(statements, None) => statements
                .iter()
                .any(|statement| matches!(statement, Statement::Discard(node) if node.diverges())),
            Kind::Unsafe(body) => body.diverges(),
            Kind::If { then, otherwise, .. } => then.diverges() && otherwise.diverges(),
            _ => false,
        }
    }
}

impl Operation {
    pub(crate) fn function(&self) -> TokenStream {
        let Self { name, generics, .. } = self;
        let private = private(name.span());
        quote_spanned!(name.span()=> #private::operations::#name #generics)
    }
}

impl Callee {
    /// An item of the hidden type.
    pub(crate) fn item(&self, item: TokenStream) -> TokenStream {
        let path = &self.path;
        quote_spanned!(path.span()=> #path::#item)
    }
}

impl Shape {
    /// The Rust expression that builds this shape.
    pub(crate) fn build<'a>(
        &self,
        fields: impl Iterator<Item = (&'a Member, TokenStream)>,
        span: Span,
    ) -> TokenStream {
        let (members, values): (Vec<_>, Vec<_>) = fields.unzip();
        match self {
            Self::Tuple => quote_spanned!(span=> (#(#values,)*)),
            Self::Array => quote_spanned!(span=> [#(#values),*]),
            Self::Struct(path) => quote_spanned!(span=> (#path { #(#members: #values),* })),
        }
    }
}

/// The module that expansions rely on.
pub(crate) fn private(span: Span) -> TokenStream {
    quote_spanned!(span=> ::anabranch::__private)
}

/// A variable that the user's code cannot name.
pub(crate) fn hidden(name: &str, span: Span) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site().located_at(span))
}

pub(crate) fn error<T>(tokens: impl ToTokens, message: impl std::fmt::Display) -> syn::Result<T> {
    Err(syn::Error::new_spanned(tokens, message))
}
