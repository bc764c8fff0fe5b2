/* What needs hardware that a test has not: the choice of NICs, and the fetches of a network with RDMA. */
#include "bootstrap/nics.h"
#include "bootstrap/placement.h"
#include "check.h"
#include "net/send_receive.h"
#include "net/state.h"
#include <dlfcn.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_file(const char *name, const char *line) {
    FILE *file = fopen(name, "we");
    CHECK(file && fprintf(file, "%s\n", line) > 0 && fclose(file) == 0);
}

static void enter_new(const char *folder) { CHECK(mkdir(folder, S_IRWXU) == 0 && chdir(folder) == 0); }

/* In the current folder, as Linux lists it. */
static void add_nic(const char *name, const char *bus_id, const char *state, const char *rate, const char *layer) {
    enter_new(name);
    CHECK(mkdir(bus_id, S_IRWXU) == 0 && symlink(bus_id, "device") == 0);
    enter_new("ports"), enter_new("1");
    write_file("state", state), write_file("rate", rate), write_file("link_layer", layer);
    CHECK(chdir("../../..") == 0);
}

static bool chooses(const char *gpu, const char *expected) {
    char list[ISOMEM_NIC_LIST_BYTES];
    isomem_nics_near_gpu(".", gpu, list);
    return strcmp(list, expected) == 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

/* switches.xml has GPU 10 with NICs 11 and 12 on a switch, and GPU 20 with 21 and 22. On its other package, GPUs 90 and
 * 91 have 92 and 93, and GPU a0 has none. */
static void test_nics(const char *machine) {
    static const char fast[] = "400 Gb/sec (4X NDR)", active[] = "4: ACTIVE";
    char folder[] = "/tmp/isomem-nics-XXXXXX";
    CHECK(unsetenv("HWLOC_COMPONENTS") == 0 && unsetenv("CUDA_VISIBLE_DEVICES") == 0);
    CHECK(setenv("HWLOC_XMLFILE", machine, 1) == 0 && mkdtemp(folder) && chdir(folder) == 0);
    CHECK(chooses("0000:10:00.0", ""));
    add_nic("mlx5_0", "0000:11:00.0", active, "100 Gb/sec (4X EDR)", "InfiniBand");
    add_nic("mlx5_1", "0000:12:00.0", active, fast, "InfiniBand");
    add_nic("mlx5_2", "0000:21:00.0", active, fast, "InfiniBand");
    add_nic("mlx5_3", "0000:22:00.0", active, fast, "InfiniBand");
    add_nic("mlx5_4", "0000:92:00.0", active, fast, "InfiniBand");
    add_nic("mlx5_5", "0000:93:00.0", active, fast, "InfiniBand");
    add_nic("mlx5_6", "0000:12:00.0", "1: DOWN", fast, "InfiniBand");
    add_nic("mlx5_7", "0000:12:00.0", active, fast, "Ethernet");
    const char *const gpus[] = {"0000:10:00.0", "0000:20:00.0", "0000:90:00.0", "0000:91:00.0", "0000:A0:00.0"};
    const char *const nics[] = {"mlx5_1:1", "mlx5_2:1,mlx5_3:1", "mlx5_4:1", "mlx5_5:1", "mlx5_4:1"};
    const struct isomem_place unbound[] = {{{3}, 0}, {{3}, 0}, {{3}, 0}, {{3}, 0}, {{3}, 0}};
    for (int pe = 0; pe < 5; pe++)
        CHECK(isomem_placement_remember(unbound, 5, pe) && chooses(NULL, nics[pe]) &&
              chooses(gpus[4 - pe], nics[4 - pe]));
    CHECK(chooses("0000:55:00.0", ""));
    CHECK(isomem_placement_remember(unbound, 2, 1));
    CHECK(setenv("CUDA_VISIBLE_DEVICES", "3,0", 1) == 0 && chooses(NULL, nics[3]));
    CHECK(setenv("CUDA_VISIBLE_DEVICES", "1", 1) == 0 && chooses(NULL, nics[1]));
    CHECK(setenv("CUDA_VISIBLE_DEVICES", "GPU-8932f937", 1) == 0 && chooses(NULL, ""));
    CHECK(isomem_placement_remember(NULL, 0, 0) && chdir("/") == 0);
    CHECK(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static void test_nics_that_ucx_lacks(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    const struct isomem_ucx_plugin *plugin = library ? dlsym(library, "isomem_ucx_plugin") : NULL;
    CHECK(plugin && unsetenv("UCX_NET_DEVICES") == 0 && unsetenv("UCX_TLS") == 0);
    for (int exists = 0; exists < 2; exists++) {
        struct isomem_ucx *ucx = NULL;
        struct isomem_ucx_facts facts = {0};
        CHECK(!plugin->open(&isomem_link_events, NULL, 1, exists ? "lo" : "none0:1", &ucx, &facts));
        CHECK(facts.took_nics == exists && facts.address_bytes > 0);
        plugin->close(ucx, true);
    }
}

/* A network on which every message is offered, and a fetch ends when the test says so. */
enum { MESSAGES = 6, BYTES = 100 };

static struct fetch {
    char *buffer;
    void *token;
} fetches[4 * MESSAGES]; /* by sequence */
static uint32_t offered, taken;

static const char *connect_to(struct isomem_ucx *ucx, const void *address, void *token, void **endpoint) {
    (void)ucx, (void)address;
    *endpoint = token;
    return NULL;
}

static void send_at_once(struct isomem_ucx *ucx, void *endpoint, const void *header, size_t header_bytes,
                         const void *data, size_t bytes, bool on_gpu, void *token) {
    (void)ucx, (void)endpoint, (void)header, (void)header_bytes, (void)data, (void)bytes, (void)on_gpu;
    isomem_link_events.sent(token, NULL);
}

static void start_fetch(struct isomem_ucx *ucx, void *offer, void *buffer, size_t bytes, bool on_gpu, void *token) {
    (void)ucx, (void)bytes, (void)on_gpu;
    *(struct fetch *)offer = (struct fetch){buffer, token};
}

static uint32_t offer(struct isomem_net *net, int kind, int count) {
    for (int index = 0; index < count; index++, offered++) {
        const struct isomem_header header = {.from = 1, .sequence = offered, .kind = (uint8_t)kind};
        isomem_links_lock(net);
        CHECK(isomem_link_events.arrived(net, &header, sizeof header, &fetches[offered], BYTES, true));
        isomem_links_unlock(net);
    }
    return offered - (uint32_t)count;
}

static void end_fetch(struct isomem_net *net, uint32_t sequence) {
    CHECK(fetches[sequence].buffer);
    memset(fetches[sequence].buffer, (int)sequence, BYTES);
    isomem_links_lock(net);
    isomem_link_events.fetched(fetches[sequence].token, NULL);
    isomem_links_unlock(net);
}

static bool take_in_order(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    (void)net, (void)header;
    CHECK(((const char *)data)[bytes - 1] == (char)taken++);
    return true;
}

static bool stage_ahead(struct isomem_net *net, const struct isomem_header *header, size_t bytes, bool all_placed,
                        struct isomem_landing *landing) {
    (void)net, (void)header, (void)bytes, (void)all_placed, (void)landing;
    return true;
}

/* The first message may come before it is expected. The later ones must not take its place then. */
static void check_sends(struct isomem_net *net, bool first_is_early) {
    struct isomem_receive receives[MESSAGES];
    char buffers[MESSAGES][BYTES];
    const uint32_t first = offer(net, ISOMEM_MESSAGE_SEND, first_is_early);
    for (int index = 0; index < MESSAGES; index++)
        isomem_net_receive(net, &receives[index], 1, (struct isomem_tag){0}, buffers[index], BYTES);
    offer(net, ISOMEM_MESSAGE_SEND, MESSAGES - first_is_early);
    if (first_is_early)
        end_fetch(net, first);
    for (int index = MESSAGES - 1; index >= first_is_early; index--) {
        CHECK(fetches[first + (uint32_t)index].buffer == buffers[index] && !receives[MESSAGES - 1].ticket.done);
        end_fetch(net, first + (uint32_t)index);
    }
    for (uint32_t index = 0; index < MESSAGES; index++)
        CHECK(receives[index].ticket.done && buffers[index][BYTES - 1] == (char)(first + index));
}

static void test_fetches(void) {
    static const struct isomem_ucx_plugin plugin = {.connect = connect_to, .send = send_at_once, .fetch = start_fetch};
    static const struct isomem_handler staged = {.take = take_in_order, .place_ahead = stage_ahead},
                                       in_turn = {.take = take_in_order};
    static const struct isomem_net_hooks hooks = {.handlers = {[ISOMEM_MESSAGE_SEND] = &isomem_net_on_send,
                                                               [ISOMEM_MESSAGE_PUT] = &staged,
                                                               [ISOMEM_MESSAGE_POST] = &in_turn}};
    struct isomem_peer peers[] = {{.pe = 0}, {.pe = 1, .local = -1, .machine = 1}};
    const struct isomem_job job = {.n_pes = 2, .n_local = 1, .peers = peers, .spread = true};
    struct isomem_net net = {.job = &job, .hooks = &hooks, .ucx = &plugin, .lock = PTHREAD_MUTEX_INITIALIZER};
    CHECK(isomem_links_open(&net, calloc(2, 1), 1));
    net.open = false; /* it has no bell to ring */
    check_sends(&net, false);
    check_sends(&net, true);

    uint32_t first = taken = offer(&net, ISOMEM_MESSAGE_PUT, ISOMEM_SPARES + 1);
    CHECK(!fetches[first + ISOMEM_SPARES].buffer);
    for (uint32_t index = ISOMEM_SPARES; index-- > 0;)
        end_fetch(&net, first + index);
    CHECK(fetches[first + ISOMEM_SPARES].buffer == fetches[first].buffer);
    end_fetch(&net, first + ISOMEM_SPARES);

    first = offer(&net, ISOMEM_MESSAGE_POST, 2);
    CHECK(!fetches[first + 1].buffer);
    end_fetch(&net, first), end_fetch(&net, first + 1);
    CHECK(taken == offered);
    isomem_links_close(&net);
}

/* The arguments are switches.xml and the plug-in. */
int main(int argc, char **argv) {
    CHECK(argc == 3);
    test_fetches();
    test_nics_that_ucx_lacks(argv[2]);
    test_nics(argv[1]);
    return 0;
}
