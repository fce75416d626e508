//! Assembles the text that NVRTC compiles.

use super::abi::Translation;
use crate::error::{ErrorKind, Result};

/// What a block's 48 KiB of static shared memory leave, after the collectives' own.
pub(crate) const MAX_LOCAL_BYTES: usize = 47 << 10;

/// What a launch's 4 KiB of parameters leave for records, after `AbLaunch`.
const TABLE_BYTES: usize = 4056;

impl Translation {
    /// Refuses, on every back end, what a GPU has no room for.
    pub(crate) fn check_limits(&self) -> Result<()> {
        let (what, actual) = ("bytes of local memory", self.blocks.local_bytes);
        if actual > MAX_LOCAL_BYTES {
            return Err(ErrorKind::Limit { what, limit: MAX_LOCAL_BYTES, actual }.into());
        }
        Ok(())
    }

    /// How many records one merged launch carries. The order of a reduction follows from its grid,
    /// which must not depend on other launches.
    pub(crate) fn table_records(&self) -> usize {
        let room = TABLE_BYTES / size_of::<u64>() / self.record_words;
        if self.blocks.most.is_some() { 1 } else { room.max(1) }
    }
}

/// The whole CUDA program of one kernel.
pub(crate) fn program_text(rank: usize, translation: &Translation) -> String {
    let Translation { code, record_words, .. } = translation;
    format!(
        "#define AB_RANK {rank}\n\
         #define AB_RECORD_WORDS {record_words}\n\
         #define AB_TABLE_RECORDS {table_records}\n\
         {header}\n{code}\n{entry}",
        table_records = translation.table_records(),
        header = include_str!("header.cu"),
        entry = include_str!("entry.cu"),
    )
}
