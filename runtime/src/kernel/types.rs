//! The types that kernels can hold, described at run time for the CUDA printer.

use super::id::Id;
use super::view::View;

/// A number or a `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primitive {
    pub(super) class: Class,
    pub(super) bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Bool,
    Unsigned,
    Signed,
    Float,
    /// `bf16`, which has the exponent of an `f32`.
    BrainFloat,
}

impl Primitive {
    pub(super) fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::BrainFloat)
    }

    pub(super) fn is_half(self) -> bool {
        self.is_float() && self.bits == 16
    }
}

/// A type as CUDA sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// A number or a `bool`.
    Primitive(Primitive),
    /// An element type and a length.
    Array(Box<Type>, usize),
    /// A struct or a tuple.
    Struct {
        /// For readers of the CUDA source.
        name: &'static str,
        /// In the order of memory.
        fields: Vec<(&'static str, Type)>,
        /// In bytes.
        align: usize,
    },
    /// A reference.
    Pointer(Box<Type>),
    /// A slice or a view: an element type and a rank.
    View(Box<Type>, usize),
}

impl Type {
    /// Describes `T` as a struct with the given fields.
    pub fn structure<T>(name: &'static str, fields: &[(&'static str, Type)]) -> Self {
        Self::Struct { name, fields: fields.to_vec(), align: align_of::<T>() }
    }

    pub(super) fn is_unit(&self) -> bool {
        matches!(self, Self::Struct { fields, .. } if fields.is_empty())
    }

    pub(super) fn holds_integers(&self) -> bool {
        match self {
            Self::Primitive(primitive) => !primitive.is_float(),
            Self::Array(element, _) => element.holds_integers(),
            Self::Struct { fields, .. } => fields.iter().any(|(_, ty)| ty.holds_integers()),
            Self::Pointer(_) | Self::View(..) => false,
        }
    }
}

/// A value that is known when a kernel is translated.
#[derive(Clone, Debug)]
pub enum Constant {
    /// Its bits, sign-extended if it is a signed integer.
    Primitive(Primitive, u64),
    /// An array, a tuple or a struct, and its parts in order.
    Aggregate(Type, Vec<Constant>),
}

impl Constant {
    /// A `T` made of the given parts.
    pub fn aggregate<T: Typed>(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::Aggregate(T::describe(), parts.into_iter().collect())
    }

    pub(super) fn ty(&self) -> Type {
        match self {
            Self::Primitive(primitive, _) => Type::Primitive(*primitive),
            Self::Aggregate(ty, _) => ty.clone(),
        }
    }
}

/// Whatever a kernel's variable can hold.
///
/// # Safety
/// If `Self` is `Pod`, the description must have its size and alignment.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a `{Self}`",
    note = "kernels hold numbers, `bool`, arrays, tuples and structs with `#[derive(DeviceType)]`"
)]
pub unsafe trait Typed {
    /// The type as CUDA sees it.
    fn describe() -> Type;
}

/// Plain data that kernels can compute with: numbers, `bool`, and arrays, tuples and structs of
/// those. Derive it for a `#[repr(C)]` struct.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not data that a kernel can use",
    note = "kernels use numbers, `bool`, arrays, tuples and structs with `#[derive(DeviceType)]`"
)]
pub trait DeviceType: Typed + Copy + 'static {
    #[doc(hidden)]
    fn to_constant(&self) -> Constant;
}

/// Says that a field, known by its [`field_key`], is the type's own and holds an `F`. Rust's `.`
/// also looks through `Deref`, which runs code that the GPU does not have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no such field of its own",
    label = "a kernel reaches fields of tuples and of structs with `#[derive(DeviceType)]`",
    note = "kernels do not follow `Deref`; name each field on the way, as in `outer.inner.x`"
)]
pub trait HasField<const KEY: u64, F> {}

#[diagnostic::do_not_recommend]
impl<const KEY: u64, F, T: HasField<KEY, F>> HasField<KEY, F> for &T {}

/// C++ gives a byte to a field that Rust gives none, which would move the fields after it.
pub const fn require_size<T>() {
    const { assert!(size_of::<T>() > 0, "the fields of a `DeviceType` cannot have size zero") }
}

/// Stands for a field's name, since text cannot be a const parameter.
pub const fn field_key(name: &str) -> u64 {
    let (mut key, mut rest) = (0u64, name.as_bytes());
    while let [byte, tail @ ..] = rest {
        (key, rest) = (key.wrapping_mul(257).wrapping_add(*byte as u64), tail);
    }
    key
}

// SAFETY: an array is its elements, in Rust as in C.
unsafe impl<T: Typed, const LEN: usize> Typed for [T; LEN] {
    fn describe() -> Type {
        const { assert!(LEN > 0, "a kernel cannot hold an empty array") };
        Type::Array(T::describe().into(), LEN)
    }
}

impl<T: DeviceType, const LEN: usize> DeviceType for [T; LEN] {
    fn to_constant(&self) -> Constant {
        Constant::aggregate::<Self>(self.iter().map(T::to_constant))
    }
}

macro_rules! tuple_fields {
    ($all:tt: $($part:ident $position:tt),*) => { $(tuple_fields!($all, $part, $position);)* };
    (($($all:ident),*), $part:ident, $position:tt) => {
        #[diagnostic::do_not_recommend]
        impl<$($all),*> HasField<{ field_key(stringify!($position)) }, $part> for ($($all,)*) {}
    };
}

macro_rules! tuples {
    ($(($($part:ident $position:tt),*))*) => {$(
        // SAFETY: of the tuples only `()` is `Pod`, and kernels refuse elements and arguments of
        // size zero.
        unsafe impl<$($part: Typed),*> Typed for ($($part,)*) {
            fn describe() -> Type {
                Type::structure::<Self>("tuple", &[$((stringify!($position), $part::describe())),*])
            }
        }

        tuple_fields!(($($part),*): $($part $position),*);

        impl<$($part: DeviceType),*> DeviceType for ($($part,)*) {
            fn to_constant(&self) -> Constant {
                Constant::aggregate::<Self>([$(self.$position.to_constant()),*])
            }
        }
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

// SAFETY: it is not `Pod`.
unsafe impl<const N: usize> Typed for Id<N> {
    fn describe() -> Type {
        <[usize; N]>::describe()
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed> Typed for &T {
    fn describe() -> Type {
        Type::Pointer(T::describe().into())
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed> Typed for &[T] {
    fn describe() -> Type {
        View::<T, 1>::describe()
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed, const N: usize> Typed for View<'_, T, N> {
    fn describe() -> Type {
        Type::View(T::describe().into(), N)
    }
}
