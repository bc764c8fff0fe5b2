/* A cuBLASLt that multiplies nothing, and notes the workspace that it is promised and given. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(default)
enum { PREFER_WORKSPACE = 1 };

size_t promised_bytes, given_bytes;
void *given_workspace;

struct choice {
    uint64_t algorithm[8];
    size_t workspace;
};

/* Declares as it defines. */
#define CALL(name, ...)                                                                                                \
    int cublasLt##name(__VA_ARGS__);                                                                                   \
    int cublasLt##name(__VA_ARGS__)
#define UNUSED __attribute__((unused))

CALL(Create, void **handle) { return *handle = &given_bytes, 0; }
CALL(MatmulDescCreate, void **operation, UNUSED int compute, UNUSED int scale) { return cublasLtCreate(operation); }
CALL(MatmulPreferenceCreate, void **preference) { return cublasLtCreate(preference); }
CALL(MatmulDescDestroy, UNUSED void *operation) { return 0; }
CALL(MatrixLayoutDestroy, UNUSED void *layout) { return 0; }
CALL(MatmulPreferenceDestroy, UNUSED void *preference) { return 0; }

CALL(MatrixLayoutCreate, void **layout, UNUSED int type, UNUSED uint64_t rows, UNUSED uint64_t columns,
     UNUSED int64_t stride) {
    return cublasLtCreate(layout);
}

CALL(MatmulDescSetAttribute, UNUSED void *operation, UNUSED int attribute, UNUSED const void *value,
     UNUSED size_t bytes) {
    return 0;
}

CALL(MatmulPreferenceSetAttribute, UNUSED void *preference, int attribute, const void *value, size_t bytes) {
    if (attribute == PREFER_WORKSPACE)
        memcpy(&promised_bytes, value, bytes);
    return 0;
}

CALL(MatmulAlgoGetHeuristic, UNUSED void *handle, UNUSED void *operation, UNUSED void *a, UNUSED void *b,
     UNUSED void *c, UNUSED void *d, UNUSED void *preference, UNUSED int wanted, struct choice *choices, int *found) {
    choices->workspace = promised_bytes;
    *found = 1;
    return 0;
}

CALL(Matmul, UNUSED void *handle, UNUSED void *operation, UNUSED const void *alpha, UNUSED const void *a,
     UNUSED void *a_layout, UNUSED const void *b, UNUSED void *b_layout, UNUSED const void *beta, UNUSED const void *c,
     UNUSED void *c_layout, UNUSED void *d, UNUSED void *d_layout, UNUSED const void *algorithm, void *workspace,
     size_t bytes, UNUSED void *stream) {
    given_workspace = workspace;
    given_bytes = bytes;
    return 0;
}
