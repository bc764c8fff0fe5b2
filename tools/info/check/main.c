/* isomem-info --check. It is a program of its own because it uses the installed library as any job would. */
#include "check.h"
#include "lib/core/numbers.h"
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct check_options check_options = {.seconds = 60, .most_bytes = 64 << 20, .with_nccl = true};

static const char help[] =
    "Usage: isomem-run -np N isomem-info --check [OPTIONS]\n\n"
    "Checks every operation's results, measures the links, and compares the defaults with other choices and NCCL.\n"
    "  --seconds N     the time limit (60)\n"
    "  --maxbytes N    the largest call (64M)\n"
    "  --only NAME     one operation, such as allreduce\n"
    "  --report FILE   which must not exist (isomem-check-DATE-TIME.txt)\n"
    "  --no-nccl       never load NCCL\n"
    "Exits with 0 if all is well, 1 if something is wrong or went unchecked, and 3 if something is only slow.\n";

static uint64_t parse_number(const char *flag, uint64_t least, uint64_t most, const char *allowed) {
    uint64_t number = 0;
    if (isomem_parse_size(optarg, false, &number) && number >= least && number <= most)
        return number;
    fprintf(stderr, "isomem-info: %s is '%s', allowed: %s\n", flag, optarg, allowed);
    exit(2);
}

static const struct check_operation *parse_operation(void) {
    for (size_t i = 0; i < CHECK_OPERATIONS; i++)
        if (strcmp(optarg, check_operations[i].bench->name) == 0)
            return &check_operations[i];
    fprintf(stderr, "isomem-info: --only is '%s', allowed:", optarg);
    for (size_t i = 0; i < CHECK_OPERATIONS; i++)
        fprintf(stderr, " %s", check_operations[i].bench->name);
    fputc('\n', stderr);
    exit(2);
}

