#include "products.h"

enum { PERIOD = BENCH_MATRIX_PERIOD, B_DIVISOR = 64 };

static int value_of(unsigned seed, int pe, enum bench_matrix which, size_t index) {
    uint64_t x = (uint64_t)seed << 40 | (2 * (uint64_t)pe + which) << 8 | index % PERIOD;
    for (int round = 0; round < 3; round++)
        x = (x ^ x >> 29) * 0x9e3779b97f4a7c15U + 1;
    return (int)(x >> 32) % 3;
}

struct bench_pattern bench_matrix(shmemx_dtype_t dtype, unsigned seed, int pe, enum bench_matrix which) {
    static uint16_t values[PERIOD];
    const double divisor = which == BENCH_MATRIX_B ? B_DIVISOR : 1;
    for (size_t i = 0; i < PERIOD; i++)
        values[i] = (uint16_t)bench_encode(dtype, value_of(seed, pe, which, i) / divisor);
    return (struct bench_pattern){values, PERIOD, sizeof *values};
}

void bench_add_product(struct bench_product *sum, shmemx_dtype_t dtype, unsigned seed, int pe_of_a, int pe_of_b,
                       size_t rows, size_t k) {
    int left[2 * PERIOD], right[2 * PERIOD];
    for (size_t i = 0; i < BENCH_LENGTH(left); i++) {
        left[i] = value_of(seed, pe_of_a, BENCH_MATRIX_A, i);
        right[i] = value_of(seed, pe_of_b, BENCH_MATRIX_B, i);
    }
    for (size_t i = 0; i < PERIOD && i < rows; i++)
        for (size_t j = 0; j < PERIOD; j++) {
            const int *x = left + i * k % PERIOD, *y = right + j * k % PERIOD;
            int64_t product = 0;
            for (size_t at = 0; at < PERIOD; at++)
                product += (int64_t)x[at] * y[at] * (int64_t)(k / PERIOD + (at < k % PERIOD));
            sum->at[i][j] += bench_rounded(dtype, (double)product / B_DIVISOR);
        }
}
