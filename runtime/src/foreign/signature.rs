//! The parameters of a foreign kernel, and whether arguments fit them.

use std::any::TypeId;
use std::fmt;

/// As `signature.cu` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// A struct, `void`, or anything else that only its size describes.
    Other,
    Integer,
    Float,
}

impl Class {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        macro_rules! is_any_of {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        if is_any_of!(f32, f64) {
            Self::Float
        } else if is_any_of!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize) {
            Self::Integer
        } else {
            Self::Other
        }
    }
}

/// A parameter, or an argument for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    /// If so, the other fields are those of the element.
    pub(crate) is_pointer: bool,
    pub(crate) class: Class,
    pub(crate) bytes: usize,
}

impl Parameter {
    /// All that PTX and cubins tell.
    pub(crate) fn sized(bytes: usize) -> Self {
        Self { is_pointer: false, class: Class::Other, bytes }
    }

    /// Its own size.
    pub(crate) fn passed_bytes(self) -> usize {
        if self.is_pointer { size_of::<u64>() } else { self.bytes }
    }

    pub(crate) fn accepts(self, argument: Self) -> bool {
        let is_opaque = self.class == Class::Other || argument.class == Class::Other;
        let is_alike = (self.class, self.bytes) == (argument.class, argument.bytes);
        self.passed_bytes() == argument.passed_bytes()
            && match (self.is_pointer, argument.is_pointer) {
                (false, false) => is_opaque || is_alike,
                // A pointer to bytes is as untyped as one to `void`.
                (true, true) => is_opaque || is_alike || self.bytes == 1 || argument.bytes == 1,
                // An address from elsewhere, or null.
                (true, false) => argument.class != Class::Float,
                (false, true) => self.class == Class::Other,
            }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { is_pointer, class, bytes } = *self;
        let noun = match class {
            Class::Other if is_pointer => return f.write_str("a pointer"),
            Class::Other => "value",
            Class::Integer => "integer",
            Class::Float => "float",
        };
        match is_pointer {
            true => write!(f, "a pointer to {noun}s of {bytes} bytes"),
            false => write!(f, "{bytes} bytes of {noun}"),
        }
    }
}
