/* Drives ISR shrinking, connectivity checks, disk checks and fetch session expiry from one timer.
 */
#include "manager/periodic_checks.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/replica/session_cache.h"
#include "manager/full_disk.h"
#include "manager/stalled_disk.h"
#include "manager/table.h"
#include "partition/connectivity.h"
#include "partition/isr_shrink.h"

#define TICK_MS 250
#define SLOW_TICK_MS 60000

/* A fetch session that was not evicted expires after this many times
 * klamm.fetch.session.idle.ms. */
#define SESSION_LIFETIME_FACTOR 5

struct kl_periodic_checks {
    struct kl_replica_manager *replicas;
    struct kl_timer timer;
    int64_t now_ms;
    int64_t lag_checked_ms;
    int64_t sessions_checked_ms;

    bool is_controller_silent;
    /* A broker that was last heard from before this time counts as unreachable. */
    int64_t silent_before_ms;
    size_t isolated_count;
};

static void check_lag(void *arg, struct kl_partition *partition)
{
    const struct kl_periodic_checks *checks = arg;
    kl_partition_shrink_isr(partition, checks->now_ms);
}

static bool is_silent(void *arg, int32_t broker_id, bool is_leader)
{
    const struct kl_periodic_checks *checks = arg;
    const enum kl_peer_contact contact = is_leader ? KL_PEER_ANSWERED : KL_PEER_FETCHED;
    const struct kl_peer_broker *peer = kl_table_peer(checks->replicas->table, broker_id);
    return !peer || atomic_load(&peer->heard_ms[contact]) < checks->silent_before_ms;
}

static void check_partition_connectivity(void *arg, struct kl_partition *partition)
{
    struct kl_periodic_checks *checks = arg;
    const struct kl_connectivity_check check = { checks->is_controller_silent, is_silent, checks };
    checks->isolated_count += kl_partition_update_connectivity(partition, &check);
}

/* Without the controller, a leader cannot know whether it has been replaced. Followers that keep
 * fetching show that it has not. If they have stopped too, clients should ask another broker. */
static void check_connectivity(struct kl_periodic_checks *checks, const struct kl_config *config)
{
    struct kl_replica_manager *replicas = checks->replicas;
    const int64_t session_ms = kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
    const int64_t two_polls_ms = 2 * kl_config_long(config, KL_SET_REPLICA_FETCH_WAIT_MAX_MS);
    const size_t old_count = checks->isolated_count;

    checks->is_controller_silent =
        kl_cluster_heartbeat_age_ms(replicas->options.cluster) > session_ms;
    if (!checks->is_controller_silent && old_count == 0) {
        return;
    }
    checks->silent_before_ms = checks->now_ms - KL_MAX(session_ms, two_polls_ms);
    checks->isolated_count = 0;
    kl_table_visit(replicas->table, check_partition_connectivity, checks);
    if (old_count == 0 && checks->isolated_count > 0) {
        KL_WARN(REPLICA,
                "cannot reach the controller or the other replicas of %zu partitions; "
                "redirecting their clients to other brokers",
                checks->isolated_count);
    } else if (old_count > 0 && checks->isolated_count == 0) {
        KL_INFO(REPLICA, "no partition is isolated any more");
    }
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_periodic_checks *checks = KL_CONTAINER_OF(timer, struct kl_periodic_checks, timer);
    struct kl_replica_manager *replicas = checks->replicas;
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    const int64_t lag_ms = kl_config_long(config, KL_SET_REPLICA_LAG_TIME_MAX_MS);
    const int64_t idle_ms = kl_config_long(config, KL_SET_KLAMM_FETCH_SESSION_IDLE_MS);
    checks->now_ms = kl_loop_now_ms(timer->loop);

    if (checks->now_ms - checks->lag_checked_ms >= lag_ms / 4) {
        checks->lag_checked_ms = checks->now_ms;
        kl_table_visit(replicas->table, check_lag, checks);
    }
    check_connectivity(checks, config);
    kl_full_disk_check_all(replicas);
    kl_stalled_disk_check_all(replicas);
    if (checks->now_ms - checks->sessions_checked_ms >= SLOW_TICK_MS) {
        checks->sessions_checked_ms = checks->now_ms;
        kl_session_cache_expire(replicas->sessions,
                                checks->now_ms - (SESSION_LIFETIME_FACTOR * idle_ms));
    }
    kl_periodic_checks_start(checks);
}

struct kl_periodic_checks *kl_periodic_checks_new(struct kl_replica_manager *replicas)
{
    struct kl_periodic_checks *checks = KL_NEW(struct kl_periodic_checks);
    checks->replicas = replicas;
    kl_timer_init(&checks->timer, replicas->options.control, on_tick);
    return checks;
}

void kl_periodic_checks_start(struct kl_periodic_checks *checks)
{
    const bool is_only_broker =
        checks->replicas->table->peers.count <= 1 && checks->isolated_count == 0;
    const int64_t due_ms =
        kl_loop_now_ms(checks->timer.loop) + (is_only_broker ? SLOW_TICK_MS : TICK_MS);
    kl_timer_start_no_later_than(&checks->timer, due_ms);
}

void kl_periodic_checks_stop(struct kl_periodic_checks *checks)
{
    kl_timer_stop(&checks->timer);
}

void kl_periodic_checks_free(struct kl_periodic_checks *checks)
{
    free(checks);
}