static void parse(int argc, char **argv) {
    static const struct option flags[] = {{"seconds", required_argument, NULL, 's'},
                                          {"maxbytes", required_argument, NULL, 'e'},
                                          {"only", required_argument, NULL, 'o'},
                                          {"report", required_argument, NULL, 'r'},
                                          {"no-nccl", no_argument, NULL, 'n'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    for (int key; (key = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (key == 's') {
            check_options.seconds = (double)parse_number("--seconds", 1, 86400, "a whole number in 1..86400");
        } else if (key == 'e') {
            check_options.most_bytes = parse_number("--maxbytes", CHECK_LEAST_BYTES, 1 << 30, "a size in 1K..1G");
        } else if (key == 'o') {
            check_options.only = parse_operation();
        } else if (key == 'r') {
            check_options.report_path = optarg;
        } else if (key == 'n') {
            check_options.with_nccl = false;
        } else {
            fputs(help, key == 'h' ? stdout : stderr);
            exit(key == 'h' ? EXIT_SUCCESS : 2);
        }
    }
    if (optind < argc) {
        fprintf(stderr, "isomem-info: '%s' is no option of --check\n%s", argv[optind], help);
        exit(2);
    }
}

/* Returns, for each PE, the first PE of its machine. */
static int *describe_job(const struct bench_device *device) {
    struct place {
        char host[64], device[64];
        int ordinal, machine, sharers;
    } mine = {.ordinal = shmemx_gpu_device(), .sharers = device->sharers};
    const int pes = shmem_n_pes();
    struct place *all = bench_calloc((size_t)pes, sizeof *all);
    int *machines = bench_calloc((size_t)pes, sizeof *machines), machine_count = 0, most_sharers = 0, with_gpu = 0;
    if (gethostname(mine.host, sizeof mine.host - 1))
        snprintf(mine.host, sizeof mine.host, "an unknown host");
    snprintf(mine.device, sizeof mine.device, "%.63s", device->name);
    mine.machine = shmem_team_translate_pe(SHMEM_TEAM_SHARED, 0, SHMEM_TEAM_WORLD);
    if (shmemx_allgather(SHMEM_TEAM_WORLD, all, &mine, sizeof mine, SHMEMX_STREAM_HOST))
        bench_fail("%s", shmemx_last_error());
    check_record("\nThe job");
    for (int pe = 0; pe < pes; pe++) {
        if (check_is_gpu(device))
            check_record("  PE %d: %s, GPU %d, %s", pe, all[pe].host, all[pe].ordinal, all[pe].device);
        else
            check_record("  PE %d: %s, %s", pe, all[pe].host, all[pe].ordinal < 0 ? "no GPU" : "GPU unused");
        machines[pe] = all[pe].machine;
        machine_count += machines[pe] == pe;
        with_gpu += all[pe].ordinal >= 0;
        most_sharers = all[pe].sharers > most_sharers ? all[pe].sharers : most_sharers;
    }
    free(all);
    check_say("%d PE%s on %d machine%s: %s", pes, pes > 1 ? "s" : "", machine_count, machine_count > 1 ? "s" : "",
              device->name);
    if (!check_is_gpu(device) && with_gpu)
        check_find(CHECK_UNCHECKED, "the GPU paths, though %d of %d PEs have a GPU. isomem-info tells why", with_gpu,
                   pes);
    else if (!check_is_gpu(device))
        check_find(CHECK_NOTE, "only the CPU paths were checked, as there is no GPU that this build can use");
    if (pes == 1)
        check_find(CHECK_NOTE, "one PE has no links. Run isomem-run -np N isomem-info --check, with a PE for each GPU");
    if (most_sharers > 1)
        check_find(CHECK_NOTE, "%d PEs share a GPU, so their times say nothing of a link", most_sharers);
    return machines;
}

/* NVLS is opt-in, and changes the defaults. So it gets a start of its own, after all that must not depend on it.
 * Returns null, or why there is nothing to check. */
static const char *start_with_nvls(const struct bench_device *gpu) {
    int32_t is_set = getenv("SHMEMX_NVLS") != NULL, sharers = gpu->sharers;
    bench_combine(&is_set, 1, SHMEMX_INT32, SHMEMX_MAX);
    bench_combine(&sharers, 1, SHMEMX_INT32, SHMEMX_MAX);
    if (is_set)
        return "checked with the rest, if SHMEMX_NVLS turns it on and the GPUs have it";
    if (shmem_team_n_pes(SHMEM_TEAM_SHARED) < shmem_n_pes() || sharers > 1 || shmem_n_pes() == 1)
        return "needs several PEs of one machine, each with a GPU to itself";
    check_begin_phase(1);
    if (check_seconds_left() <= 0) {
        check_find(CHECK_UNCHECKED, "NVLS, for lack of time. Raise --seconds");
        return "no time was left";
    }

    check_doing("starting again with SHMEMX_NVLS=1");
    check_finalize();
    if (setenv("SHMEMX_NVLS", "1", 1))
        bench_fail("cannot set SHMEMX_NVLS");
    check_init();
    if (shmemx_gpu_init())
        bench_fail("%s. With SHMEMX_NVLS=0 the check leaves NVLS out", shmemx_last_error());
    check_limit_waits();
    const struct check_trial probe = {
        check_operations, gpu, CHECK_LEAST_BYTES, BENCH_SYMMETRIC, SHMEMX_ALGORITHM_NVLS, .dtype = SHMEMX_FLOAT32};
    return check_try(&probe).end == CHECK_REFUSED ? shmemx_last_error() : NULL;
}

static void check_nvls(const struct bench_device *gpu) {
    const char *obstacle = start_with_nvls(gpu);
    if (obstacle) {
        check_say("NVLS: %s", obstacle);
        return;
    }
    check_say("NVLS is there. What follows has SHMEMX_NVLS=1");
    check_first_results(gpu, true);
    check_rounding(gpu);
    check_begin_phase(0.15);
    check_larger_results(gpu, check_options.most_bytes, true);
    check_begin_phase(0.2);
    check_defaults(gpu, true);
}

static void check_all(void) {
    enum { MOST_ON_CPU_BESIDE_GPU = 1 << 20 };
    check_doing("starting the GPUs");
    const struct bench_device *gpu = bench_open_gpu(), *cpu = bench_open_cpu(), *device = gpu ? gpu : cpu;
    check_limit_waits();
    int *machines = describe_job(device);

    if (check_options.only)
        check_find(check_takes(check_options.only, device, false) ? CHECK_NOTE : CHECK_UNCHECKED,
                   "only %s was asked for%s", check_options.only->bench->name,
                   check_options.only->needs_gpu ? ", which needs a GPU" : "");
    const bool takes_allreduce = gpu && check_takes(check_operations, gpu, false);

    check_first_results(cpu, false);
    if (gpu) {
        check_first_results(gpu, false);
        if (takes_allreduce)
            check_rounding(gpu);
        check_begin_phase(0.35);
        check_larger_results(gpu, check_options.most_bytes, false);
    }
    const bool is_capped = gpu && check_options.most_bytes > MOST_ON_CPU_BESIDE_GPU;
    check_begin_phase(gpu ? 0.07 : 0.4);
    check_larger_results(cpu, is_capped ? MOST_ON_CPU_BESIDE_GPU : check_options.most_bytes, false);
    check_begin_phase(gpu ? 0.15 : 0.4);
    check_links(device, machines);
    free(machines);
    check_begin_phase(gpu ? 0.4 : 1);
    check_defaults(device, false);
    if (takes_allreduce)
        check_nvls(gpu);
    check_release_buffers();
    if (gpu && check_options.with_nccl)
        check_beside_nccl(gpu);
}

int main(int argc, char **argv) {
    parse(argc, argv);
    check_start_watchdog();
    check_init();
    const bool reports = shmem_my_pe() == 0;
    if (reports)
        check_open_report();
    check_all();
    check_finalize();
    /* A launcher kills the job when one PE fails, so the others must not fail before the verdict is out. */
    return reports ? check_conclude() : EXIT_SUCCESS;
}
