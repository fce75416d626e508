//! Refusing buffers whose shapes do not fit.

use anabranch::{ErrorKind, Handler};

/// Refuses the command unless an argument has the extent expected, and says whether it has.
pub(crate) fn expect_extent<const N: usize>(
    h: &Handler<'_>,
    what: &str,
    actual: [usize; N],
    expected: [usize; N],
) -> bool {
    if actual != expected {
        let (what, actual, expected) = (what.into(), actual.into(), expected.into());
        h.refuse(ErrorKind::LengthMismatch { what, expected, actual });
    }
    actual == expected
}
