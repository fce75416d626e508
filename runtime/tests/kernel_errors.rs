//! What kernels cannot do fails to build, at the offending token.
//!
//! After a change to a message, run this test with `TRYBUILD=overwrite` and read the difference.

#[test]
fn unsupported_rust_is_rejected_with_advice() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/rejected/*.rs");
}
