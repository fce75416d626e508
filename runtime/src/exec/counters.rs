//! What a runtime has done so far.

macro_rules! counters {
    (totals { $($(#[$total_doc:meta])* $total:ident,)* } levels { $($(#[$level_doc:meta])* $level:ident,)* }) => {
        /// What a runtime has done so far. Work counts once it has been handed to the device, so
        /// read these after a wait.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$total_doc])* pub $total: u64,)*
            $($(#[$level_doc])* pub $level: u64,)*
        }

        impl Counters {
            /// What has been added since `earlier`. Streams and memory stay as they are now.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($total: self.$total.saturating_sub(earlier.$total),)* ..*self }
            }

            pub(crate) fn plus(self, other: Self) -> Self {
                Self { $($total: self.$total + other.$total,)* $($level: self.$level + other.$level,)* }
            }
        }
    };
}

counters! {
    totals {
        /// Commands submitted.
        tasks,
        /// Launches of a single kernel.
        launches,
        /// Launches that carried several tasks.
        merged_launches,
        /// Tasks within those.
        merged_tasks,
        /// Launches of a cached graph.
        graph_launches,
        /// Tasks within those.
        graph_tasks,
        /// Those among the launches of graphs that replayed a recording, or a part of one.
        recorded_launches,
        /// Graphs instantiated.
        graphs_built,
        /// Launches that were cut into chunks: to fit, to be shared by devices, or to overlap with
        /// their transfers.
        chunked_launches,
        /// Waits of one stream for another.
        waits,
        /// Events recorded for waits or to detect completion.
        events,
        /// Copies to the device.
        uploads,
        /// Copies from the device.
        downloads,
        /// Those among both that went with a small kernel, as part of its launch where possible.
        riding_copies,
        /// Bytes copied to the device.
        bytes_uploaded,
        /// Bytes copied from the device.
        bytes_downloaded,
        /// Copies from another GPU.
        peer_copies,
        /// Bytes copied from another GPU.
        bytes_from_peers,
        /// Buffers, or parts of them, that gave up their device memory.
        evictions,
        /// Kernels prepared for the device.
        kernels_loaded,
    }
    levels {
        /// Streams that have had work.
        streams_used,
        /// Device memory held, in use or pooled.
        device_bytes,
        /// Pinned host memory held, in use or pooled.
        pinned_bytes,
    }
}
