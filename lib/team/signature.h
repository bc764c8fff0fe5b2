/* Signatures in words, by the table of device/base/calls.h. */
#pragma once
#include "core/error.h"
#include "device/base/calls.h"
#include <shmem/protocol.h>
#include <stdbool.h>

/* Starts the signature of one of the program's own collectives, and keeps its name and labels for messages. Its
 * arguments go in count, src and dest. */
int isomem_name_collective(const char *call, const shmemx_signature_t *given, struct isomem_signature *signature);

const char *isomem_collective_name(const struct isomem_signature *signature);

/* Adds "name(field value, ...)". `call` is the name that the program used on the CPU, and is ignored for the GPU. */
void isomem_add_call(struct isomem_text *text, const char *call, const struct isomem_signature *signature);

struct isomem_signer {
    int pe;
    const char *call;
    const struct isomem_signature *signature;
};

/* Adds what differs, and both calls. */
void isomem_add_mismatch(struct isomem_text *text, struct isomem_signer one, struct isomem_signer other);

/* The same for a message to or from a rank, and what it waits for. */
struct isomem_team;
void isomem_add_message_mismatch(struct isomem_text *text, const struct isomem_team *team, int rank, bool sends,
                                 uint64_t bytes, uint64_t their_bytes);
void isomem_add_message_wait(struct isomem_text *text, const struct isomem_team *team, int rank, bool sends,
                             uint64_t bytes);
