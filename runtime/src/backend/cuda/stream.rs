//! A stream that comes into being when it is first used.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUlaunchAttributeID, CUlaunchAttributeValue as Value};
use smallvec::SmallVec;

use super::control::Signal;
use super::driver::cu;
use super::functions::Functions;
use super::module::Geometry;
use super::native::NativeStream;
use crate::error::Result;

fn create(priority: i32) -> Result<sys::CUstream> {
    let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    // SAFETY: the call has no preconditions, and clamps the priority.
    unsafe { cu!(cuStreamCreateWithPriority(=> flags, priority)) }
}

/// Has `enqueue` put a little work on an urgent stream of its own, and waits for it. The null
/// stream would wait for the user's streams too.
pub(super) fn on_own_stream<R>(enqueue: impl FnOnce(sys::CUstream) -> Result<R>) -> Result<R> {
    let stream = create(i16::MIN.into())?;
    let outcome = enqueue(stream);
    // SAFETY: the stream is ours, and is not used again.
    unsafe { cu!(cuStreamSynchronize(stream)).and(cu!(cuStreamDestroy_v2(stream))) }.and(outcome)
}

pub(super) struct Stream {
    ordinal: usize,
    /// As the driver counts: the lower, the more urgent.
    priority: i32,
    /// Null until first used.
    handle: sys::CUstream,
    native: Option<NativeStream>,
    functions: Rc<Functions>,
    /// The last thing on it is a brief kernel, which the next one may overlap.
    ends_in_brief_kernel: bool,
    /// The last thing on it raises this.
    pub(super) signal: Option<Signal>,
}

impl Stream {
    pub(super) fn new(ordinal: usize, priority: i32, functions: Rc<Functions>) -> Self {
        Self {
            ordinal,
            priority,
            handle: null_mut(),
            native: None,
            functions,
            ends_in_brief_kernel: false,
            signal: None,
        }
    }

    /// The handle, for something that is about to be put on it.
    #[inline]
    pub(super) fn extend(&mut self) -> Result<sys::CUstream> {
        (self.ends_in_brief_kernel, self.signal) = (false, None);
        if self.handle.is_null() {
            self.handle = create(self.priority)?;
        }
        Ok(self.handle)
    }

    /// With `overlap`, a kernel starts while a brief one before it ends. A `priority` above zero
    /// replaces the stream's.
    ///
    /// # Safety
    /// The parameters must be those of the function, with valid addresses. With `overlap`, it must
    /// wait for its predecessors on the device.
    #[inline]
    pub(super) unsafe fn launch(
        &mut self,
        Geometry { function, grid, block, shared_bytes }: Geometry,
        parameters: &mut [*mut c_void],
        overlap: bool,
        priority: u8,
    ) -> Result<()> {
        let attribute = |id, value| sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let mut attributes = SmallVec::<[_; 2]>::new();
        if overlap && self.ends_in_brief_kernel {
            let value = Value { programmaticStreamSerializationAllowed: 1 };
            attributes.push(attribute(
                CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                value,
            ));
        }
        if priority > 0 {
            attributes.push(attribute(
                CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
                Value { priority: -i32::from(priority) },
            ));
        }
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared_bytes,
            numAttrs: attributes.len() as u32,
            attrs: attributes.as_mut_ptr(),
            hStream: self.extend()?,
        };
        // SAFETY: the caller vouches for it.
        unsafe { cu!(cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut())) }?;
        self.ends_in_brief_kernel = overlap;
        Ok(())
    }

    /// Like [`extend`](Self::extend), for a native command.
    pub(super) fn native(&mut self) -> Result<&NativeStream> {
        let handle = self.extend()?;
        Ok(match &mut self.native {
            Some(native) => native,
            // SAFETY: it is dropped before the handle is destroyed.
            absent => absent.insert(unsafe {
                NativeStream::new(self.ordinal, handle, self.functions.clone())
            }?),
        })
    }

    /// Returns when nothing runs on it any more, whether its work has ended or the context is lost.
    pub(super) fn drain(&self) {
        if !self.handle.is_null() {
            // SAFETY: the stream is ours.
            let _ = unsafe { cu!(cuStreamSynchronize(self.handle)) };
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.drain();
        self.native = None;
        if !self.handle.is_null() {
            // SAFETY: the stream is ours, and nothing uses it again.
            let _ = unsafe { cu!(cuStreamDestroy_v2(self.handle)) };
        }
    }
}
