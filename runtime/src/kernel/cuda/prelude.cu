// Rust's types, and the operations whose Rust meaning takes more than a C++ operator.

// Generated code may hold unused values, unreachable statements and trivial comparisons.
#pragma nv_diag_suppress 68, 111, 128, 177, 186, 514, 550

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

#define AB_FN __device__ __forceinline__

template <class T, u64 LEN> struct AbArray { T at[LEN]; };
template <class T, int N> struct AbView { T* start; AbArray<u64, N> extent, strides; };
template <class T> struct AbLimits {
    static constexpr bool is_signed = (T)-1 < (T)1;
    static constexpr T max = (T)(~0ull >> (64 - 8 * sizeof(T) + is_signed));
    static constexpr T min = (T)~max;
};

template <class R, class T> AB_FN R ab_from_bits(T bits) {
    R value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// CUDA 13.0's compiler can loop for ever over arrays and structs that branches within nested loops
// assign as a whole. Copying their bytes costs the same, and it copes with that.
template <class T> AB_FN void ab_assign(T& place, const T& value) { memcpy(&place, &value, sizeof value); }

// Says that a record word points into global memory, which spares the generic address lookup.
template <class T> AB_FN T* ab_global(ab_word address) { return (T*)__cvta_global_to_generic(address); }

AB_FN void ab_prefetch_line(ab_word address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

template <int ALIGN> struct AbWordOf { typedef ulonglong2 type; };
template <> struct AbWordOf<1> { typedef u8 type; };
template <> struct AbWordOf<2> { typedef u16 type; };
template <> struct AbWordOf<4> { typedef u32 type; };
template <> struct AbWordOf<8> { typedef u64 type; };

// Loads in the widest words that the alignment allows. The non-coherent path is no option, since a
// kernel may start while the one that writes its input is still running.
AB_FN f32 ab_load(f32* address) { return *address; }
AB_FN f64 ab_load(f64* address) { return *address; }
template <class T> AB_FN T ab_load(T* address) {
    typedef typename AbWordOf<alignof(T)>::type Word;
    AbArray<Word, sizeof(T) / sizeof(Word)> words;
    for (u64 i = 0; i < sizeof(T) / sizeof(Word); i++) words.at[i] = ((const Word*)address)[i];
    return ab_from_bits<T>(words);
}

template <class R, class T> AB_FN R ab_replicate(T element) {
    R array;
    for (T& slot : array.at) slot = element;
    return array;
}

template <class R, class T> AB_FN R ab_saturate(T a) {
    typedef AbLimits<R> Limits;
    return a != a ? (R)0 : a <= (T)Limits::min ? (R)Limits::min : a >= (T)Limits::max ? (R)Limits::max : (R)a;
}

// CUDA 13.0's assembler takes a 16-bit negation to need no wrapping, which makes -(-32768) 32768,
// and the optimiser makes such negations out of other arithmetic on 8 and 16 bits. So each narrow
// result is computed in 32 bits, and cut down out of the optimiser's sight.
template <class T> AB_FN T ab_narrow(u32 wide) {
#ifdef __CUDA_ARCH__
    constexpr bool is_signed = AbLimits<T>::is_signed;
    constexpr u32 bytes = sizeof(T) == 1 ? (is_signed ? 0x8880 : 0x4440) : (is_signed ? 0x9910 : 0x4410);
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(wide) : "n"(bytes));
#endif
    return (T)wide;
}

AB_FN bool ab_not(bool a) { return !a; }
template <class T> AB_FN T ab_not(T a) { return (T)~a; }
AB_FN f32 ab_negate(f32 a) { return -a; }
AB_FN f64 ab_negate(f64 a) { return -a; }
template <class T> AB_FN auto ab_negate(T a) { return (decltype(+a))(0 - (u64)a); }
AB_FN f32 ab_copysign(f32 a, f32 sign) { return copysignf(a, sign); }
AB_FN f64 ab_copysign(f64 a, f64 sign) { return copysign(a, sign); }

template <class T> AB_FN bool ab_can_divide(T a, T b) {
    return b != 0 && !(AbLimits<T>::is_signed && a == AbLimits<T>::min && b == (T)-1);
}

template <class T> AB_FN T ab_saturating_add(T a, T b) {
    if (b > 0) return a > AbLimits<T>::max - b ? (T)AbLimits<T>::max : (T)(a + b);
    return a < AbLimits<T>::min - b ? (T)AbLimits<T>::min : (T)(a + b);
}

template <class T> AB_FN T ab_saturating_sub(T a, T b) {
    if (b > 0) return a < AbLimits<T>::min + b ? (T)AbLimits<T>::min : (T)(a - b);
    return a > AbLimits<T>::max + b ? (T)AbLimits<T>::max : (T)(a - b);
}

template <class T> AB_FN T ab_power(T base, u32 exponent) {
    T power = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        if (exponent & 1) power *= base;
    }
    return power;
}

// The rest take unsigned integers.
AB_FN u32 ab_count_ones(u32 a) { return __popc(a); }
AB_FN u32 ab_count_ones(u64 a) { return __popcll(a); }
AB_FN u32 ab_leading_zeros(u64 a) { return __clzll(a); }
template <class T> AB_FN u32 ab_leading_zeros(T a) { return __clz(a) - (32 - 8 * sizeof a); }
AB_FN u64 ab_reverse_bits(u64 a) { return __brevll(a); }
template <class T> AB_FN T ab_reverse_bits(T a) { return (T)(__brev(a) >> (32 - 8 * sizeof a)); }

template <class T> AB_FN T ab_rotate_left(T a, u32 n) {
    const u32 mask = 8 * sizeof a - 1;
    return (T)(a << (n & mask) | a >> (-n & mask));
}

template <class T> AB_FN T ab_swap_bytes(T a) {
    T swapped = 0;
    for (u32 i = 0; i < sizeof a; i++) swapped = (T)(swapped << 8 | (a >> 8 * i & 0xff));
    return swapped;
}
