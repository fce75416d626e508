//! Launches a kernel without a runtime, in both forms.

use std::any::TypeId;
use std::array;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Pod;

use super::host_program::HostProgram;
use crate::api::Accessed;
use crate::kernel::abi::{EXTENT, Fault, ORIGIN, TAG};
use crate::{KernelCall, ReadAccessor, WriteAccessor};

/// The buffers and the range of one launch.
pub(super) struct Launch<const N: usize> {
    extent: [usize; N],
    /// Each accessor's memory, in units that suit any alignment, and its length in bytes.
    memories: Vec<(Vec<u128>, usize)>,
    pub(super) origin: usize,
    pub(super) zeroed: u32,
}

impl<const N: usize> Launch<N> {
    pub(super) fn new(extent: [usize; N]) -> Self {
        Self { extent, memories: Vec::new(), origin: 0, zeroed: 0 }
    }

    /// A box of `extent` at the start of a row-major array of `allocation`.
    pub(super) fn tile<T: Pod, const M: usize>(
        &mut self,
        elements: &[T],
        extent: [usize; M],
        allocation: [usize; M],
    ) -> Accessed<M> {
        assert_eq!(elements.len(), allocation.iter().product::<usize>());
        self.memories.push((bytemuck::pod_collect_to_vec(elements), size_of_val(elements)));
        let strides = array::from_fn(|axis| allocation[axis + 1..].iter().product());
        Accessed { index: self.memories.len() as u16 - 1, extent, strides }
    }

    pub(super) fn read<T: Pod>(&mut self, elements: &[T]) -> ReadAccessor<'static, T, N> {
        ReadAccessor::new(self.tile(elements, self.extent, self.extent))
    }

    pub(super) fn slice<T: Pod>(&mut self, elements: &[T]) -> ReadAccessor<'static, T> {
        ReadAccessor::new(self.tile(elements, [elements.len()], [elements.len()]))
    }

    pub(super) fn write<T: Pod>(&mut self, elements: &[T]) -> WriteAccessor<'static, T, N> {
        WriteAccessor::new(self.tile(elements, self.extent, self.extent))
    }

    pub(super) fn output<T: Pod>(&mut self) -> WriteAccessor<'static, T, N> {
        self.write(&vec![T::zeroed(); self.extent.iter().product()])
    }

    /// What the last accessor's memory holds after the launch, on which both forms must agree.
    #[track_caller]
    pub(super) fn run<T: Pod + PartialEq + Debug>(
        &self,
        call: KernelCall<'_, N>,
    ) -> Result<Vec<T>, Fault> {
        let [native, emitted] = self.run_both::<T>(call);
        if let (Ok(native), Ok(emitted)) = (&native, &emitted) {
            for (position, (native, emitted)) in native.iter().zip(emitted).enumerate() {
                assert_eq!(native, emitted, "the forms differ at position {position}");
            }
        }
        assert_eq!(native, emitted);
        native
    }

    /// The last accessor's memory after the native form, and after the emitted one.
    pub(super) fn run_both<T: Pod>(&self, call: KernelCall<'_, N>) -> [Result<Vec<T>, Fault>; 2] {
        let part =
            array::from_fn(|axis| 0..(axis + N).checked_sub(3).map_or(1, |i| self.extent[i]));
        // SAFETY: the record holds the addresses of memories that cover the part.
        let native = self.with_record(&call, |record| unsafe { (call.def.run)(record, part) });
        let program = compiled(&call);
        // SAFETY: as above.
        let emitted = self.with_record(&call, |record| match unsafe { program.launch(record) } {
            (0, _) => Ok(()),
            (code, details) => Err(Fault::from_device(code, details)),
        });
        [native, emitted]
    }

    fn with_record<T: Pod>(
        &self,
        call: &KernelCall<'_, N>,
        run: impl FnOnce(&[u64]) -> Result<(), Fault>,
    ) -> Result<Vec<T>, Fault> {
        let (mut memories, mut record) = (self.memories.clone(), call.record.clone());
        record[TAG] = u64::from(self.zeroed) << 32;
        record[ORIGIN] = self.origin as u64;
        record[EXTENT..][..N].copy_from_slice(&self.extent.map(|len| len as u64));
        for binding in &call.bindings {
            let (memory, _) = &mut memories[usize::from(binding.access)];
            record[usize::from(binding.word)] = memory.as_mut_ptr() as u64;
        }
        run(&record)?;
        let (memory, bytes) = memories.last().expect("a launch has an accessor");
        Ok(bytemuck::pod_collect_to_vec(&bytemuck::cast_slice::<_, u8>(memory)[..*bytes]))
    }
}

/// Builds each kernel once.
fn compiled<const N: usize>(call: &KernelCall<'_, N>) -> Arc<HostProgram> {
    type Slot = Arc<OnceLock<Arc<HostProgram>>>;
    static LIBRARIES: Mutex<BTreeMap<TypeId, Slot>> = Mutex::new(BTreeMap::new());
    assert_eq!((call.def.translate)().record_words, call.record.len());
    let slot = Arc::clone(LIBRARIES.lock().unwrap().entry(call.def.id).or_default());
    Arc::clone(slot.get_or_init(|| Arc::new(HostProgram::build(&call.cuda_source()))))
}
