//! Kernels in CUDA C++, PTX and cubins run as commands, with their arguments checked.

use std::ffi::CString;

use anabranch::cudarc::nvrtc;
use anabranch::prelude::*;
use anabranch::{ForeignKernel, LaunchConfig};

use crate::batches::{WARM_UP_ROUNDS, batching_targets};
use crate::support::{
    Rig, Targets, assert_all, assert_fails, assert_mentions, on_every_target, read,
};

const SOURCE: &str = r#"
namespace shapes {
template <class T> __global__ void add(T amount, T* x, unsigned len) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) x[i] += amount;
}
}

extern "C" __global__ void add(int amount, int* x, unsigned len) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) x[i] += amount;
}

extern "C" __global__ void reverse(int* x, int len) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < len; i += blockDim.x) tile[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < len; i += blockDim.x) x[i] = tile[len - 1 - i];
}

struct Unknown;
struct Pair { short a, b; };
__global__ void untyped(void*, const Unknown*, const float4* __restrict__, char*, Pair, double*) {}
"#;

const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u32 amount, .param .u64 x, .param .u32 len) {
    .reg .pred past;
    .reg .u32 i, n, value;
    .reg .u64 at;
    mov.u32 i, %tid.x;
    ld.param.u32 n, [len];
    setp.ge.u32 past, i, n;
    @past ret;
    ld.param.u64 at, [x];
    mad.wide.u32 at, i, 4, at;
    ld.param.u32 value, [amount];
    red.add.u32 [at], value;
}";

fn from_source(rig: &Rig, name: &str) -> ForeignKernel {
    ForeignKernel::from_source(&rig.queue, SOURCE, name).unwrap()
}

fn one_block(threads: u32, shared_mem_bytes: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes }
}

fn add(queue: &Queue, kernel: &ForeignKernel, amount: i32, x: &Buffer<i32>) -> Event {
    let len = x.len() as u32;
    queue.submit(|h| {
        // SAFETY: each thread below `len` touches its own element.
        unsafe { h.launch(kernel, LaunchConfig::for_num_elems(len), (amount, h.write(x), len)) }
            .on_cpu(|(amount, x, _)| {
                x.iter_mut().for_each(|x| *x += amount);
                Ok(())
            });
    })
}

fn cubin_for(ordinal: usize) -> Vec<u8> {
    let (major, minor) =
        anabranch::cudarc::driver::CudaContext::new(ordinal).unwrap().compute_capability().unwrap();
    let source = CString::new(SOURCE).unwrap();
    let (program, mut len) = (nvrtc::result::create_program(&source, None).unwrap(), 0);
    // SAFETY: the program lives, and the cubin has the length that NVRTC asks for.
    unsafe {
        nvrtc::result::compile_program(program, &[format!("-arch=sm_{major}{minor}")]).unwrap();
        nvrtc::sys::nvrtcGetCUBINSize(program, &mut len).result().unwrap();
        let mut cubin = vec![0u8; len];
        nvrtc::sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().unwrap();
        cubin
    }
}

#[test]
fn source_and_ptx_run_in_order_with_other_commands() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 100]);
        let ptx = ForeignKernel::from_ptx(&rig.queue, PTX, "add").unwrap();
        for kernel in [from_source(rig, "add"), from_source(rig, "shapes::add<int>"), ptx] {
            rig.slowly(|h| h.parallel_for(100, crate::support::kernels::affine(2, 0, h.write(&x))));
            add(&rig.queue, &kernel, 1, &x.slice(..99));
            add(&rig.queue, &kernel, 1, &x.slice(99..));
            add(&rig.queue, &kernel, 1, &x.slice(5..5)).wait().unwrap();
        }
        assert_all(&x, 15);
    });
}

#[test]
fn the_driver_checks_cubins_and_ptx() {
    Targets::backends().gpus().run(|rig| {
        let (x, ordinal) = (Buffer::from(vec![1; 4]), rig.target.ordinal());
        // SAFETY: the cubin is whole.
        let cubin =
            unsafe { ForeignKernel::from_cubin(&rig.queue, &cubin_for(ordinal), "add") }.unwrap();
        add(&rig.queue, &cubin, 2, &x);
        assert_all(&x, 3);
        // SAFETY: both are refused.
        let (too_few, too_wide) = unsafe {
            (
                rig.queue.submit(|h| _ = h.launch(&cubin, one_block(1, 0), (1, h.read(&x)))),
                rig.queue
                    .submit(|h| _ = h.launch(&cubin, one_block(1, 0), (1, h.read(&x), 4usize))),
            )
        };
        assert_fails!(too_few.wait(), ErrorKind::ArgumentCount { expected: 3, actual: 2, .. });
        assert_fails!(too_wide.wait(), ErrorKind::ArgumentType { position: 3, .. });

        let load = |ptx: &str, symbol| {
            assert_fails!(
                ForeignKernel::from_ptx(&rig.queue, ptx, symbol),
                ErrorKind::Compile { .. }
            )
        };
        assert_mentions(load(&PTX.replace("red.add", "red.wrong"), "add"), &["`add`", "wrong"]);
        assert_mentions(load(PTX, "subtract"), &["`subtract`", "mangled"]);
    });
}

