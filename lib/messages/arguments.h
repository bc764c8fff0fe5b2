/* The arguments of the kernels for messages. Valid C and C++. */
#pragma once
#include "device/messages/layout.h"
#include "gpu/launch/arguments.h"

/* Before CUDA 12.1 a kernel's arguments have at most 4 KiB. A launch takes longer for each byte of them. */
#define ISOMEM_MANY_MESSAGES 128
#define ISOMEM_FEW_MESSAGES 16 /* with each of 8 PEs, both ways */

enum isomem_message_call { ISOMEM_CALL_SEND, ISOMEM_CALL_RECV, ISOMEM_CALL_EXCHANGE };

struct isomem_messages_head {
    struct isomem_task_grid grid;
    uint8_t eager;
    uint8_t call;
    struct isomem_inboxes inboxes;
    struct isomem_team_view team;
};

struct isomem_many_messages {
    struct isomem_messages_head head;
    struct isomem_exchange_entry entries[ISOMEM_MANY_MESSAGES];
};

struct isomem_few_messages {
    struct isomem_messages_head head;
    struct isomem_exchange_entry entries[ISOMEM_FEW_MESSAGES];
};

/* For each flow whose last call went to another stream: its count of ended tasks, and the state of its first. */
struct isomem_earlier_messages {
    uint32_t count;
    struct isomem_earlier_flow {
        const uint64_t *ended, *state;
        uint64_t tasks;
    } flows[ISOMEM_MANY_MESSAGES];
    struct isomem_team_view team;
};

struct isomem_empty_rings_arguments {
    struct isomem_rings rings;
    uint32_t peers;
};
