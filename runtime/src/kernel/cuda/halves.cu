// f16 and bf16. They turn into f32 wherever they are used, and the printer rounds each result.

struct AbIeeeHalf {
    static AB_FN f32 to_single(u16 bits) {
#ifdef __CUDA_ARCH__
        f32 single;
        asm("cvt.f32.f16 %0, %1;" : "=f"(single) : "h"(bits));
        return single;
#else
        const u32 moved = (bits & 0x7fffu) << 13;
        const f32 size = moved < 0x0f800000 ? ab_from_bits<f32>(moved) * 0x1p112f : ab_from_bits<f32>(moved | 0x7f800000);
        return bits >> 15 ? -size : size;
#endif
    }

    static AB_FN u16 nearest(f32 single) {
#ifdef __CUDA_ARCH__
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(single));
        return bits;
#else
        const u32 sign = ab_from_bits<u32>(single) >> 31 << 15;
        const f32 size = fabsf(single);
        if (!(size < 65536)) return sign | (size == size ? 0x7c00 : 0x7e00);
        const int exponent = ilogbf(fmaxf(size, 0x1p-14f));
        return sign | (((exponent + 14) << 10) + (u32)rintf(ldexpf(size, 10 - exponent)));
#endif
    }
};

struct AbBrainHalf {
    static AB_FN f32 to_single(u16 bits) { return ab_from_bits<f32>((u32)bits << 16); }

    static AB_FN u16 nearest(f32 single) {
#if __CUDA_ARCH__ >= 800
        u16 bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(single));
        return bits;
#else
        const u32 bits = ab_from_bits<u32>(single);
        return single != single ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
};

// Cuts a number off to an f32, and sets the last bit if that lost anything. Rounding the result to a
// half is then the same as rounding the number.
AB_FN f32 ab_to_odd(f32 a) { return a; }

AB_FN f32 ab_to_odd(f64 a) {
    const f32 nearest = (f32)a;
    if (nearest == a || a != a) return nearest;
    return ab_from_bits<f32>((ab_from_bits<u32>(nearest) - (fabsf(nearest) > fabs(a))) | 1);
}

template <class T> AB_FN f32 ab_to_odd(T a) {
    if (sizeof a <= 2) return (f32)a;
    const u64 size = a < 0 ? 0 - (u64)a : (u64)a;
    const u64 lost = ~0ull >> 24 >> ab_leading_zeros(size | 1 << 23);
    const f32 cut = (f32)((size | ((size & lost) + lost)) & ~lost);
    return a < 0 ? -cut : cut;
}

template <class Format> struct AbHalf {
    u16 bits;

    AbHalf() = default;
    template <class T> explicit AB_FN AbHalf(T a) : bits(Format::nearest(ab_to_odd(a))) {}
    template <class Other> explicit AB_FN AbHalf(AbHalf<Other> a) : AbHalf((f32)a) {}
    // NVRTC 13.0 can hang on the built-in assignment of a struct of one scalar.
    AB_FN void operator=(const AbHalf& other) { bits = other.bits; }
    AB_FN operator f32() const { return Format::to_single(bits); }
};

typedef AbHalf<AbIeeeHalf> f16;
typedef AbHalf<AbBrainHalf> bf16;

template <class Format> AB_FN AbHalf<Format> ab_negate(AbHalf<Format> a) {
    a.bits ^= 0x8000;
    return a;
}

template <class Format> AB_FN AbHalf<Format> ab_copysign(AbHalf<Format> a, AbHalf<Format> sign) {
    a.bits = (a.bits & 0x7fff) | (sign.bits & 0x8000);
    return a;
}