#[test]
fn a_kernel_gets_more_shared_memory_than_the_default() {
    Targets::backends().run(|rig| {
        let (len, reverse) = (15_000, from_source(rig, "reverse"));
        let x = Buffer::from(Vec::from_iter(0..len));
        rig.queue.submit(|h| {
            // SAFETY: the tile holds all of `x`.
            unsafe { h.launch(&reverse, one_block(256, 4 * len as u32), (h.write(&x), len)) }
                .on_cpu(|(x, _)| {
                    x.reverse();
                    Ok(())
                });
        });
        assert_eq!(read(&x), Vec::from_iter((0..len).rev()));
    });
}

#[test]
fn a_compile_error_carries_the_log() {
    Targets::backends().compiling().run(|rig| {
        let compile = |source, name, options: &[&str]| {
            ForeignKernel::from_source_with(&rig.queue, source, name, options)
        };
        let source = "\n__global__ void k(int* x) { *x = VALUE; }";
        let error = assert_fails!(compile(source, "k", &[]), ErrorKind::Compile { .. });
        assert_mentions(error, &["`k`", "(2)", "VALUE"]);
        compile(source, "k", &["-DVALUE=1"]).unwrap();
        assert_mentions(compile(SOURCE, "missing", &[]).unwrap_err(), &["missing"]);
        assert_fails!(compile("\0", "k", &[]), ErrorKind::Compile { .. });
        assert_fails!(compile(source, "k", &["\0"]), ErrorKind::Compile { .. });
        rig.assert_works();
    });
}

#[test]
fn arguments_that_do_not_fit_are_refused_by_position() {
    Targets::backends().compiling().run(|rig| {
        let (kernel, x, floats) =
            (from_source(rig, "add"), Buffer::from(vec![1; 4]), Buffer::<f32>::zeroed(4));
        macro_rules! launch {
            ($kernel:expr, |$h:ident| $arguments:expr) => {
                rig.queue
                    .submit(|$h| {
                        let arguments = $arguments;
                        // SAFETY: it is refused, or does nothing.
                        unsafe { $h.launch($kernel, one_block(4, 0), arguments) }
                            .on_cpu(|_| Ok(()));
                    })
                    .wait()
            };
        }
        assert_fails!(
            launch!(&kernel, |h| (1, h.write(&x))),
            ErrorKind::ArgumentCount { expected: 3, actual: 2, .. }
        );
        x.clear_error().unwrap();
        assert_fails!(
            launch!(&kernel, |h| (1, h.read(&x), 0, 0)),
            ErrorKind::ArgumentCount { actual: 4, .. }
        );
        let error = launch!(&kernel, |h| (1.0f32, h.read(&x), 0)).unwrap_err();
        assert_mentions(
            error,
            &["argument 1 of kernel `add`", "4 bytes of integer", "4 bytes of float"],
        );
        assert_fails!(
            launch!(&kernel, |h| (1, h.read(&floats), 0)),
            ErrorKind::ArgumentType { position: 2, .. }
        );
        assert_fails!(launch!(&kernel, |h| (1, 2, 0)), ErrorKind::ArgumentType { position: 2, .. });
        assert_fails!(
            launch!(&kernel, |h| (1, h.read(&x), 0usize)),
            ErrorKind::ArgumentType { position: 3, .. }
        );
        assert_all(&x, 1);

        let untyped = from_source(rig, "untyped");
        launch!(&untyped, |h| (
            h.read(&x),
            h.read(&x),
            h.read(&floats),
            h.read(&x),
            [1i16, 2],
            0u64
        ))
        .unwrap();
    });
}

#[test]
fn geometry_past_a_limit_and_kernels_of_other_runtimes_are_refused() {
    Targets::backends().run(|rig| {
        let (kernel, x) = (from_source(rig, "add"), Buffer::from(vec![1; 4]));
        let error = rig.queue.submit(|h| {
            // SAFETY: it is refused.
            unsafe { h.launch(&kernel, one_block(2048, 0), (1, h.read(&x), 0)) };
        });
        assert_mentions(
            assert_fails!(error.wait(), ErrorKind::Limit { .. }),
            &["`add`", "2048", "1024"],
        );
        let other = Rig::new(rig.target);
        assert_fails!(
            add(&rig.queue, &from_source(&other, "add"), 1, &x).wait(),
            ErrorKind::Foreign { .. }
        );
    });
}

#[test]
fn a_loop_with_foreign_kernels_becomes_a_graph_and_loads_each_once() {
    batching_targets().run(|rig| {
        let x = Buffer::zeroed(4);
        for _ in 0..2 * WARM_UP_ROUNDS {
            let backlog = x.host_write().unwrap();
            for amount in 0..20 {
                add(&rig.queue, &from_source(rig, "add"), amount, &x);
                rig.add(1, &x);
            }
            rig.runtime().queue().wait().unwrap();
            drop(backlog);
        }
        assert_all(&x, 2 * WARM_UP_ROUNDS * 210);
        assert!(rig.counters().graph_tasks >= 40, "{:?}", rig.counters());
        assert_eq!(rig.counters().kernels_loaded, 2);
    });
}
