//! Stock kernels for anabranch, written on its public API.
