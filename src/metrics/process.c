/* Collects the process's CPU, memory and descriptor usage, under Prometheus's standard process_*
 * names. */

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#include "klamm/base/clock.h"
#include "klamm/metrics/process.h"
#include "registry.h"

KL_METRIC(cpu_time, "process_cpu_seconds_total", KL_COUNTER, .is_collected = true,
          .per_unit = KL_FROM_NS, .help = "CPU time used, in user and kernel mode.");
KL_METRIC(resident, "process_resident_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "Memory in RAM.");
KL_METRIC(mapped, "process_virtual_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "Address space in use.");
KL_METRIC(threads, "process_threads", KL_GAUGE, .is_collected = true, .help = "Threads.");
KL_METRIC(open_fds, "process_open_fds", KL_GAUGE, .is_collected = true,
          .help = "Open file descriptors.");
KL_METRIC(max_fds, "process_max_fds", KL_GAUGE, .is_collected = true,
          .help = "The limit on open file descriptors.");
KL_METRIC(start_time, "process_start_time_seconds", KL_GAUGE, .is_collected = true,
          .per_unit = KL_FROM_MS, .help = "When the process started, since the Unix epoch.");

static int64_t started_at_ms;

__attribute__((constructor)) static void note_start(void)
{
    started_at_ms = kl_wall_ms();
}

int64_t kl_process_start_time_ms(void)
{
    return started_at_ms;
}

/* Returns the number in a field of /proc/self/status times scale, or -1. */
static int64_t read_status(const char *field, int64_t scale)
{
    FILE *file = fopen("/proc/self/status", "re");
    if (!file) {
        return -1;
    }
    int64_t value = -1;
    for (char line[256]; value < 0 && fgets(line, sizeof(line), file);) {
        if (strncmp(line, field, strlen(field)) == 0) {
            value = strtoll(line + strlen(field), NULL, 10) * scale;
        }
    }
    (void)fclose(file);
    return value;
}

int64_t kl_process_resident_bytes(void)
{
    return read_status("VmRSS:", 1024);
}

static void emit_if_known(struct kl_scrape *scrape, const struct kl_metric *metric, int64_t value)
{
    if (value >= 0) {
        kl_scrape_emit(scrape, metric, value, NULL);
    }
}

/* Returns the number of open descriptors, or -1 if it cannot be determined. */
static int64_t count_descriptors(void)
{
    /* Since Linux 6.2, the directory's size is the count, which avoids listing every descriptor. */
    struct stat info;
    if (stat("/proc/self/fd", &info) == 0 && info.st_size > 0) {
        return info.st_size;
    }
    DIR *dir = opendir("/proc/self/fd");
    if (!dir) {
        return -1;
    }
    int64_t count = 0;
    while (readdir(dir)) {
        count++;
    }
    closedir(dir);
    return count - 3; /* Exclude ".", ".." and the listing's own descriptor. */
}

void kl_process_collect(struct kl_scrape *scrape)
{
    struct timespec used;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0) {
        kl_scrape_emit(scrape, &cpu_time, used.tv_sec * KL_FROM_NS + used.tv_nsec, NULL);
    }
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        kl_scrape_emit(scrape, &max_fds, (int64_t)KL_MIN(limit.rlim_cur, INT64_MAX), NULL);
    }
    emit_if_known(scrape, &open_fds, count_descriptors());
    kl_scrape_emit(scrape, &start_time, started_at_ms, NULL);
    emit_if_known(scrape, &resident, kl_process_resident_bytes());
    emit_if_known(scrape, &mapped, read_status("VmSize:", 1024));
    emit_if_known(scrape, &threads, read_status("Threads:", 1));
}
