/* The command line. The flags that nccl-tests has keep their names. */
#include "bench.h"
#include "lib/core/numbers.h"
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BYTES ((size_t)1 << 40)
#define MAX_CALLS 1000000
#define DEFAULT_GROUP_SIZE 32

static const char help[] = "Sizes, in bytes, with an optional K, M or G:\n"
                           "  -b, --minbytes SIZE    the first (8)\n"
                           "  -e, --maxbytes SIZE    the last (32M; 128K for allreduce-group)\n"
                           "  -f, --stepfactor N     multiply by N (4)\n"
                           "  -i, --stepbytes SIZE   add SIZE instead\n"
                           "      --sizes LIST       these sizes instead of a range\n"
                           "      --odd              also an odd count below each size, and one above\n"
                           "What runs. A LIST has commas, and every combination is run:\n"
                           "  -d, --datatype LIST    float16, bfloat16, float32, int32... or all (float32)\n"
                           "  -o, --op LIST          sum, prod, min, max, avg or all (sum)\n"
                           "  -r, --root PE          of broadcast and reduce (0)\n"
                           "  -m, --agg_iters N      calls in the group of allreduce-group (32)\n"
                           "      --buffers LIST     symmetric, ordinary (symmetric)\n"
                           "      --place LIST       out, in (both)\n"
                           "      --algorithm LIST   auto, lamport, oneshot, twoshot... or all (auto)\n"
                           "      --blocks LIST      0 leaves it to the library (0)\n"
                           "      --threads LIST     per block; 0 leaves it to the library (0)\n"
                           "      --accumulate HOW   fp32 or native (fp32)\n"
                           "      --device WHERE     auto, cpu or gpu (auto)\n"
                           "      --compare PEER     also time nccl or nccl-windows, from libnccl.so.2\n"
                           "For moe, which takes these in place of sizes, and whose default type is bfloat16:\n"
                           "      --tokens LIST      on each PE (128,4096)\n"
                           "      --hidden N         elements of a token (7168)\n"
                           "      --experts N        on all PEs together (256)\n"
                           "      --topk N           experts for each token (8)\n"
                           "For allreduce-rmsnorm, likewise: --tokens and --hidden.\n"
                           "For gemm-allreduce, allgather-gemm and gemm-reduce-scatter, likewise:\n"
                           "      --shapes LIST      each MxNxK, with the rows of all PEs in M (three of a model)\n"
                           "      --path LIST        auto, fused, thin, general or all (auto)\n"
                           "How it is timed:\n"
                           "  -n, --iters N          calls in a sample (100, 20 or 4, by size)\n"
                           "  -w, --warmup_iters N   calls before the first sample (1)\n"
                           "      --samples N        the median of N is reported (5)\n"
                           "  -G, --cudagraph N      replay each sample from a graph, N samples; 0 is --eager\n"
                           "      --eager            launch each call, with no graph\n"
                           "      --spaced           an empty kernel before each call; its time counts\n"
                           "      --overhead         the host's time per eager call, and the time to attach\n"
                           "  -c, --check 0|1        check the results (1)\n"
                           "Output:\n"
                           "      --json[=FILE]      JSON instead of the table, or in FILE beside it\n"
                           "      --plot FILE.svg    time and bandwidth by size\n";

const struct bench_operation *const bench_operations[] = {
    &bench_allreduce,
    &bench_allgather,
    &bench_reduce_scatter,
    &bench_alltoallv,
    &bench_skewed_alltoallv,
    &bench_alltoall,
    &bench_broadcast,
    &bench_reduce,
    &bench_sendrecv,
    &bench_allreduce_group,
    &bench_team_create,
    &bench_moe,
    &bench_allreduce_rmsnorm,
    &bench_gemm_allreduce,
    &bench_allgather_gemm,
    &bench_gemm_reduce_scatter,
    &bench_host,
    NULL,
};

const char *const bench_buffer_names[BENCH_BUFFER_KINDS] = {"symmetric", "ordinary"};

