/* NumPy's pairwise sum of contiguous numbers. Its own loop takes any stride, so it is scalar. */
#include "native.h"

#include <string.h>

enum { LANES = 8, BLOCK = 128 };

#define SUM_LOOP(name, type) \
    static type name##_of(const type *x, intptr_t n) \
    { \
        if (n > BLOCK) { \
            intptr_t half = n / 2 / LANES * LANES; \
            return name##_of(x, half) + name##_of(x + half, n - half); \
        } \
        type total = -0.0; \
        intptr_t i = 0; \
        if (n >= LANES) { \
            type __attribute__((vector_size(16))) sums[sizeof(type) / 2], terms; \
            memcpy(sums, x, sizeof sums); \
            for (i = LANES; i + LANES <= n; i += LANES) \
                _Pragma("GCC unroll 4") for (size_t k = 0; k < sizeof(type) / 2; k++) { \
                    memcpy(&terms, (const char *)(x + i) + k * sizeof terms, sizeof terms); \
                    sums[k] += terms; \
                } \
            type r[LANES]; \
            memcpy(r, sums, sizeof r); \
            total = ((r[0] + r[1]) + (r[2] + r[3])) + ((r[4] + r[5]) + (r[6] + r[7])); \
        } \
        for (; i < n; i++) \
            total += x[i]; \
        return total; \
    } \
\
    int name(void *context, char *const *data, const intptr_t *sizes, const intptr_t *strides, \
             void *auxiliary) \
    { \
        (void)context, (void)auxiliary; \
        if (sizes[1] > 1 && strides[2] != sizeof(type)) \
            return -1; \
        for (intptr_t row = 0; row < sizes[0]; row++) { \
            const type *x = (const type *)(data[0] + row * strides[0]); \
            *(type *)(data[1] + row * strides[1]) = name##_of(x, sizes[1]); \
        } \
        return 0; \
    }

SUM_LOOP(sum_loop, double)
SUM_LOOP(sumf_loop, float)
