/* The terminal, the report and the verdict. The report is written line by line, so a crash leaves what came before. */
#include "check.h"
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LINE_BYTES = 2048, FINDINGS_SHOWN = 6, SLOW_STATUS = 3 };

static const char *const finding_names[CHECK_FINDINGS] = {"Note", "Slow", "Not checked", "Failed"};

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic double last_said;
static bool is_open, is_describing, has_concluded;
static FILE *report; /* null if there can be none */
static char report_path[4096];
static char first_findings[CHECK_FINDINGS][FINDINGS_SHOWN][LINE_BYTES];
static int finding_counts[CHECK_FINDINGS];

#define FORMAT_LINE(line, format)                                                                                      \
    char line[LINE_BYTES];                                                                                             \
    va_list arguments;                                                                                                 \
    va_start(arguments, format);                                                                                       \
    vsnprintf(line, sizeof(line), format, arguments);                                                                  \
    va_end(arguments)

struct check_size check_size(size_t bytes) {
    struct check_size size;
    const int unit = bytes % (1 << 20) == 0 ? 2 : bytes % (1 << 10) == 0;
    snprintf(size.text, sizeof size.text, "%zu %s", bytes >> 10 * unit, (const char *[]){"B", "KiB", "MiB"}[unit]);
    return size;
}

/* Needs the lock. */
static void write_line(const char *line, bool to_terminal) {
    if (to_terminal || !report) {
        puts(line);
        fflush(stdout);
        last_said = check_elapsed();
    }
    if (!report)
        return;
    const char *problem = is_describing ? check_end_describing() : NULL;
    is_describing = false;
    if (problem)
        fprintf(report, "This machine's description is not whole: %s\n", problem);
    fprintf(report, "%s\n", line);
    fflush(report);
}

static void write_if_open(const char *line, bool to_terminal) {
    pthread_mutex_lock(&writing);
    if (is_open && !has_concluded)
        write_line(line, to_terminal);
    pthread_mutex_unlock(&writing);
}

static FILE *create_with_new_name(const struct tm *now) {
    char stem[64];
    strftime(stem, sizeof stem, "isomem-check-%Y%m%d-%H%M%S", now);
    for (int copy = 1;; copy++) {
        snprintf(report_path, sizeof report_path, copy > 1 ? "%s-%d.txt" : "%s.txt", stem, copy);
        FILE *file = fopen(report_path, "axe");
        if (file || errno != EEXIST)
            return file;
    }
}

void check_open_report(void) {
    const time_t seconds = time(NULL);
    struct tm now;
    char date[64];
    strftime(date, sizeof date, "%F %T %z", localtime_r(&seconds, &now));
    pthread_mutex_lock(&writing);
    if (check_options.report_path) {
        snprintf(report_path, sizeof report_path, "%s", check_options.report_path);
        if (!(report = fopen(check_options.report_path, "axe"))) {
            fprintf(stderr, "isomem-info: --report: cannot create %s: %s\n", report_path, strerror(errno));
            shmem_global_exit(2);
        }
    } else if (!(report = create_with_new_name(&now))) {
        printf("Cannot create %s: %s. The report goes here instead.\n", report_path, strerror(errno));
    }
    printf("Checking isomem " ISOMEM_VERSION ", in at most %.0f s\n", check_options.seconds);
    fflush(stdout);
    if (report) {
        fprintf(report, "isomem-info --check, %s, in at most %.0f s, up to %s\n\nThe machine of PE 0\n", date,
                check_options.seconds, check_size(check_options.most_bytes).text);
        fflush(report);
        check_start_describing(fileno(report));
    }
    is_open = true;
    is_describing = report;
    pthread_mutex_unlock(&writing);
}

void check_record(const char *format, ...) {
    FORMAT_LINE(line, format);
    write_if_open(line, false);
}

void check_say(const char *format, ...) {
    char timed[LINE_BYTES + 32];
    FORMAT_LINE(line, format);
    snprintf(timed, sizeof timed, "[%4.1f s] %s", check_elapsed(), line);
    write_if_open(timed, true);
}

double check_seconds_silent(void) { return check_elapsed() - last_said; }

void check_find(enum check_finding kind, const char *format, ...) {
    FORMAT_LINE(line, format);
    check_record("%s: %s", finding_names[kind], line);
    pthread_mutex_lock(&writing);
    if (finding_counts[kind]++ < FINDINGS_SHOWN)
        memcpy(first_findings[kind][finding_counts[kind] - 1], line, sizeof line);
    pthread_mutex_unlock(&writing);
}

static CHECK_FORMAT(1) void print_summary(const char *format, ...) {
    FORMAT_LINE(line, format);
    write_line(line, true);
}

static void print_findings(enum check_finding kind) {
    for (int i = 0; i < finding_counts[kind] && i < FINDINGS_SHOWN; i++)
        print_summary("%s: %s", finding_names[kind], first_findings[kind][i]);
    if (finding_counts[kind] > FINDINGS_SHOWN)
        print_summary("%s: %d more, which the report lists", finding_names[kind],
                      finding_counts[kind] - FINDINGS_SHOWN);
}

int check_conclude(void) {
    static int status;
    pthread_mutex_lock(&writing);
    if (!has_concluded) {
        has_concluded = true;
        print_summary("%s", "");
        for (enum check_finding kind = 0; kind < CHECK_FINDINGS; kind++)
            print_findings(kind);
        const bool is_unsound = finding_counts[CHECK_FAILED] || finding_counts[CHECK_UNCHECKED];
        status = is_unsound ? EXIT_FAILURE : finding_counts[CHECK_SLOW] ? SLOW_STATUS : EXIT_SUCCESS;
        print_summary("Verdict: %s",
                      finding_counts[CHECK_FAILED]      ? "FAILED. Do not rely on isomem in this job's set-up."
                      : finding_counts[CHECK_UNCHECKED] ? "INCOMPLETE. No result was wrong, but not all were checked."
                      : status ? "SLOW. Every result was right, but some calls are slower than they should be."
                               : "OK. Every result was right, and no call was found slow.");
        if (report && ferror(report))
            printf("Writing %s failed, so it is not whole.\n", report_path);
        else if (report)
            printf("The report is %s%s\n", report_path, status ? ". Attach it if you file a bug." : "");
        fflush(stdout);
    }
    pthread_mutex_unlock(&writing);
    return status;
}
