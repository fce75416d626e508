//! Whatever part of CUDA is missing, the error says which, and what to do.

use std::process::Command;

use anabranch::ForeignKernel;
use anabranch::prelude::*;

use crate::support::{Backend, Child, Targets, assert_fails, assert_mentions, is_child};

/// As a child, says what `Queue::new` gives, and returns true.
fn reports_as_child() -> bool {
    if is_child() {
        match Queue::new() {
            Ok(queue) => eprintln!("device: {}", queue.runtime().device_name()),
            Err(error) => eprintln!("{:?}: {error}", error.kind()),
        }
    }
    is_child()
}

/// What a child reports that cannot find this library.
fn without_library(name: &str, child: Child) -> String {
    let folder = tempfile::tempdir().unwrap();
    let [source, shim] = ["hide.c", "hide.so"].map(|file| folder.path().join(file));
    std::fs::write(&source, include_str!("hide.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).args([&shim, &source]).arg("-ldl");
    assert!(compiler.status().expect("a C compiler is needed").success());
    child.env("LD_PRELOAD", shim).env("HIDDEN_LIBRARY", name).exits_with(0)
}

#[test]
fn without_a_driver_a_named_gpu_is_an_error_and_the_default_is_the_cpu() {
    if !reports_as_child() {
        let report = without_library("cuda", Child::on(Backend::Cuda(0)));
        assert_mentions(report, &["NoDriver", "libcuda", "install the NVIDIA driver"]);
        assert!(without_library("cuda", Child::new()).starts_with("device: CPU"));
    }
}

#[test]
fn without_a_visible_device_the_error_names_the_variable_that_hides_them() {
    if !reports_as_child() {
        Targets::backends().gpus().for_each(|target| {
            let report = Child::on(target.backend).env("CUDA_VISIBLE_DEVICES", "").exits_with(0);
            assert_mentions(report, &["NoDevice", "0 visible", "CUDA_VISIBLE_DEVICES"]);
        });
    }
}

#[test]
fn without_nvrtc_a_named_gpu_is_an_error_and_the_default_says_why_it_is_the_cpu() {
    if !reports_as_child() {
        Targets::backends().gpus().for_each(|target| {
            let report = without_library("nvrtc", Child::on(target.backend));
            assert_mentions(report, &["NoCompiler", "libnvrtc", "CUDA_HOME"]);
            let report = without_library("nvrtc", Child::new());
            assert_mentions(report, &["using the CPU", "libnvrtc", "device: CPU"]);
        });
    }
}

#[test]
fn ptx_from_the_future_is_an_error_that_asks_for_a_newer_driver() {
    const PTX: &str = ".version 99.0\n.target sm_75\n.address_size 64\n.visible .entry idle() {}";
    Targets::backends().gpus().run(|rig| {
        let loaded = ForeignKernel::from_ptx(&rig.queue, PTX, "idle");
        let error = assert_fails!(loaded, ErrorKind::Compile { .. });
        assert_mentions(error, &["`idle`", "newer than the driver", "update the driver"]);
        rig.assert_works();
    });
}
