//! The order and overlap that the examples `usm_copy` and `overlap` claim.

use anabranch::StepKind;
use anabranch::petgraph::algo::has_path_connecting;
use anabranch::petgraph::graph::NodeIndex;
use anabranch::prelude::*;

use crate::support::{Rig, Steps, Targets, read};
use overlap::{CHUNKS, Method, Workload};

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/overlap.rs"]
mod overlap;
#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/usm_copy.rs"]
mod usm_copy;

#[test]
fn usm_copy_returns_at_once_and_its_read_follows_the_copy_which_follows_the_kernel() {
    Targets::all().simulated().for_each(|target| {
        let rig = Rig::traced(target);
        let stall = rig.simulator.stall("square");
        let squares = usm_copy::squares(&rig.queue).unwrap();
        drop(stall);
        assert_eq!(read(&squares), Vec::from_iter((0..20).map(|i| i * i)));
        let (steps, counters) = (rig.steps(), rig.counters());
        assert!(steps.precedes("square", "copy") && steps.precedes("copy", "host_read"));
        assert_eq!((counters.launches, counters.uploads, counters.downloads), (1, 0, 1));
    });
}

/// Each kind of step of a run, in the order of the elements.
struct Stages {
    steps: Steps,
    uploads: Vec<NodeIndex>,
    kernels: Vec<NodeIndex>,
    downloads: Vec<NodeIndex>,
}

impl Stages {
    fn of(method: &Method, kernel: StepKind, check: impl Fn(&Self)) {
        const LEN: usize = 1 << 21;
        Targets::backends().simulated().for_each(|target| {
            for workload in [Workload::Density, Workload::Addition] {
                let (rig, x, mut y) = (Rig::traced(target), workload.inputs(LEN), vec![0.0; LEN]);
                method.run(&rig.queue, workload, &x, &mut y).unwrap();
                assert!(workload.is_solved(&x, &y));
                let Counters { bytes_uploaded, bytes_downloaded, .. } = rig.counters();
                let bytes = 4 * LEN as u64;
                assert_eq!((bytes_uploaded, bytes_downloaded), (x.len() as u64 * bytes, bytes));

                let steps = rig.steps();
                let graph = steps.0.graph();
                let [uploads, kernels, downloads] = [StepKind::Upload, kernel, StepKind::Download]
                    .map(|kind| graph.node_indices().filter(|&i| graph[i].kind == kind).collect());
                check(&Self { steps, uploads, kernels, downloads });
            }
        });
    }

    fn precedes(&self, earlier: NodeIndex, later: NodeIndex) -> bool {
        has_path_connecting(self.steps.0.graph(), earlier, later, None)
    }

    /// Each chunk's stages are in order, and nothing orders them against another chunk's.
    fn assert_pipelined(&self) {
        let chunks = self.kernels.len();
        assert_eq!(self.downloads.len(), chunks);
        let uploads: Vec<_> = self.uploads.chunks(self.uploads.len() / chunks).collect();
        for (a, b) in (0..chunks).flat_map(|a| (0..chunks).map(move |b| (a, b))) {
            assert!(uploads[a].iter().all(|&up| self.precedes(up, self.kernels[b]) == (a == b)));
            assert_eq!(self.precedes(self.kernels[a], self.downloads[b]), a == b);
            assert!(!self.precedes(self.downloads[a], uploads[b][0]));
        }
        let stream = |step: &NodeIndex| self.steps.0.graph()[*step].stream.unwrap().0;
        let (up, down) = (stream(&self.uploads[0]), stream(&self.downloads[0]));
        assert!(up != down && self.kernels.iter().map(stream).all(|own| own != up && own != down));
    }
}

#[test]
fn overlap_serial_has_every_upload_before_its_kernel_and_every_download_after() {
    Stages::of(&Method::Serial, StepKind::Kernel, |stages| {
        let [kernel] = stages.kernels[..] else { panic!("there is one kernel") };
        assert!(stages.uploads.iter().all(|&upload| stages.precedes(upload, kernel)));
        assert!(stages.downloads.iter().all(|&download| stages.precedes(kernel, download)));
    });
}

#[test]
fn overlap_by_hand_is_a_pipeline_on_three_streams() {
    Stages::of(&Method::ChunkedByHand, StepKind::Kernel, |stages| {
        assert_eq!(stages.kernels.len(), CHUNKS);
        stages.assert_pipelined();
    });
}

#[test]
fn overlap_with_one_plain_submit_is_such_a_pipeline_too() {
    Stages::of(&Method::PlainSubmit, StepKind::Chunk, |stages| {
        assert!(stages.kernels.len() >= 4);
        stages.assert_pipelined();
    });
}
