//! Tokens: order without data.

use std::ops::Deref;

use super::Buffer;
use crate::exec::Storage;

/// Stands for something that the runtime cannot see, such as a file, so that the commands that use
/// it are ordered. Declare it like a buffer: it is one without elements, whose accesses still
/// conflict and still pass on failures. It takes no memory, and nothing moves for it.
///
/// ```
/// # use anabranch::prelude::*;
/// let (queue, log) = (Queue::new()?, Token::new());
/// let (sender, lines) = std::sync::mpsc::channel();
/// for line in 0..5 {
///     let sender = sender.clone();
///     queue.submit(|h| {
///         h.write(&log);
///         h.host_task((), move |()| sender.send(line).unwrap());
///     });
/// }
/// assert!(lines.iter().take(5).eq(0..5));
/// # queue.wait()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Token(Buffer<u8>);

impl Token {
    /// A token that no command has used. Its clones are the same token.
    #[track_caller]
    pub fn new() -> Self {
        Self(Buffer::new(Storage::token(), [0]))
    }

    /// Names the token in errors and dumps.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self(self.0.named(name))
    }
}

impl Default for Token {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Token {
    type Target = Buffer<u8>;

    fn deref(&self) -> &Buffer<u8> {
        &self.0
    }
}
