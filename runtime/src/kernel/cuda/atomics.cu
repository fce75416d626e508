// Stores and atomic operations on memory that work-items share.

template <class T> using AbWordFor = typename AbWordOf<sizeof(T)>::type;
template <class T> AB_FN AbWordFor<T>* ab_word_at(T* address) { return (AbWordFor<T>*)address; }
template <class T> AB_FN AbWordFor<T> ab_word_of(T value) { return ab_from_bits<AbWordFor<T>>(value); }

// Stores in the widest words that the alignment allows, so that no number is torn.
template <class T> AB_FN void ab_store(T* address, T value) {
    typedef typename AbWordOf<alignof(T)>::type Word;
    const auto words = ab_from_bits<AbArray<Word, sizeof(T) / sizeof(Word)>>(value);
    for (u64 i = 0; i < sizeof(T) / sizeof(Word); i++) ((Word*)address)[i] = words.at[i];
}

template <class T> AB_FN T ab_atomic_load(T* address) {
    const AbWordFor<T> word = *(volatile AbWordFor<T>*)address;
    return ab_from_bits<T>(word);
}

template <class T> AB_FN void ab_atomic_store(T* address, T value) {
    *(volatile AbWordFor<T>*)address = ab_word_of(value);
}

template <class T> AB_FN T ab_atomic_swap(T* address, T value) {
    return ab_from_bits<T>(atomicExch(ab_word_at(address), ab_word_of(value)));
}

template <class T> AB_FN T ab_compare_and_swap(T* address, T expected, T value) {
    return ab_from_bits<T>(atomicCAS(ab_word_at(address), ab_word_of(expected), ab_word_of(value)));
}

template <class T, class Change> AB_FN T ab_atomic_update(T* address, Change change) {
    for (T old = ab_atomic_load(address);;) {
        const T wanted = change(old);
        if (ab_word_of(wanted) == ab_word_of(old)) return old;
        const T found = ab_compare_and_swap(address, old, wanted);
        if (ab_word_of(found) == ab_word_of(old)) return old;
        old = found;
    }
}

template <class T> AB_FN T ab_atomic_add(T* address, T value) { return atomicAdd(address, value); }
template <class T> AB_FN T ab_atomic_min(T* address, T value) { return atomicMin(address, value); }
template <class T> AB_FN T ab_atomic_max(T* address, T value) { return atomicMax(address, value); }
AB_FN i64 ab_atomic_add(i64* address, i64 value) { return atomicAdd((u64*)address, (u64)value); }
AB_FN f32 ab_atomic_min(f32* address, f32 value) { return ab_atomic_update(address, [=](f32 old) { return fminf(old, value); }); }
AB_FN f32 ab_atomic_max(f32* address, f32 value) { return ab_atomic_update(address, [=](f32 old) { return fmaxf(old, value); }); }
AB_FN f64 ab_atomic_min(f64* address, f64 value) { return ab_atomic_update(address, [=](f64 old) { return fmin(old, value); }); }
AB_FN f64 ab_atomic_max(f64* address, f64 value) { return ab_atomic_update(address, [=](f64 old) { return fmax(old, value); }); }
