//! What a command computes, apart from its matrices.

/// Whether a matrix is used as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transpose {
    /// `op(A)` is `A`.
    No,
    /// `op(A)` is `Aᵀ`.
    Yes,
}

impl Transpose {
    /// The extent of `op(A)` from that of `A`, and the reverse.
    pub(super) fn extent(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::No => [rows, columns],
            Self::Yes => [columns, rows],
        }
    }
}

/// The part of a square matrix that is used, with the diagonal. The rest keeps its content, which
/// has no effect on the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The elements `[i, j]` with `i >= j`.
    Lower,
    /// The elements `[i, j]` with `i <= j`.
    Upper,
}

impl Triangle {
    /// Whether the element at this row and column is in the triangle.
    pub fn contains(self, [row, column]: [usize; 2]) -> bool {
        match self {
            Self::Lower => row >= column,
            Self::Upper => row <= column,
        }
    }
}

/// Which side of the unknown the triangular matrix is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `op(A) X = alpha B`.
    Left,
    /// `X op(A) = alpha B`.
    Right,
}

/// Where a triangular matrix's diagonal comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    /// It is stored.
    NonUnit,
    /// It is all ones, whatever is stored.
    Unit,
}

#[derive(Clone, Copy)]
pub struct Gemm<T> {
    pub(super) transpose_a: Transpose,
    pub(super) transpose_b: Transpose,
    pub(super) alpha: T,
    pub(super) beta: T,
}

#[derive(Clone, Copy)]
pub struct Syrk<T> {
    pub(super) triangle: Triangle,
    pub(super) transpose: Transpose,
    pub(super) alpha: T,
    pub(super) beta: T,
}

#[derive(Clone, Copy)]
pub struct Trsm<T> {
    pub(super) side: Side,
    pub(super) triangle: Triangle,
    pub(super) transpose: Transpose,
    pub(super) diagonal: Diagonal,
    pub(super) alpha: T,
}

pub(super) fn not_positive_definite(order: impl std::fmt::Display) -> String {
    format!(
        "the matrix is not positive definite: \
         its leading minor of order {order} is not a positive, finite number"
    )
}
