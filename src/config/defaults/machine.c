/* Measures the machine's CPUs, memory and listen backlog, for the defaults that depend on them. */
#include "defaults/machine.h"

#include <pthread.h>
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

int64_t kl_machine_max_backlog(void)
{
    int64_t backlog;
    return read_numbers("/proc/sys/net/core/somaxconn", &backlog, 1) ? backlog : SOMAXCONN;
}

static int64_t memory_bytes;

static void lower_memory_to(uint64_t limit)
{
    if (limit > 0 && limit < (uint64_t)memory_bytes) {
        memory_bytes = (int64_t)limit;
    }
}

static void measure_memory(void)
{
    memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    /* Newer versions of libuv find the limit of a service's own control group too. */
    lower_memory_to(uv_get_constrained_memory());
    int64_t limit;
    if (read_numbers("/sys/fs/cgroup/memory.max", &limit, 1)) {
        lower_memory_to((uint64_t)limit);
    }
    struct rlimit data;
    if (getrlimit(RLIMIT_DATA, &data) == 0) {
        lower_memory_to(data.rlim_cur);
    }
}

static int64_t memory_share(int64_t divisor, int64_t least, int64_t most)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure_memory);
    return KL_MIN(KL_MAX(memory_bytes / divisor, least), most);
}

int64_t kl_machine_memory_eighth(void)
{
    return memory_share(8, 0, INT64_MAX);
}

int64_t kl_machine_memory_sixteenth(void)
{
    return memory_share(16, 0, INT64_MAX);
}

int64_t kl_machine_cache_bytes(void)
{
    return memory_share(16, 0, 128 * KL_MIB);
}

int64_t kl_machine_metadata_bytes(void)
{
    return memory_share(64, 0, INT64_MAX);
}

int64_t kl_machine_request_bytes(void)
{
    /* 32 MiB holds any message between voters except a snapshot. */
    return memory_share(8, 32 * KL_MIB, 100 * KL_MIB);
}

int64_t kl_machine_partition_count(void)
{
    return memory_share(16 * KL_KIB, 21000, INT32_MAX);
}

int64_t kl_machine_producer_count(void)
{
    return memory_share(4 * KL_KIB, 0, INT64_MAX);
}
