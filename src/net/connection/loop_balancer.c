/* Samples how busy each processor's loop is, and pairs the saturated loops with idle ones. */
#include "connection/loop_balancer.h"

#include "connection/conn_move.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"

#define SAMPLE_INTERVAL_MS 1000

/* The parts of an interval for which a loop must have been working, or may have been. The gap
 * between the two keeps loops with similar loads from exchanging connections. */
#define MIN_SOURCE_UTILISATION 0.8
#define MAX_TARGET_UTILISATION 0.5

/* A loop admits connections that prefer it a few at a time, so that a sample shows their load
 * before they can saturate it. */
#define ADMISSIONS_PER_SAMPLE 16

/* Threads: any. */
struct admissions {
    _Atomic(struct kl_processor *) processor;
    atomic_int left; /* Until the next sample. It may fall below zero. */
};

struct kl_loop_balancer {
    struct kl_socket_server *server;
    struct kl_timer timer;
    int64_t sampled_ns;
    int64_t busy_ns[KL_MAX_LOOPS]; /* Of each processor's loop, at sampled_ns. */
    /* Connections were moved in this interval, so its sample will be out of date. */
    bool skips_sample;
    struct admissions admissions[KL_MAX_LOOPS]; /* By kl_loop_index. */
};

struct sample {
    size_t processor_index;
    double utilisation;
};

static int compare_utilisation(const void *left, const void *right)
{
    const double a = ((const struct sample *)left)->utilisation;
    const double b = ((const struct sample *)right)->utilisation;
    return (a > b) - (a < b);
}

/* Pairs the busiest loop with the least busy, and so on. Returns whether there was a pair. */
static bool pair_loops(const struct kl_socket_server *server, struct sample *samples)
{
    qsort(samples, server->processor_count, sizeof(*samples), compare_utilisation);
    const struct sample *busiest = &samples[server->processor_count - 1];
    const struct sample *source = busiest;
    for (const struct sample *target = samples; target->utilisation <= MAX_TARGET_UTILISATION &&
                                                source->utilisation >= MIN_SOURCE_UTILISATION;
         target++) {
        if (target->processor_index < server->active_processor_count) {
            kl_conn_move_start(server->processors[source->processor_index],
                               server->processors[target->processor_index],
                               1 - (target->utilisation / source->utilisation));
            source--;
        }
    }
    return source != busiest;
}

static void renew_admissions(struct kl_loop_balancer *balancer, struct sample sample)
{
    const struct kl_socket_server *server = balancer->server;
    struct kl_processor *processor = server->processors[sample.processor_index];
    struct admissions *admissions =
        &balancer->admissions[kl_loop_index(kl_processor_loop(processor))];
    const bool has_room = sample.processor_index < server->active_processor_count &&
                          sample.utilisation < MIN_SOURCE_UTILISATION;
    admissions->processor = processor;
    admissions->left = has_room ? ADMISSIONS_PER_SAMPLE : 0;
}

struct kl_processor *kl_loop_balancer_admit(struct kl_loop_balancer *balancer,
                                            const struct kl_loop *loop)
{
    struct admissions *admissions = &balancer->admissions[kl_loop_index(loop)];
    return admissions->left > 0 && admissions->left-- > 0 ? admissions->processor : NULL;
}

static void on_sample_due(struct kl_timer *timer)
{
    struct kl_loop_balancer *balancer = KL_CONTAINER_OF(timer, struct kl_loop_balancer, timer);
    const struct kl_socket_server *server = balancer->server;
    const int64_t now_ns = kl_monotonic_ns();
    struct sample samples[KL_MAX_LOOPS];
    for (size_t i = 0; i < server->processor_count; i++) {
        const int64_t busy_ns = kl_loop_busy_ns(kl_processor_loop(server->processors[i]));
        samples[i] = (struct sample){ i, (double)(busy_ns - balancer->busy_ns[i]) /
                                             (double)(now_ns - balancer->sampled_ns) };
        balancer->busy_ns[i] = busy_ns;
        renew_admissions(balancer, samples[i]);
    }
    balancer->sampled_ns = now_ns;
    balancer->skips_sample = !balancer->skips_sample && pair_loops(server, samples);
    kl_timer_start(timer, SAMPLE_INTERVAL_MS);
}

struct kl_loop_balancer *kl_loop_balancer_new(struct kl_socket_server *server)
{
    struct kl_loop_balancer *balancer = KL_NEW(struct kl_loop_balancer);
    balancer->server = server;
    kl_timer_init(&balancer->timer, server->acceptor_loop, on_sample_due);
    return balancer;
}

void kl_loop_balancer_free(struct kl_loop_balancer *balancer)
{
    free(balancer);
}

void kl_loop_balancer_start(struct kl_loop_balancer *balancer)
{
    balancer->skips_sample = true; /* There is none to compare the first with. */
    on_sample_due(&balancer->timer);
}

void kl_loop_balancer_stop(struct kl_loop_balancer *balancer)
{
    kl_timer_stop(&balancer->timer);
}
