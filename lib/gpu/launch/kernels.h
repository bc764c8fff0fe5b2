/* The kernels that are embedded in the library. */
#pragma once
#include "arguments.h"
#include "gpu/driver/driver.h"
#include <stdbool.h>

enum { ISOMEM_WIDTHS = 4 };

struct isomem_kernel {
    const char *image, *symbol;
    cu_function *functions;
    int count;
    struct isomem_kernel *next;
};

void isomem_kernel_add(struct isomem_kernel *kernel);

/* Each defines kernel_NAME, which is set once the GPU is attached, for isomem_kernel_NAME in the image that meson.build
 * makes of a .cu file. One by width is an array, for the four of ISOMEM_KERNEL_BY_WIDTH. */
#define ISOMEM_USE_KERNEL(image, name)                                                                                 \
    static cu_function kernel_##name;                                                                                  \
    ISOMEM_ADD_KERNEL(image, name, &kernel_##name, 1)
#define ISOMEM_USE_KERNELS_BY_WIDTH(image, name)                                                                       \
    static cu_function kernel_##name[ISOMEM_WIDTHS];                                                                   \
    ISOMEM_ADD_KERNEL(image, name, kernel_##name, ISOMEM_WIDTHS)
#define ISOMEM_ADD_KERNEL(image, name, functions, count)                                                               \
    __attribute__((constructor)) static void add_##name(void) {                                                        \
        extern const char isomem_image_##image[];                                                                      \
        static struct isomem_kernel kernel = {isomem_image_##image, "isomem_kernel_" #name, functions, count, NULL};   \
        isomem_kernel_add(&kernel);                                                                                    \
    }                                                                                                                  \
    _Static_assert(count, "so that a semicolon follows")

/* Loads every kernel now: a lazy load would block behind a kernel that is waiting. They stay for as long as the
 * context does, since the driver loses some GPU memory with each module that is unloaded. */
int isomem_kernels_load(const char *call, uint64_t context_id);

/* Whether each kernel waits for the stream's previous one itself, and so may start early. A GPU may run code that was
 * compiled for an older one, so this comes from the code that was loaded. */
extern bool isomem_kernels_await_previous;
int isomem_kernel_awaits_previous(const char *call, cu_function kernel, bool *awaits);

static inline cu_function isomem_kernel_of_width(const cu_function *kernels, int width) {
    return kernels[width == 8 ? 3 : width / 2];
}

struct isomem_grid {
    int blocks, threads;
    bool early; /* the kernel may start before the previous one has ended, and waits for that itself */
    unsigned cluster, shared_bytes; /* blocks in a cluster, and dynamic shared memory; 0 for none */
    bool remote_domain;             /* see isomem_team_launch */
};
#define ISOMEM_ONE_THREAD ((struct isomem_grid){.blocks = 1, .threads = 1})

int isomem_kernel_launch(const char *call, cu_function kernel, struct isomem_grid grid, cudaStream_t stream,
                         const void *arguments);
