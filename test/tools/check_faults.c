/* Preloaded into isomem-info --check, spoils the allreduce in the way that $FAULT names:
 *   wrong     twoshot-packet leaves out the last element
 *   rounding  oneshot rounds after every addition, which only inexact sums show
 *   nvls      the switch's sums are a little too large, but only where they are inexact
 *   slow      the default makes its call twice
 *   link      a byte takes a microsecond
 *   hang      the last PE never comes back
 *   error     the last PE alone gets an error */
#include <dlfcn.h>
#include <shmemx.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_fault(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

/* The shim's GPU memory is the process's own. */
static void enlarge_fractions(float *sums, size_t count) {
    shmemx_team_synchronize(SHMEM_TEAM_WORLD);
    for (size_t i = 0; i < count; i++)
        sums[i] *= sums[i] == (float)(int)sums[i] ? 1 : 1.00001F;
}

int shmemx_allreduce_ex(shmem_team_t team, void *dest, const void *src, size_t nelems, shmemx_dtype_t dtype,
                        shmemx_op_t op, cudaStream_t stream, const shmemx_options_t *options, shmemx_algorithm_t *ran) {
    __typeof__(shmemx_allreduce_ex) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "shmemx_allreduce_ex");
    if (!options)
        return real(team, dest, src, nelems, dtype, op, stream, options, ran);
    shmemx_options_t changed = *options;
    const bool is_last = shmem_my_pe() == shmem_n_pes() - 1;
    if (has_fault("wrong") && options->algorithm == SHMEMX_ALGORITHM_TWOSHOT_PACKET)
        nelems--;
    if (has_fault("rounding") && options->algorithm == SHMEMX_ALGORITHM_ONESHOT)
        changed.accumulate = SHMEMX_ACCUMULATE_NATIVE;
    if (has_fault("slow") && options->algorithm == SHMEMX_ALGORITHM_AUTO && dest != src)
        (void)real(team, dest, src, nelems, dtype, op, stream, options, ran);
    if (has_fault("link"))
        usleep((useconds_t)(nelems * shmemx_dtype_size(dtype)));
    while (has_fault("hang") && is_last)
        pause();
    if (has_fault("error") && is_last)
        return SHMEMX_ERROR_CUDA + 0 * shmemx_team_set_timeout(team, -1); /* which leaves a message */
    const int code = real(team, dest, src, nelems, dtype, op, stream, &changed, ran);
    const float first = code || dtype != SHMEMX_FLOAT32 ? 0 : *(const float *)src;
    if (has_fault("nvls") && first > 1 && first < 2 && *ran == SHMEMX_ALGORITHM_NVLS)
        enlarge_fractions(dest, nelems);
    return code;
}
