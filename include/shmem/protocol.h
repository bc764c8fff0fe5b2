/* The host's side of a collective of your own. Include <shmemx_protocol.cuh>; docs/protocol.md describes it. */
#ifndef ISOMEM_SHMEM_PROTOCOL_H
#define ISOMEM_SHMEM_PROTOCOL_H

#include <device/protocol/launch.h>
#include <device/protocol/layout.h>
#include <device/protocol/reduction.h>

#ifndef __CUDACC_RTC__
#include "collectives.h"

enum isomem_argument_kind { ISOMEM_INTEGER_ARGUMENT, ISOMEM_FLOAT_ARGUMENT, ISOMEM_SYMMETRIC_ARGUMENT };

/* Something that the PEs must agree on. Make it with one of the next three calls; all zero stands for none. */
typedef struct {
    const char *label;
    enum isomem_argument_kind kind;
    int64_t integer;
    float number;
    const void *address;
    size_t bytes;
} shmemx_argument_t;

static inline shmemx_argument_t shmemx_integer_argument(const char *label, int64_t value) {
    const shmemx_argument_t argument = {label, ISOMEM_INTEGER_ARGUMENT, value, 0, NULL, 0};
    return argument;
}

static inline shmemx_argument_t shmemx_float_argument(const char *label, float value) {
    const shmemx_argument_t argument = {label, ISOMEM_FLOAT_ARGUMENT, 0, value, NULL, 0};
    return argument;
}

/* A buffer that peers reach. It must be symmetric on the team, aligned to 16 bytes, and the same on every PE. */
static inline shmemx_argument_t shmemx_symmetric_argument(const char *label, const void *address, size_t bytes) {
    const shmemx_argument_t argument = {label, ISOMEM_SYMMETRIC_ARGUMENT, 0, 0, address, bytes};
    return argument;
}

/* A call, as PEs compare it and messages print it. The strings are copied: a name has up to 55 characters, and a label
 * up to 23. */
typedef struct {
    const char *name;
    shmemx_argument_t arguments[3];
} shmemx_signature_t;

#ifdef __cplusplus
extern "C" {
#endif
/* For the headers' own use. `function` is the driver's, unless there is an `error`, and `launch` is part of its one
 * parameter, `arguments`. */
ISOMEM_EXPORT int shmemx_internal_prepare(int abi_version, shmem_team_t team, const shmemx_signature_t *signature,
                                          size_t bytes_per_peer, const shmemx_options_t *options,
                                          shmemx_launch_t *launch);
ISOMEM_EXPORT int shmemx_internal_enqueue(void *function, const char *error, shmemx_launch_t *launch,
                                          const void *arguments, cudaStream_t stream);
#ifdef __cplusplus
}
#endif

/* Fills in what a collective's kernel gets, for a team of one machine. It sends nothing, and *launch serves for any
 * number of calls until the team is destroyed or suspended.
 *
 * From the bytes that a PE exchanges with each peer it chooses between packets and bulk (launch->in_packets), and a
 * grid (launch->signature.blocks and .threads). `options`, which may be null, can fix those: its algorithm is lamport
 * for packets, or bulk. With packets, the bytes fit a row. */
static inline int shmemx_prepare(shmem_team_t team, const shmemx_signature_t *signature, size_t bytes_per_peer,
                                 const shmemx_options_t *options, shmemx_launch_t *launch) {
    return shmemx_internal_prepare(ISOMEM_ABI_VERSION, team, signature, bytes_per_peer, options, launch);
}
#endif

#endif
