//! The conformance suite: the public API on every back end that is present, under each schedule.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ANABRANCH_DEVICE=cuda` or `cuda:N` | Only that GPU is tested, and it must be there. |
//! | `CI=true` | NVRTC must be there, to compile the kernels that the simulator runs. |

mod arithmetic;
mod arrays;
mod atomics;
mod awaiting;
mod bad_input;
mod batches;
mod borrowed;
mod buffer_parts;
mod device_failures;
mod devices;
mod dump;
mod events;
mod eviction;
mod examples;
mod exit;
mod failures;
mod foreign;
mod generated;
mod groups;
mod growth;
mod hangs;
mod interop;
mod kernel_cache;
mod language;
mod library;
mod linalg;
mod memory_examples;
mod native;
mod needless_work;
mod queues;
mod reductions;
mod replay;
mod results;
mod settings;
mod shared_launches;
mod support;
mod usm;
