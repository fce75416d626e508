// Follows a user's source. The symbol of `probe` spells out the parameters of a kernel, each as a
// number: its size (or that of its element) times 8, plus 4 for a pointer, plus its class.
namespace ab_signature {

template <class T, class = void> struct Size { static constexpr unsigned long value = 0; };
template <class T> struct Size<T, decltype(void(sizeof(T)))> { static constexpr unsigned long value = sizeof(T); };
template <> struct Size<void> { static constexpr unsigned long value = 0; };

template <class T> struct Code { static constexpr unsigned long value = 8 * Size<T>::value; };
template <class T> struct Code<const T> : Code<T> {};
#define AB_CLASS(number, T) template <> struct Code<T> { static constexpr unsigned long value = 8 * sizeof(T) + number; };
AB_CLASS(1, char) AB_CLASS(1, signed char) AB_CLASS(1, unsigned char)
AB_CLASS(1, short) AB_CLASS(1, unsigned short) AB_CLASS(1, int) AB_CLASS(1, unsigned)
AB_CLASS(1, long) AB_CLASS(1, unsigned long) AB_CLASS(1, long long) AB_CLASS(1, unsigned long long)
AB_CLASS(2, float) AB_CLASS(2, double)

template <class T> struct Parameter : Code<T> {};
template <class T> struct Parameter<T*> { static constexpr unsigned long value = 4 + Code<T>::value; };

template <unsigned long... codes> struct Codes {};
template <class... Types> __device__ Codes<Parameter<Types>::value...> codes_of(void (*)(Types...));
template <class Signature> __global__ void probe() {}

}
