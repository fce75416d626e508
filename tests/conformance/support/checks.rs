//! Assertions that many tests make.

use anabranch::Pod;
use anabranch::prelude::*;

#[track_caller]
pub(crate) fn read<T: Pod, const N: usize>(buffer: &Buffer<T, N>) -> Vec<T> {
    buffer.host_read().unwrap().view().to_vec()
}

/// Unlike a comparison of vectors, this does not print millions of elements when it fails.
#[track_caller]
pub(crate) fn assert_all<const N: usize>(buffer: &Buffer<i32, N>, expected: i32) {
    let guard = buffer.host_read().unwrap();
    let wrong = guard.view().rows().flatten().enumerate().find(|(_, value)| **value != expected);
    assert_eq!(wrong, None, "every element of {buffer:?} should be {expected}");
}

#[track_caller]
pub(crate) fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// Checks that a result is an error of a kind that matches the pattern, and returns that error.
macro_rules! assert_fails {
    ($result:expr, $kind:pat) => {{
        let error = $result.map(drop).expect_err(concat!("expected ", stringify!($kind)));
        assert!(matches!(error.kind(), $kind), "expected {}, not: {error}", stringify!($kind));
        error
    }};
}

pub(crate) use assert_fails;
