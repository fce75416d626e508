//! Keeps compiled kernels on disk.
//!
//! An entry is named by the hash of all that went into it, and begins with the hash of its content.
//! It appears by an atomic rename, so processes can share the folder. The cache is disposable: an
//! entry that is damaged, or cannot be read or written, only costs a compilation.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::Result;

/// Beyond this, the oldest entries go. A kernel takes some tens of KiB.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(super) struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(super) fn get_or_build(
        &self,
        inputs: &str,
        build: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let path = self.folder.join(format!("{}.cubin", blake3::hash(inputs.as_bytes())));
        if let Ok(entry) = std::fs::read(&path)
            && let Some((hash, content)) = entry.split_first_chunk::<{ blake3::OUT_LEN }>()
            && blake3::hash(content) == *hash
        {
            return Ok(content.to_vec());
        }
        build().inspect(|content| drop(self.store(&path, content)))
    }

    fn store(&self, path: &Path, content: &[u8]) -> std::io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(blake3::hash(content).as_bytes())?;
        file.write_all(content)?;
        file.persist(path)?;
        self.trim()
    }

    fn trim(&self) -> std::io::Result<()> {
        // Another process may remove an entry at any time.
        let describe = |path: PathBuf| {
            let metadata = path.metadata().ok()?;
            Some((Reverse(metadata.modified().ok()?), metadata.len(), path))
        };
        let paths = std::fs::read_dir(&self.folder)?.flatten().map(|file| file.path());
        let mut entries: Vec<_> =
            paths.filter(|path| is_entry(path)).filter_map(describe).collect();
        entries.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in entries {
            total += bytes;
            if total > MAX_BYTES {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// The folder may hold the user's own files too.
fn is_entry(path: &Path) -> bool {
    let hash = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".cubin"));
    hash.is_some_and(|hash| blake3::Hash::from_hex(hash).is_ok())
}
