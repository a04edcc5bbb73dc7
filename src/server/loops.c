/* Starts the node's event loops, and records how long their iterations take. */
#include <stdio.h>
#include <sys/resource.h>

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "server_internal.h"

/* One processor is allowed for every 64 descriptors of RLIMIT_NOFILE. A loop uses about four, so
 * the loops together take at most a sixteenth of the limit. */
#define DESCRIPTORS_FOR_EACH_LOOP 64
#define MIN_PROCESSOR_LIMIT 4

enum loop_kind {
    PROCESSOR,
    CONTROL,
    TIERING,
};

static const char *const kind_names[] = {
    [PROCESSOR] = "processor", [CONTROL] = "control", [TIERING] = "tiering", NULL
};

KL_METRIC(delays, "klamm_loop_delay_seconds", KL_HISTOGRAM, .labels = { "loop" },
          .label_values = kind_names, .per_unit = KL_FROM_NS, .buckets = &kl_latency_buckets,
          .help = "How long an event loop worked between two polls of its sockets.");

static void on_pass(void *series, int64_t busy_ns)
{
    kl_series_observe(series, busy_ns);
}

static struct kl_loop *start_loop(struct kl_server *server, const char *name, enum loop_kind kind)
{
    struct kl_loop *loop = kl_loop_new(name);
    kl_loop_set_iteration_hook(loop, on_pass, kl_metric_series_at(&delays, kind));
    if (kind == PROCESSOR) {
        kl_watchdog_add(server->watchdog, loop);
    }
    kl_loop_start(loop);
    return loop;
}

void kl_server_start_control(struct kl_server *server)
{
    server->control = start_loop(server, "control", CONTROL);
}

void kl_server_start_tiering_loop(struct kl_server *server)
{
    server->tiering_loop = start_loop(server, "tiering", TIERING);
}

/* Returns num.network.threads, capped by the descriptor limit. Without the cap, a dynamic value
 * that exhausted the descriptors would stop the node again at every restart. */
static size_t processor_count_for(const struct kl_config *config)
{
    const size_t asked = (size_t)kl_config_int(config, KL_SET_NUM_NETWORK_THREADS);
    struct rlimit limit = { .rlim_cur = RLIM_INFINITY };
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    const size_t most = KL_MAX(limit.rlim_cur / DESCRIPTORS_FOR_EACH_LOOP, MIN_PROCESSOR_LIMIT);
    if (asked > most) {
        KL_WARN(
            SERVER,
            "num.network.threads is %zu, but a descriptor limit of %zu leaves room for only %zu",
            asked, (size_t)limit.rlim_cur, most);
    }
    return KL_MIN(asked, most);
}

size_t kl_server_add_processors(struct kl_server *server, const struct kl_config *config)
{
    const size_t wanted = processor_count_for(config);
    KL_ASSERT(wanted <= KL_COUNT_OF(server->processors));
    while (server->processor_count < wanted) {
        char name[32];
        (void)snprintf(name, sizeof(name), "processor-%zu", server->processor_count);
        server->processors[server->processor_count++] = start_loop(server, name, PROCESSOR);
    }
    return wanted;
}
