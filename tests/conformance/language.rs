//! Structs, helpers of other crates and wide indices work on every back end.

use anabranch::prelude::*;
use anabranch::{Fault, Pod, Zeroable};
use anabranch_kernels::density::density_at;

use crate::support::{Targets, assert_fails, read};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, DeviceType)]
#[repr(C)]
struct Particle {
    class: u8,
    charge: i8,
    mass: bf16,
    at: [f16; 3],
}

#[test]
fn structs_of_narrow_fields_are_elements_and_arguments() {
    const STEPS: [f32; 3] = [0.5, -1.0, 2.0];

    #[kernel]
    fn drift(id: Id<1>, scale: f16, wind: Particle, others: &[Particle], own: &mut Particle) {
        let Particle { mass, charge, .. } = others[others.len() - 1 - id[0]];
        let (axis, sign) = match (own.class, charge) {
            (0, _) => (0, 1),
            (class, ..0) => (class as usize, -1),
            (class, _) => (class as usize, 1),
        };
        own.at[axis] += scale * (STEPS[axis] * sign as f32) as f16 + wind.at[axis];
        own.mass *= mass;
    }
    let particle = |class, charge, mass, at: [f32; 3]| Particle {
        class,
        charge,
        mass: bf16::from_f32(mass),
        at: at.map(f16::from_f32),
    };
    Targets::backends().run(|rig| {
        let start = [(0, -1, 2.0), (1, 1, 3.0), (2, 1, 5.0)];
        let start = start.map(|(class, charge, mass)| particle(class, charge, mass, [1.0; 3]));
        let (others, own) = (Buffer::from(start.to_vec()), Buffer::from(start.to_vec()));
        let (scale, wind) = (f16::from_f32(4.0), particle(9, 9, 9.0, [10.0, 20.0, 30.0]));
        rig.queue
            .submit(|h| h.parallel_for(3, drift(scale, wind, h.read(&others), h.read_write(&own))));
        let expected = [
            particle(0, -1, 10.0, [13.0, 1.0, 1.0]),
            particle(1, 1, 9.0, [1.0, 17.0, 1.0]),
            particle(2, 1, 10.0, [1.0, 1.0, 23.0]),
        ];
        assert_eq!(read(&own), expected);
    });
}

#[test]
fn a_kernel_calls_a_helper_of_another_crate() {
    #[kernel]
    fn both_sides(x: &mut f32) {
        *x = density_at(*x) + anabranch_kernels::density::density_at(-*x);
    }
    Targets::backends().run(|rig| {
        let x = Buffer::from(vec![0.0, 1.0]);
        rig.queue.submit(|h| h.parallel_for(2, both_sides(h.read_write(&x))));
        // Twice the standard normal density, which the helper smooths a little.
        for (actual, expected) in read(&x).into_iter().zip([0.7979, 0.4839]) {
            assert!((actual - expected).abs() < 2e-3, "{actual} is not near {expected}");
        }
    });
}

#[test]
fn an_index_past_32_bits_is_not_cut_short() {
    #[kernel]
    fn look_up(index: usize, table: &[u8], out: &mut u8) {
        *out = table[index];
    }
    Targets::backends().run(|rig| {
        let (table, out) = (Buffer::from(vec![1, 2]), Buffer::zeroed(1));
        let look_up = rig
            .queue
            .submit(|h| h.parallel_for(1, look_up(1 << 32, h.read(&table), h.write(&out))));
        assert_fails!(
            look_up.wait(),
            ErrorKind::Fault(Fault::OutOfBounds { index: 0x1_0000_0000, len: 2 })
        );
    });
}

/// Printed naively, each of these variables sends NVRTC into an endless loop.
#[test]
fn a_loop_may_carry_a_wrapped_number_that_nothing_uses() {
    #[kernel]
    fn square(rounds: u32, x: &mut f32) {
        let (mut half, mut single, mut beside_unit) = (*x as bf16, (*x,), ((), *x));
        for _ in 0..rounds {
            let (old_single, old_beside_unit) = (single, beside_unit);
            half = half * half;
            single = (old_single.0 * single.0,);
            beside_unit = ((), old_beside_unit.1 * beside_unit.1);
            *x *= *x;
        }
    }
    Targets::backends().run(|rig| {
        let x = Buffer::from(vec![2.0]);
        rig.queue.submit(|h| h.parallel_for(1, square(3, h.read_write(&x))));
        assert_eq!(read(&x), [256.0]);
    });
}
