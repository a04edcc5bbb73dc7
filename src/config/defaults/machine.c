/* Measures the machine's CPUs, memory and listen backlog, for the defaults that depend on them. */
#include "defaults/machine.h"

#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "klamm/base/macros.h"
#include "klamm/base/slice.h"

/* Reads the numbers that a kernel file starts with. False unless there are count of them, all
 * positive. */
static bool read_numbers(const char *path, int64_t *numbers, size_t count)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return false;
    }
    char line[64];
    struct kl_str rest = kl_str_trim(kl_str_from(fgets(line, sizeof(line), file)));
    (void)fclose(file);
    for (size_t i = 0; i < count; i++) {
        struct kl_str word;
        if (!kl_str_split(&rest, ' ', &word) || !kl_str_to_i64(word, &numbers[i]) ||
            numbers[i] <= 0) {
            return false;
        }
    }
    return true;
}

/* The container's CPU quota in whole CPUs, from cgroup v2 or v1, or INT64_MAX if it has none. */
static int64_t cpu_quota(void)
{
    int64_t share[2];
    if (read_numbers("/sys/fs/cgroup/cpu.max", share, 2) ||
        (read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &share[0], 1) &&
         read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &share[1], 1))) {
        return (share[0] + share[1] - 1) / share[1];
    }
    return INT64_MAX;
}

int64_t kl_machine_processor_count(void)
{
    cpu_set_t usable;
    const int64_t count = sched_getaffinity(0, sizeof(usable), &usable) == 0
                              ? CPU_COUNT(&usable)
                              : sysconf(_SC_NPROCESSORS_ONLN);
    const int64_t quota = cpu_quota();
    return KL_MIN(count, quota);
}

int64_t kl_machine_cleaner_threads(void)
{
    return kl_machine_processor_count() / 4;
}

int64_t kl_machine_max_backlog(void)
{
    int64_t backlog;
    return read_numbers("/proc/sys/net/core/somaxconn", &backlog, 1) ? backlog : SOMAXCONN;
}

static int64_t lower_to(int64_t bytes, uint64_t limit)
{
    return limit > 0 && limit < (uint64_t)bytes ? (int64_t)limit : bytes;
}

int64_t kl_machine_memory_bytes(void)
{
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    /* Newer versions of libuv find the limit of a service's own control group too. */
    bytes = lower_to(bytes, uv_get_constrained_memory());
    int64_t limit;
    if (read_numbers("/sys/fs/cgroup/memory.max", &limit, 1)) {
        bytes = lower_to(bytes, (uint64_t)limit);
    }
    struct rlimit data;
    return getrlimit(RLIMIT_DATA, &data) == 0 ? lower_to(bytes, data.rlim_cur) : bytes;
}
