//! Compiled kernels are kept on disk, and the cache is never more than an economy.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use anabranch::prelude::*;

use crate::support::{Backend, Child, Rig, Target, Targets, has_nvrtc, is_child};

/// Gives the test an empty folder. A child compiles and runs one kernel.
fn with_folder(test: impl Fn(&Path)) {
    if is_child() {
        return Rig::new(Target { backend: Backend::Simulator, schedule: Schedule::Auto })
            .assert_works();
    }
    let targets = Targets::backends().simulated().only(|_| has_nvrtc());
    targets.for_each(|_| test(tempfile::tempdir().unwrap().path()));
}

fn child_with(cache: &Path) -> Child {
    Child::new().env("ANABRANCH_CACHE", cache)
}

#[track_caller]
fn only_entry(cache: &Path) -> PathBuf {
    let entries: Vec<_> = fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [entry] = entries.try_into().expect("the cache has one entry");
    entry
}

#[test]
fn a_second_process_uses_the_entry_of_the_first() {
    with_folder(|cache| {
        child_with(cache).exits_with(0);
        // A compilation would replace the file, and with it this date.
        let entry = fs::File::options().write(true).open(only_entry(cache)).unwrap();
        entry.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        child_with(cache).exits_with(0);
        assert_eq!(
            only_entry(cache).metadata().unwrap().modified().unwrap(),
            SystemTime::UNIX_EPOCH
        );
    });
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    with_folder(|cache| {
        child_with(cache).exits_with(0);
        let whole = fs::read(only_entry(cache)).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            fs::write(only_entry(cache), damaged).unwrap();
            child_with(cache).exits_with(0);
            assert!(fs::read(only_entry(cache)).unwrap() == whole);
        }
    });
}

#[test]
fn concurrent_processes_leave_one_entry() {
    with_folder(|cache| {
        thread::scope(|scope| {
            for child in (0..4).map(|_| child_with(cache)) {
                scope.spawn(|| child.exits_with(0));
            }
        });
        assert_eq!(only_entry(cache).extension().unwrap(), "cubin");
    });
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    with_folder(|folder| {
        let file = folder.join("not a folder");
        fs::write(&file, "").unwrap();
        assert_eq!(child_with(&file).exits_with(0), "");
    });
}

#[test]
fn the_oldest_entries_go_once_the_cache_is_full_and_other_files_stay() {
    with_folder(|cache| {
        let entry = |digit: &str| format!("{}.cubin", digit.repeat(64));
        let oldest_first = ["own.cubin".into(), entry("c"), entry("a"), entry("b")];
        for (second, name) in (0..).zip(&oldest_first) {
            // It has no blocks on the disk.
            let file = fs::File::create(cache.join(name)).unwrap();
            file.set_len(100 << 20).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        child_with(cache).exits_with(0);
        assert_eq!(oldest_first.map(|name| cache.join(name).exists()), [true, false, true, true]);
        assert_eq!(fs::read_dir(cache).unwrap().count(), 4);
    });
}
