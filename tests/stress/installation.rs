//! Each way in which CUDA can be missing has an error of its own that says what to do.
//!
//! A small library stands in for the driver and NVRTC, so this needs no GPU, and can make them old.

use std::path::Path;
use std::process::Command;

use anabranch::prelude::*;

use crate::support::{Child, assert_mentions, is_child};

const STAND_IN: &str = r#"
extern "C" {
int cuInit(unsigned) { return INIT_STATUS; }
int cuDriverGetVersion(int *version) { *version = DRIVER; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int) { *device = 0; return 0; }
int cuDeviceGetName(char *name, int, int) { *name = 0; return 0; }
int cuDeviceGetAttribute(int *value, int, int) { *value = 9; return 0; }
int cuDeviceTotalMem_v2(unsigned long *bytes, int) { *bytes = 1 << 30; return 0; }
int nvrtcVersion(int *major, int *minor) { *major = NVRTC; *minor = 0; return NVRTC == 0; }
}
"#;

/// NVRTC's major version is 0 for one that does not work.
fn install(folder: &Path, [init_status, driver, nvrtc]: [u32; 3]) {
    std::fs::write(folder.join("stand_in.cpp"), STAND_IN).unwrap();
    let status = Command::new(std::env::var("CXX").unwrap_or("c++".into()))
        .args(["-shared", "-fPIC", "stand_in.cpp", "-o", "libcuda.so"])
        .arg(format!("-DINIT_STATUS={init_status}"))
        .args([format!("-DDRIVER={driver}"), format!("-DNVRTC={nvrtc}")])
        .current_dir(folder)
        .status();
    assert!(status.expect("this test needs a C++ compiler: install g++, or set CXX").success());
    for name in ["libcuda.so.1", "libnvrtc.so", "libnvrtc.so.13"] {
        std::fs::hard_link(folder.join("libcuda.so"), folder.join(name)).unwrap();
    }
}

#[test]
fn what_is_missing_is_named_and_the_default_device_is_then_the_cpu() {
    if is_child() {
        let error = Runtime::builder().device(Device::gpu()).build().unwrap_err();
        eprintln!("error: {error}");
        assert_eq!(Queue::new().unwrap().runtime().device_info().kind, DeviceKind::Cpu);
        return;
    }
    // The driver's codes for a library without a driver behind it, and for no device.
    let (stub_library, no_device) = (34, 100);
    for (installation, advice, is_worth_a_notice) in [
        ([stub_library, 13_000, 13], "install the NVIDIA driver", false),
        ([no_device, 13_000, 13], "among the 0 visible; check CUDA_VISIBLE_DEVICES", false),
        ([0, 13_000, 0], "install the CUDA toolkit", true),
        ([0, 12_080, 13], "CUDA 12.8 but 13.0 is needed; update the NVIDIA driver", true),
        ([0, 11_040, 11], "CUDA 11.4 but 12.8 is needed; update the NVIDIA driver", true),
    ] {
        let folder = tempfile::tempdir().unwrap();
        install(folder.path(), installation);
        let report = Child::new().env("LD_LIBRARY_PATH", folder.path()).exits_with(0);
        assert_mentions(report.lines().next().unwrap(), &["error: ", advice]);
        assert_eq!(report.contains("using the CPU, not the GPU"), is_worth_a_notice, "{report}");
    }
}
