/* Follows a user's source, and leaves a letter for each argument of KILN_ENTRY in the binary. Those
 * of scalars count from 'A' as kiln_dtype does. */
namespace kiln_probe {
template <class T> constexpr char letter = '?';
template <class T> constexpr char letter<T *> = 'w';
template <class T> constexpr char letter<const T *> = 'r';
template <> constexpr char letter<bool> = 'A';
template <> constexpr char letter<char> = 'B';
template <> constexpr char letter<signed char> = 'B';
template <> constexpr char letter<short> = 'C';
template <> constexpr char letter<int> = 'D';
template <> constexpr char letter<long> = 'E';
template <> constexpr char letter<long long> = 'E';
template <> constexpr char letter<unsigned char> = 'F';
template <> constexpr char letter<unsigned short> = 'G';
template <> constexpr char letter<unsigned> = 'H';
template <> constexpr char letter<unsigned long> = 'I';
template <> constexpr char letter<unsigned long long> = 'I';
template <> constexpr char letter<float> = 'L';
template <> constexpr char letter<double> = 'M';

template <class F> struct takes;
template <class... A> struct takes<void(A...)> {
    char mark[12] = "kiln-takes:";
    char letters[sizeof...(A) + 1] = {letter<A>..., 0};
};
} // namespace kiln_probe

extern "C" {
__device__ kiln_probe::takes<decltype(KILN_ENTRY)> kiln_description = {};
}