enum {
    SIZES = 256,
    ODD,
    BUFFERS,
    PLACE,
    ALGORITHM,
    BLOCKS,
    THREADS,
    ACCUMULATE,
    DEVICE,
    COMPARE,
    TOKENS,
    HIDDEN,
    EXPERTS,
    TOPK,
    SHAPES,
    PATH,
    SAMPLES,
    EAGER,
    SPACED,
    OVERHEAD,
    JSON,
    PLOT
};

static const struct option flags[] = {
    {"minbytes", required_argument, NULL, 'b'},
    {"maxbytes", required_argument, NULL, 'e'},
    {"stepfactor", required_argument, NULL, 'f'},
    {"stepbytes", required_argument, NULL, 'i'},
    {"sizes", required_argument, NULL, SIZES},
    {"odd", no_argument, NULL, ODD},
    {"datatype", required_argument, NULL, 'd'},
    {"op", required_argument, NULL, 'o'},
    {"root", required_argument, NULL, 'r'},
    {"agg_iters", required_argument, NULL, 'm'},
    {"buffers", required_argument, NULL, BUFFERS},
    {"place", required_argument, NULL, PLACE},
    {"algorithm", required_argument, NULL, ALGORITHM},
    {"blocks", required_argument, NULL, BLOCKS},
    {"threads", required_argument, NULL, THREADS},
    {"accumulate", required_argument, NULL, ACCUMULATE},
    {"device", required_argument, NULL, DEVICE},
    {"compare", required_argument, NULL, COMPARE},
    {"tokens", required_argument, NULL, TOKENS},
    {"hidden", required_argument, NULL, HIDDEN},
    {"experts", required_argument, NULL, EXPERTS},
    {"topk", required_argument, NULL, TOPK},
    {"shapes", required_argument, NULL, SHAPES},
    {"path", required_argument, NULL, PATH},
    {"iters", required_argument, NULL, 'n'},
    {"warmup_iters", required_argument, NULL, 'w'},
    {"samples", required_argument, NULL, SAMPLES},
    {"cudagraph", required_argument, NULL, 'G'},
    {"eager", no_argument, NULL, EAGER},
    {"spaced", no_argument, NULL, SPACED},
    {"overhead", no_argument, NULL, OVERHEAD},
    {"check", required_argument, NULL, 'c'},
    {"ngpus", required_argument, NULL, 'g'},
    {"json", optional_argument, NULL, JSON},
    {"plot", required_argument, NULL, PLOT},
    {"help", no_argument, NULL, 'h'},
    {NULL, 0, NULL, 0},
};

struct range {
    size_t first, last, factor, step;
    bool has_first, has_last, odd;
};

/* Gives the name of each value from 0 on, then null. */
typedef const char *namer(size_t value);

static const char *dtype_name(size_t value) { return shmemx_dtype_name((shmemx_dtype_t)value); }
static const char *op_name(size_t value) { return shmemx_op_name((shmemx_op_t)value); }
static const char *algorithm_name(size_t value) { return shmemx_algorithm_name((shmemx_algorithm_t)value); }
static const char *path_name(size_t value) { return shmemx_gemm_path_name((shmemx_gemm_path_t)value); }
static const char *buffers_name(size_t value) { return value < BENCH_BUFFER_KINDS ? bench_buffer_names[value] : NULL; }
static const char *place_name(size_t value) { return (const char *[]){"out", "in", NULL}[value]; }
static const char *accumulate_name(size_t value) { return (const char *[]){"fp32", "native", NULL}[value]; }
static const char *where_name(size_t value) { return (const char *[]){"auto", "cpu", "gpu", NULL}[value]; }
static const char *peer_name(size_t value) { return (const char *[]){"none", "nccl", "nccl-windows", NULL}[value]; }
static const char *operation_name(size_t value) {
    return bench_operations[value] ? bench_operations[value]->name : NULL;
}

void bench_refuse(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "isomem-bench: %s\n", message);
    exit(2);
}

