//! Each test runs both forms of its kernels: the native one, and the CUDA source built as host C++.

mod arithmetic;
mod harness;
mod launches;
mod meaning;
mod translation;
