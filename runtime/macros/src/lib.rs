//! The `#[kernel]` and `#[device_fn]` attributes. Use them through the `anabranch` crate.