static _Noreturn void print_help(void) {
    printf("Usage: isomem-run -np N isomem-bench OPERATION [OPTIONS]\n\nOperations:\n");
    for (size_t i = 0; bench_operations[i]; i++)
        printf("  %-22s %s\n", bench_operations[i]->name, bench_operations[i]->summary);
    fputs(help, stdout);
    exit(0);
}

static size_t parse_number(const char *flag, const char *text, size_t least, size_t most) {
    uint64_t number = 0;
    if (!isomem_parse_size(text, false, &number) || number < least || number > most)
        bench_refuse("%s is '%s', allowed: a whole number in %zu..%zu", flag, text, least, most);
    return number;
}

static size_t parse_name(const char *flag, const char *text, namer *name) {
    static const char *const aliases[][2] = {
        {"half", "float16"},   {"fp16", "float16"},       {"bf16", "bfloat16"},      {"float", "float32"},
        {"double", "float64"}, {"f8e4m3", "float8_e4m3"}, {"f8e5m2", "float8_e5m2"},
    };
    for (size_t i = 0; name == dtype_name && i < BENCH_LENGTH(aliases); i++)
        if (strcmp(text, aliases[i][0]) == 0)
            text = aliases[i][1];
    char allowed[512] = "";
    for (size_t value = 0; name(value); value++) {
        if (strcmp(text, name(value)) == 0)
            return value;
        const size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", value ? ", " : "", name(value));
    }
    bench_refuse("%s is '%s', allowed: %s", flag, text, allowed);
}

static void add_once(const char *flag, struct bench_list *list, size_t item) {
    for (size_t i = 0; i < list->length; i++)
        if (list->items[i] == item)
            return;
    if (list->length == BENCH_MAX_LIST)
        bench_refuse("%s gives more than %d values", flag, BENCH_MAX_LIST);
    list->items[list->length++] = item;
}

static void parse_numbers(const char *flag, char *text, size_t most, struct bench_list *list) {
    list->length = 0;
    while (text)
        add_once(flag, list, parse_number(flag, strsep(&text, ","), 0, most));
}

static void parse_names(const char *flag, char *text, namer *name, struct bench_list *list) {
    list->length = 0;
    if (strcmp(text, "all") == 0) {
        for (size_t value = 0; name(value); value++)
            add_once(flag, list, value);
        return;
    }
    while (text)
        add_once(flag, list, parse_name(flag, strsep(&text, ","), name));
}

static void parse_places(const char *flag, char *text, bool *places) {
    struct bench_list list;
    parse_names(flag, text, place_name, &list);
    memset(places, 0, BENCH_PLACES * sizeof *places);
    for (size_t i = 0; i < list.length; i++)
        places[list.items[i]] = true;
}

static void parse_shapes(const char *flag, char *text, struct bench_list *list) {
    for (list->length = 0; text;) {
        char *shape = strsep(&text, ",");
        if (list->length + 3 > BENCH_MAX_LIST)
            bench_refuse("%s gives more than %d shapes", flag, BENCH_MAX_LIST / 3);
        for (int i = 0; i < 3 && shape; i++)
            list->items[list->length++] = parse_number(flag, strsep(&shape, "x"), 1, INT32_MAX);
        if (shape || list->length % 3)
            bench_refuse("%s takes shapes of three numbers, such as 16x8192x1024", flag);
    }
}

