//! The commands on a GPU.
//!
//! The libraries are column-major, so they see each matrix transposed, and are asked for the
//! transposed result: sides and triangles swap, and so do the factors of a product.

mod blas;
mod pool;
mod solver;

use std::ffi::c_int;

use anabranch::{NativeResult, load_cuda_library};

pub(super) use blas::{GemmFn, SyrkFn, TrsmFn, gemm, syrk, trsm};
pub(super) use solver::potrf;

/// cudarc panics where it cannot find a library, so this comes before any call.
fn require(library: &str, files: &[&str]) -> NativeResult {
    // SAFETY: the files are NVIDIA's.
    if unsafe { load_cuda_library(files) } {
        return Ok(());
    }
    let files = files.join(" or ");
    Err(format!(
        "{library} ({files}) was not found; install the CUDA toolkit's libraries, \
         and set CUDA_HOME if they are in an unusual place"
    )
    .into())
}

fn int(length: usize) -> NativeResult<c_int> {
    let too_long =
        |_| format!("a row or column of {length} elements is over the limit of 2^31 - 1");
    Ok(length.try_into().map_err(too_long)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_library_is_an_error_with_advice() {
        let error = super::require("cuNONE", &["libcunone.so.13"]).unwrap_err().to_string();
        assert!(error.contains("libcunone.so.13") && error.contains("CUDA_HOME"), "{error}");
    }
}
