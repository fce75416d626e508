//! Refusing buffers whose shapes do not fit.

use anabranch::{ErrorKind, Handler};

/// Refuses the command unless the argument called `name` has the extent expected.
pub(crate) fn expect_extent<const N: usize>(
    h: &Handler<'_>,
    name: &str,
    actual: [usize; N],
    expected: [usize; N],
) {
    if actual != expected {
        let (what, actual, expected) = (format!("`{name}`"), actual.into(), expected.into());
        h.refuse(ErrorKind::LengthMismatch { what, expected, actual });
    }
}
