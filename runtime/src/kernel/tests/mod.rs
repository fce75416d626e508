//! Each test runs both forms of its kernels: the native one, and the CUDA source built as host C++.

mod arithmetic;
mod halves;
mod harness;
mod host_program;
mod launches;
mod meaning;
mod translation;