/* Marks the flag in `given`, which has an entry for each of `flags`. */
static void apply(int key, char *text, struct bench_options *options, struct range *range, bool *given) {
    char flag[32] = "";
    for (size_t i = 0; flags[i].name; i++)
        if (flags[i].val == key) {
            snprintf(flag, sizeof flag, "--%s", flags[i].name);
            given[i] = true;
        }
    /* clang-format off */
    switch (key) {
    case 'b': range->first = parse_number(flag, text, 0, MAX_BYTES), range->has_first = true; break;
    case 'e': range->last = parse_number(flag, text, 0, MAX_BYTES), range->has_last = true; break;
    case 'f': range->factor = parse_number(flag, text, 2, 1024), range->step = 0; break;
    case 'i': range->step = parse_number(flag, text, 1, MAX_BYTES); break;
    case SIZES: parse_numbers(flag, text, MAX_BYTES, &options->sizes); break;
    case ODD: range->odd = true; break;
    case 'd': parse_names(flag, text, dtype_name, &options->dtypes); break;
    case 'o': parse_names(flag, text, op_name, &options->ops); break;
    case 'r': options->root = (int)parse_number(flag, text, 0, INT32_MAX); break;
    case 'm': options->group_size = (int)parse_number(flag, text, 1, BENCH_MAX_GROUP); break;
    case BUFFERS: parse_names(flag, text, buffers_name, &options->buffers); break;
    case PLACE: parse_places(flag, text, options->places); break;
    case ALGORITHM: parse_names(flag, text, algorithm_name, &options->algorithms); break;
    case BLOCKS: parse_numbers(flag, text, 65535, &options->blocks); break;
    case THREADS: parse_numbers(flag, text, 1024, &options->threads); break;
    case ACCUMULATE: options->accumulate = (shmemx_accumulate_t)parse_name(flag, text, accumulate_name); break;
    case DEVICE: options->where = (enum bench_where)parse_name(flag, text, where_name); break;
    case COMPARE: options->peer = (enum bench_peer)parse_name(flag, text, peer_name); break;
    case TOKENS: parse_numbers(flag, text, INT32_MAX, &options->tokens); break;
    case HIDDEN: options->hidden = (int)parse_number(flag, text, 1, INT32_MAX); break;
    case EXPERTS: options->experts = (int)parse_number(flag, text, 1, SHMEMX_MOE_MAX_EXPERTS); break;
    case TOPK: options->top_k = (int)parse_number(flag, text, 1, SHMEMX_MOE_MAX_TOP_K); break;
    case SHAPES: parse_shapes(flag, text, &options->shapes); break;
    case PATH: parse_names(flag, text, path_name, &options->paths); break;
    case 'n': options->calls = (int)parse_number(flag, text, 1, MAX_CALLS); break;
    case 'w': options->warmup_calls = (int)parse_number(flag, text, 0, MAX_CALLS); break;
    case SAMPLES: options->samples = (int)parse_number(flag, text, 1, BENCH_MAX_SAMPLES); break;
    case 'G': {
        const int replays = (int)parse_number(flag, text, 0, BENCH_MAX_SAMPLES);
        options->graph = replays > 0;
        options->samples = replays > 0 ? replays : options->samples;
        break;
    }
    case EAGER: options->graph = false; break;
    case SPACED: options->spaced = true; break;
    case OVERHEAD: options->overhead = true; break;
    case 'c': options->check = parse_number(flag, text, 0, 1); break;
    case 'g': parse_number("--ngpus, the GPUs of one PE,", text, 1, 1); break;
    case JSON: options->json = true, options->json_path = text; break;
    case PLOT: options->plot_path = text; break;
    case 'h': print_help();
    default: bench_refuse("--help lists the options");
    }
    /* clang-format on */
}

static int compare_sizes(const void *a, const void *b) {
    const size_t x = *(const size_t *)a, y = *(const size_t *)b;
    return (x > y) - (x < y);
}

static void add_odd_sizes(struct bench_options *options) {
    struct bench_list *sizes = &options->sizes;
    for (size_t i = 0, given = sizes->length; i < given; i++) {
        for (size_t type = 0; type < options->dtypes.length; type++) {
            const size_t element = shmemx_dtype_size((shmemx_dtype_t)options->dtypes.items[type]);
            const size_t count = sizes->items[i] / element;
            if (count > 1)
                add_once("--odd", sizes, ((count - 2) | 1) * element);
            add_once("--odd", sizes, ((count + count / 2) | 1) * element);
        }
    }
    qsort(sizes->items, sizes->length, sizeof *sizes->items, compare_sizes);
}

