//! Writes random function bodies, each once as a kernel and once as plain Rust.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ANABRANCH_KERNEL_SEED=N` | The first kernel's seed. Those after it count up. |
//! | `ANABRANCH_KERNEL_COUNT=N` | How many kernels there are. |
//! | `ANABRANCH_KERNEL_STATEMENTS=N` | How many outermost statements each has. |

mod expressions;
mod statements;
mod syntax;

use std::path::Path;
use std::{env, fs};

use self::statements::Generator;

fn setting(name: &str, default: u64) -> u64 {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not `{text}`"))
    })
}

fn case(seed: u64, statements: u64) -> String {
    let body = Generator::new(seed).body(statements);
    let function = format!("(input: &Words, out: &mut Words) {{\n{body}}}");
    format!(
        "{{\n#[kernel]\nfn generated{function}\nfn plain{function}\n\
         Case {{ seed: {seed}, body: {body:?}, kernel: |input, out| generated(input, out), plain }}\n}},\n"
    )
}

fn main() {
    let first = setting("ANABRANCH_KERNEL_SEED", 0);
    let count = setting("ANABRANCH_KERNEL_COUNT", 16);
    let statements = setting("ANABRANCH_KERNEL_STATEMENTS", 20);
    let cases: String = (0..count).map(|i| case(first.wrapping_add(i), statements)).collect();
    let folder = env::var_os("OUT_DIR").expect("cargo runs this");
    let text = format!(
        "pub(crate) const WORDS: usize = {};\npub(crate) const CASES: &[Case] = &[\n{cases}];\n",
        statements::WORDS
    );
    fs::write(Path::new(&folder).join("cases.rs"), text).expect("the folder is writable");
}
