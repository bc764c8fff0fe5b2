/* The matrices that the GEMM operations multiply, and the products that must come of them.
 *
 * Their elements are small whole numbers, over a power of 2 in b. So every product is exact in fp32, and there is one
 * right answer. They repeat with a short period, so a product repeats with it in both directions. */
#pragma once
#include "bench.h"

enum { BENCH_MATRIX_PERIOD = 127 };
enum bench_matrix { BENCH_MATRIX_A, BENCH_MATRIX_B };

/* The top left corner of a product, or of a sum of products. */
struct bench_product {
    double at[BENCH_MATRIX_PERIOD][BENCH_MATRIX_PERIOD];
};

/* A PE's a or b, in a 16-bit type. It stays valid until the next call. */
struct bench_pattern bench_matrix(shmemx_dtype_t dtype, unsigned seed, int pe, enum bench_matrix which);

/* Adds one PE's a times another's b transposed, rounded to the type. Both have rows of k elements. Only the first
 * `rows` rows are worked out. */
void bench_add_product(struct bench_product *sum, shmemx_dtype_t dtype, unsigned seed, int pe_of_a, int pe_of_b,
                       size_t rows, size_t k);
