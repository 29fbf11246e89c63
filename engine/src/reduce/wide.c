/* Reductions on the floating types that Rust lacks. Operands are packed, so may be unaligned. */
#include <float.h>
#include <stddef.h>
#include <string.h>

_Static_assert(sizeof(long double) == 16, "Scalar::LongDouble assumes 16 bytes");

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

#define KERNEL(name, type, update)                                                                 \
    void farwin_##name(char *target, const char *operand, size_t count) {                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            type a, b;                                                                             \
            memcpy(&a, target + i * sizeof a, sizeof a);                                           \
            memcpy(&b, operand + i * sizeof b, sizeof b);                                          \
            update;                                                                                \
            memcpy(target + i * sizeof a, &a, sizeof a);                                           \
        }                                                                                          \
    }

#define KERNELS(name, real)                                                                        \
    struct name##_complex { real re, im; };                                                        \
    KERNEL(name##_sum, real, a += b)                                                               \
    KERNEL(name##_product, real, a *= b)                                                           \
    KERNEL(name##_min, real, if (b < a) a = b)                                                     \
    KERNEL(name##_max, real, if (b > a) a = b)                                                     \
    KERNEL(name##_complex_sum, struct name##_complex, a.re += b.re; a.im += b.im)                  \
    KERNEL(name##_complex_product, struct name##_complex, real re = a.re * b.re - a.im * b.im;     \
           a.im = a.re * b.im + a.im * b.re; a.re = re)

KERNELS(long_double, long double)
KERNELS(quad, quad)

struct __attribute__((packed)) located { long double value; int at; };
KERNEL(long_double_min_loc, struct located,
       if (b.value < a.value || (b.value == a.value && b.at < a.at)) a = b)
KERNEL(long_double_max_loc, struct located,
       if (b.value > a.value || (b.value == a.value && b.at < a.at)) a = b)
