//! The README's program.

fn main() {}