static void choose_sizes(struct bench_options *options, struct range range) {
    if (!range.has_last && options->operation->default_maxbytes)
        range.last = options->operation->default_maxbytes;
    if (options->sizes.length && (range.has_first || range.has_last))
        bench_refuse("--sizes cannot go with --minbytes or --maxbytes");
    if (range.first > range.last && range.has_first && range.has_last)
        bench_refuse("--minbytes is %zu, above --maxbytes, %zu", range.first, range.last);
    if (range.first > range.last)
        range.first = range.last = range.has_first ? range.first : range.last;
    if (!options->sizes.length)
        for (size_t size = range.first; size <= range.last;) {
            add_once("the range of sizes", &options->sizes, size);
            size = range.step ? size + range.step : size ? size * range.factor : 1;
        }
    if (range.odd)
        add_odd_sizes(options);
}

static void refuse_unused_flags(const struct bench_operation *operation, const bool *given) {
    for (size_t i = 0; flags[i].name; i++) {
        const bool lacks =
            (flags[i].val == 'r' && !operation->has_root) || (flags[i].val == 'm' && !operation->call_apart);
        char word[32];
        snprintf(word, sizeof word, "--%s ", flags[i].name);
        if (given[i] && (lacks || (operation->unused_flags && strstr(operation->unused_flags, word))))
            bench_refuse("%s takes no --%s", operation->name, flags[i].name);
    }
}

static void settle(struct bench_options *options) {
    const struct bench_operation *operation = options->operation;
    if (options->peer && !operation->call_nccl && !operation->runs_nccl)
        bench_refuse("--compare: NCCL has no %s", operation->name);
    if (!operation->run && !operation->has_in_place && !options->places[BENCH_OUT_OF_PLACE])
        bench_refuse("--place: %s has no in-place form", operation->name);
    if (options->overhead && (options->spaced || options->plot_path))
        bench_refuse("--overhead cannot go with --spaced or --plot");
    if (operation->check_options)
        operation->check_options(options);
    if (operation->default_shapes && !options->shapes.length) {
        char shapes[256];
        snprintf(shapes, sizeof shapes, "%s", operation->default_shapes);
        parse_shapes("--shapes", shapes, &options->shapes);
    }
    if (!operation->reduces)
        options->ops = (struct bench_list){1, {SHMEMX_SUM}};
    if (!operation->has_root)
        options->root = -1;
    if (!operation->call_apart)
        options->group_size = 1;
    if (options->overhead || operation->on_host_clock)
        options->graph = false;
    if (options->overhead)
        options->places[BENCH_IN_PLACE] = !options->places[BENCH_OUT_OF_PLACE];
}

void bench_parse(int argc, char **argv, struct bench_options *options) {
    struct range range = {.first = 8, .last = 32 << 20, .factor = 4};
    bool given[BENCH_LENGTH(flags)] = {false};
    *options = (struct bench_options){
        .tokens = {2, {128, 4096}},
        .hidden = 7168,
        .experts = 256,
        .top_k = 8,
        .paths = {1, {SHMEMX_GEMM_AUTO}},
        .ops = {1, {SHMEMX_SUM}},
        .buffers = {1, {BENCH_SYMMETRIC}},
        .algorithms = {1, {SHMEMX_ALGORITHM_AUTO}},
        .blocks = {1, {0}},
        .threads = {1, {0}},
        .group_size = DEFAULT_GROUP_SIZE,
        .places = {true, true},
        .warmup_calls = 1,
        .samples = 5,
        .check = true,
        .graph = true,
    };
    for (int key; (key = getopt_long(argc, argv, "b:e:f:i:d:o:r:m:n:w:G:c:g:h", flags, NULL)) != -1;)
        apply(key, optarg, options, &range, given);
    options->operation =
        bench_operations[parse_name("the operation", optind < argc ? argv[optind] : "", operation_name)];
    if (optind + 1 < argc)
        bench_refuse("'%s' is one word too many; --help lists the options", argv[optind + 1]);
    refuse_unused_flags(options->operation, given);
    if (!options->dtypes.length)
        options->dtypes =
            (struct bench_list){1, {options->operation->half_precision ? SHMEMX_BFLOAT16 : SHMEMX_FLOAT32}};
    choose_sizes(options, range);
    settle(options);
}
