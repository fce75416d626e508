//! Runs the current test again in a process of its own, for settings and for what happens at exit.

use std::ffi::OsStr;
use std::process::Command;

use super::Backend;
use super::watchdog::thread_name;

const MARKER: &str = "ANABRANCH_TEST_CHILD";

/// Whether this process is a [`Child`], so that the test should play that part.
pub(crate) fn is_child() -> bool {
    std::env::var_os(MARKER).is_some()
}

pub(crate) struct Child(Command);

impl Child {
    pub(crate) fn new() -> Self {
        // The test runner names each thread after its test.
        let test = thread_name();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", &test, "--nocapture"]).env(MARKER, "1");
        for setting in ["ANABRANCH_DEVICE", "ANABRANCH_SCHEDULE", "ANABRANCH_DUMP"] {
            command.env_remove(setting);
        }
        Self(command)
    }

    pub(crate) fn on(backend: Backend) -> Self {
        Self::new().env("ANABRANCH_DEVICE", backend.setting())
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs it, checks its exit code, and returns its standard error.
    #[track_caller]
    pub(crate) fn exits_with(mut self, code: i32) -> String {
        let output = self.0.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{stderr}");
        assert_eq!(output.status.code(), Some(code), "{stderr}");
        stderr
    }
}
