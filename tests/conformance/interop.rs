//! cudarc's slices and streams pass in and out without a copy.

use std::sync::{Arc, mpsc};

use anabranch::cudarc::driver::{CudaContext, CudaStream, DevicePtr};
use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{Rig, Targets, assert_all, assert_fails, cpu_queue};

/// Large enough that a missing wait shows.
const LEN: usize = 1 << 24;

fn with_a_stream(test: impl Fn(&Rig, &Arc<CudaStream>)) {
    // Alone, since cudarc waits for the whole device when it makes its first stream.
    Targets::backends().gpus().alone().run(|rig| {
        test(rig, &CudaContext::new(rig.target.ordinal()).unwrap().new_stream().unwrap());
    });
}

#[test]
fn an_imported_slice_follows_its_streams_work_and_stays_where_it_is() {
    with_a_stream(|rig, stream| {
        let (sevens, mut slice) =
            (stream.clone_htod(&vec![7; LEN]).unwrap(), stream.alloc_zeros(LEN).unwrap());
        (0..200).for_each(|_| stream.memset_zeros(&mut slice).unwrap());
        stream.memcpy_dtod(&sevens, &mut slice).unwrap();
        let address = slice.device_ptr(stream).0;
        let x = Buffer::from_cuda_slice(&rig.queue, LEN, slice).unwrap();
        rig.add(1, &x);
        assert_all(&x, 8);
        assert_eq!((rig.counters().bytes_uploaded, rig.counters().device_bytes), (0, 0));
        // SAFETY: no work uses it.
        let lent = unsafe { x.device_read(&rig.queue, stream) }.unwrap();
        assert_eq!(lent.device_ptr(stream).0, address);

        assert_fails!(
            Buffer::from_cuda_slice(&rig.queue, [2, 3], sevens),
            ErrorKind::LengthMismatch { .. }
        );
        let cpu = cpu_queue();
        assert_fails!(
            Buffer::from_cuda_slice(&cpu, 1, stream.alloc_zeros::<i32>(1).unwrap()),
            ErrorKind::InvalidArgument { .. }
        );
    });
}

#[test]
fn a_lent_buffer_holds_commands_back_until_the_streams_work_is_done() {
    with_a_stream(|rig, stream| {
        let (x, mut copy) = (Buffer::zeroed(LEN), stream.alloc_zeros::<i32>(LEN).unwrap());
        let fives = stream.clone_htod(&vec![5; LEN]).unwrap();
        rig.slowly(|h| h.parallel_for(LEN, affine(1, 3, h.write(&x))));
        // SAFETY: all work on it is on `stream`.
        let mut lent = unsafe { x.device_write(&rig.queue, stream) }.unwrap();
        let behind = rig.add(1, &x);
        assert_fails!(behind.wait(), ErrorKind::Deadlock { .. });
        (0..200).for_each(|_| stream.memcpy_dtod(&*lent, &mut copy).unwrap());
        stream.memcpy_dtod(&fives, &mut *lent).unwrap();
        drop(lent);
        assert_eq!(rig.counters().bytes_downloaded, 0);
        assert_all(&x, 6);
        assert!(stream.clone_dtoh(&copy).unwrap().iter().all(|&value| value == 3));
    });
}

#[test]
fn a_native_command_can_use_cudarcs_calls_on_another_stream() {
    with_a_stream(|rig, other| {
        let (x, y, other) = (Buffer::zeroed(LEN), Buffer::zeroed(LEN), other.clone());
        rig.slowly(|h| h.parallel_for(LEN, affine(1, 3, h.write(&x))));
        rig.queue.submit(|h| {
            // SAFETY: the copy reads `x` and writes all of `y`, and is joined to the stream.
            unsafe {
                h.native((h.read(&x), h.overwrite(&y)), move |stream, (x, y)| {
                    let (x, mut y) = (x.as_cuda_slice(stream), y.as_cuda_slice(stream));
                    stream.detour(&other, || Ok(other.memcpy_dtod(&*x, &mut *y)?))
                });
            }
        });
        rig.add(1, &y);
        assert_all(&y, 4);
    });
}

#[test]
fn a_refused_loan_does_not_keep_waiting_for_memory() {
    Targets::backends().gpus().alone().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(5 * LEN));
        let stream = CudaContext::new(target.ordinal()).unwrap().new_stream().unwrap();
        let resident = rig.queue.malloc_device(LEN).unwrap();
        let (waiting, (go, dropped)) = (Buffer::zeroed(LEN), mpsc::channel());
        let (queue, wanted) = (rig.queue.clone(), waiting.clone());
        rig.fill(&resident, 1);
        rig.queue.submit(|h| {
            h.host_task(h.read(&resident.slice(..1)), move |_| {
                dropped.recv().unwrap();
                assert_fails!(
                    // SAFETY: it is refused.
                    unsafe { wanted.device_read(&queue, &stream) },
                    ErrorKind::Deadlock { .. }
                );
            });
        });
        drop(resident);
        go.send(()).unwrap();
        rig.queue.wait().unwrap();
        rig.fill(&waiting, 2);
        assert_all(&waiting, 2);
    });
}
