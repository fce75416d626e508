//! What only a real GPU and its driver can show. These tests fill the card or break the context, so
//! they are kept out of the conformance suite's process. Without a GPU most of them are skipped.

mod contexts;
mod exhaustion;
mod huge;
mod start_up;
#[path = "../conformance/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "it also serves other suites")]
mod support;
mod trap;
