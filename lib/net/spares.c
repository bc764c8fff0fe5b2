#include "spares.h"

#include <stdlib.h>

void *isomem_spare_lend(struct isomem_spares *spares, size_t bytes) {
    for (int index = 0; index < ISOMEM_SPARES && bytes <= ISOMEM_SPARE_BYTES; index++) {
        if (spares->lent[index])
            continue;
        if (!spares->buffers[index])
            spares->buffers[index] = malloc(ISOMEM_SPARE_BYTES);
        spares->lent[index] = spares->buffers[index];
        return spares->buffers[index];
    }
    return NULL;
}

bool isomem_spare_return(struct isomem_spares *spares, const void *buffer) {
    for (int index = 0; index < ISOMEM_SPARES && buffer; index++) {
        if (spares->buffers[index] == buffer) {
            spares->lent[index] = false;
            return true;
        }
    }
    return false;
}

void isomem_spares_free(struct isomem_spares *spares) {
    for (int index = 0; index < ISOMEM_SPARES; index++)
        if (!spares->lent[index])
            free(spares->buffers[index]);
}
