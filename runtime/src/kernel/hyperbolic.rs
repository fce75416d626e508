//! The C library's inverse hyperbolic functions. Rust's own are short formulas, which overflow for
//! large arguments and lose most digits next to 1 or -1, so the GPU would not agree with them.

// SAFETY: these are the signatures of C99, and every argument is allowed.
unsafe extern "C" {
    safe fn asinhf(a: f32) -> f32;
    safe fn acoshf(a: f32) -> f32;
    safe fn atanhf(a: f32) -> f32;
    safe fn asinh(a: f64) -> f64;
    safe fn acosh(a: f64) -> f64;
    safe fn atanh(a: f64) -> f64;
}

pub(super) trait InverseHyperbolic: Sized {
    const ASINH: extern "C" fn(Self) -> Self;
    const ACOSH: extern "C" fn(Self) -> Self;
    const ATANH: extern "C" fn(Self) -> Self;
}

impl InverseHyperbolic for f32 {
    const ASINH: extern "C" fn(Self) -> Self = asinhf;
    const ACOSH: extern "C" fn(Self) -> Self = acoshf;
    const ATANH: extern "C" fn(Self) -> Self = atanhf;
}

impl InverseHyperbolic for f64 {
    const ASINH: extern "C" fn(Self) -> Self = asinh;
    const ACOSH: extern "C" fn(Self) -> Self = acosh;
    const ATANH: extern "C" fn(Self) -> Self = atanh;
}
