/* Accesses to buffers that are bound by descriptors. */

/* An address is a buffer and a byte offset. The buffer p0 is declared once for each width of access,
 * as p0_4 and so on. Unless `live`, these touch nothing, and a load gives zeros. */
#define kiln_shift_in_word(p, at) ((at & 3u) * 8u)
#define kiln_load_1(p, at, live) (live ? p##_4[at >> 2] >> kiln_shift_in_word(p, at) & 0xffu : 0u)
#define kiln_load_2(p, at, live) (live ? p##_4[at >> 2] >> kiln_shift_in_word(p, at) & 0xffffu : 0u)
#define kiln_load_4(p, at, live) (live ? p##_4[at >> 2] : 0u)
#define kiln_load_8(p, at, live) (live ? p##_8[at >> 3] : uvec2(0))
#define kiln_load_16(p, at, live) (live ? p##_16[at >> 4] : uvec4(0))
#define kiln_fetch_1 kiln_load_1
#define kiln_fetch_2 kiln_load_2
#define kiln_fetch_4 kiln_load_4
#define kiln_fetch_8 kiln_load_8
#define kiln_fetch_16 kiln_load_16
#ifdef KILN_STORES_8
#define kiln_store_1(p, at, live, v) if (live) p##_1[at] = uint8_t(v)
#else
#define kiln_store_1(p, at, live, v) if (live) KILN_STORE_BITS(p##_4[at >> 2], at, 0xffu, v)
#endif
#ifdef KILN_STORES_16
#define kiln_store_2(p, at, live, v) if (live) p##_2[at >> 1] = uint16_t(v)
#else
#define kiln_store_2(p, at, live, v) if (live) KILN_STORE_BITS(p##_4[at >> 2], at, 0xffffu, v)
#endif
#define kiln_store_4(p, at, live, v) if (live) p##_4[at >> 2] = v
#define kiln_store_8(p, at, live, v) if (live) p##_8[at >> 3] = v
#define kiln_store_16(p, at, live, v) if (live) p##_16[at >> 4] = v

/* Atomics give what was there. One of four bytes works on the word that holds its address. */
#define kiln_cas_4(p, at, expected, value) atomicCompSwap(p##_4[at >> 2], expected, value)
#define kiln_cas_8(p, at, expected, value) atomicCompSwap(p##_64[at >> 3], expected, value)
