//! Turns what `#[kernel]` generates into the definition and the call that the runtime takes.

use std::any::TypeId;

use super::abi::{Blocks, Fault, KernelDef, Translation};
use super::call::KernelCall;
use super::id::Id;
use super::loop_words::loop_words;
use super::parameter::Parameter;
use super::program::program_text;
use super::record::TracedRecord;
use super::tracer::{Traced, Tracer};
use super::{cuda, host, shares};

/// The two forms of a kernel of rank `N`.
pub trait Kernel<const N: usize>: 'static {
    /// The function's name.
    const NAME: &'static str;
    /// The names of the parameters that take accessors, in order.
    const ACCESSOR_NAMES: &'static [&'static str];
    /// All parameters but the `Id`.
    type Parameters: Parameter<N>;

    /// Runs one work-item.
    fn native(id: Id<N>, items: <Self::Parameters as Parameter<N>>::Item<'_>) -> Result<(), Fault>;

    /// Describes one work-item.
    fn trace(
        tracer: &Tracer,
        id: Traced<Id<N>>,
        items: <Self::Parameters as Parameter<N>>::Traced,
    ) -> Traced<()>;
}

/// Packs the arguments of one launch of `K`.
#[inline]
pub fn call<'h, K: Kernel<N>, const N: usize>(
    arguments: <K::Parameters as Parameter<N>>::Argument<'h>,
) -> KernelCall<'h, N> {
    let def = const {
        assert!(matches!(N, 1..=3), "a launch has one, two or three axes");
        let cooperates = K::Parameters::GROUP.is_some() || K::Parameters::REDUCES;
        &KernelDef {
            name: K::NAME,
            id: TypeId::of::<(K, Id<N>)>(),
            rank: N,
            accessor_names: K::ACCESSOR_NAMES,
            run: if cooperates { shares::run_in_turn::<K, N> } else { host::run::<K, N> },
            run_in_shares: if cooperates { Some(shares::run::<K, N>) } else { None },
            translate: translate::<K, N>,
        }
    };
    // SAFETY: the definition has rank `N`, and unpacks the parameters that are pushed here.
    let mut call = unsafe { KernelCall::new(def, K::Parameters::WORDS, K::ACCESSOR_NAMES.len()) };
    K::Parameters::push(&mut call, arguments);
    if K::Parameters::GROUP.is_some() {
        call.keep_whole();
    }
    call
}

fn translate<K: Kernel<N>, const N: usize>() -> Translation {
    let tracer = Tracer::default();
    let mut record = TracedRecord::new(&tracer, N);
    K::trace(&tracer, record.id(), K::Parameters::trace(&mut record));
    let (record_words, streams) = record.finish();
    let builder = tracer.builder.into_inner();
    Translation {
        code: cuda::print(K::NAME, &builder.program, &builder.team, &streams, N),
        record_words,
        can_fault: builder.can_fault,
        loop_words: loop_words(&builder.program),
        overwritten: cuda::overwritten(&builder.program, &streams),
        blocks: Blocks {
            group: K::Parameters::GROUP,
            most: builder.team.most_blocks(),
            local_bytes: builder.team.local_bytes,
        },
    }
}

impl<const N: usize> KernelCall<'_, N> {
    /// The whole CUDA C++ program that NVRTC compiles for this kernel. It needs no GPU.
    pub fn cuda_source(&self) -> String {
        program_text(N, &(self.def.translate)())
    }
}
