/* Accesses to buffers by their device addresses. Unless `live`, these touch nothing, and a load gives
 * zeros. */
#define KILN_POINTER(name, qualifier, type, bytes) \
    layout(buffer_reference, buffer_reference_align = bytes) qualifier buffer name { type value; }
KILN_POINTER(read_4, readonly restrict, uint, 4);
KILN_POINTER(written_4, KILN_WRITTEN, uint, 4);
KILN_POINTER(read_8, readonly restrict, uvec2, 8);
KILN_POINTER(written_8, KILN_WRITTEN, uvec2, 8);
KILN_POINTER(read_16, readonly restrict, uvec4, 16);
KILN_POINTER(written_16, KILN_WRITTEN, uvec4, 16);

#define kiln_shift_in_word(at) ((uint(at) & 3u) * 8u)
#define KILN_WORD(pointer, at) pointer(at & ~3ul).value
#define kiln_load_1(at, live) (live ? KILN_WORD(read_4, at) >> kiln_shift_in_word(at) & 0xffu : 0u)
#define kiln_load_2(at, live) (live ? KILN_WORD(read_4, at) >> kiln_shift_in_word(at) & 0xffffu : 0u)
#define kiln_load_4(at, live) (live ? read_4(at).value : 0u)
#define kiln_load_8(at, live) (live ? read_8(at).value : uvec2(0))
#define kiln_load_16(at, live) (live ? read_16(at).value : uvec4(0))
#define kiln_fetch_1(at, live) (live ? KILN_WORD(written_4, at) >> kiln_shift_in_word(at) & 0xffu : 0u)
#define kiln_fetch_2(at, live) (live ? KILN_WORD(written_4, at) >> kiln_shift_in_word(at) & 0xffffu : 0u)
#define kiln_fetch_4(at, live) (live ? written_4(at).value : 0u)
#define kiln_fetch_8(at, live) (live ? written_8(at).value : uvec2(0))
#define kiln_fetch_16(at, live) (live ? written_16(at).value : uvec4(0))

#ifdef KILN_STORES_8
KILN_POINTER(written_1, KILN_WRITTEN, uint8_t, 1);
#define kiln_store_1(at, live, v) if (live) written_1(at).value = uint8_t(v)
#else
#define kiln_store_1(at, live, v) if (live) KILN_STORE_BITS(KILN_WORD(written_4, at), at, 0xffu, v)
#endif
#ifdef KILN_STORES_16
KILN_POINTER(written_2, KILN_WRITTEN, uint16_t, 2);
#define kiln_store_2(at, live, v) if (live) written_2(at).value = uint16_t(v)
#else
#define kiln_store_2(at, live, v) if (live) KILN_STORE_BITS(KILN_WORD(written_4, at), at, 0xffffu, v)
#endif
#define kiln_store_4(at, live, v) if (live) written_4(at).value = v
#define kiln_store_8(at, live, v) if (live) written_8(at).value = v
#define kiln_store_16(at, live, v) if (live) written_16(at).value = v

/* Atomics give what was there. One of four bytes works on the word that holds its address. */
#define kiln_cas_4(at, expected, v) atomicCompSwap(KILN_WORD(written_4, at), expected, v)
#ifdef KILN_INT64_ATOMICS
KILN_POINTER(written_64, KILN_WRITTEN, uint64_t, 8);
#define kiln_cas_8(at, expected, v) atomicCompSwap(written_64(at).value, expected, v)
#endif
