/* Starts the node's loops, and measures them. */
#include <stdio.h>

#include "klamm/metrics/metrics.h"
#include "parts.h"

enum loop_kind {
    PROCESSOR,
    CONTROL,
};

static const char *const kind_names[] = { [PROCESSOR] = "processor", [CONTROL] = "control", NULL };

KL_METRIC(delays, "klamm_loop_delay_seconds", KL_HISTOGRAM, .labels = { "loop" },
          .label_values = kind_names, .per_unit = KL_FROM_NS, .buckets = &kl_latency_buckets,
          .help = "How long an event loop worked between two looks at its sockets.");

static void on_pass(void *series, int64_t busy_ns)
{
    kl_series_observe(series, busy_ns);
}

static struct kl_loop *start_loop(const char *name, enum loop_kind kind)
{
    struct kl_loop *loop = kl_loop_new(name);
    kl_loop_time_passes(loop, on_pass, kl_metric_series_at(&delays, kind));
    kl_loop_start(loop);
    return loop;
}

void kl_server_start_control(struct kl_server *server)
{
    server->control = start_loop("control", CONTROL);
}

size_t kl_server_add_processors(struct kl_server *server, const struct kl_config *config)
{
    const size_t wanted = (size_t)kl_config_int(config, KL_SET_NUM_NETWORK_THREADS);
    KL_ASSERT(wanted <= KL_COUNT_OF(server->processors));
    while (server->processor_count < wanted) {
        char name[32];
        (void)snprintf(name, sizeof(name), "processor-%zu", server->processor_count);
        server->processors[server->processor_count++] = start_loop(name, PROCESSOR);
    }
    return wanted;
}
