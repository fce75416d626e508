//! Assembles the text that NVRTC compiles.

use super::abi::Translation;

/// What a launch's 4 KiB of parameters leave for records, after `AbLaunch`.
const TABLE_BYTES: usize = 4056;

/// How many records one merged launch carries.
pub(crate) fn table_records(record_words: usize) -> usize {
    (TABLE_BYTES / size_of::<u64>() / record_words).max(1)
}

/// The whole CUDA program of one kernel.
pub(crate) fn program_text(rank: usize, translation: &Translation) -> String {
    let Translation { code, record_words, .. } = translation;
    format!(
        "#define AB_RANK {rank}\n\
         #define AB_RECORD_WORDS {record_words}\n\
         #define AB_TABLE_RECORDS {table_records}\n\
         {header}\n{code}\n{entry}",
        table_records = table_records(*record_words),
        header = include_str!("header.cu"),
        entry = include_str!("entry.cu"),
    )
}
