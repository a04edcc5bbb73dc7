#include "manager/periodic_checks.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/replica/session_cache.h"
#include "manager/full_disk.h"
#include "manager/table.h"
#include "partition/partition.h"

#define TICK_MS 250
#define LONE_TICK_MS 60000

/* A session that is not needed for room goes after this many times the idle limit. */
#define SESSION_LIFETIME_FACTOR 5

struct kl_patrol {
    struct kl_replica_manager *replicas;
    struct kl_timer timer;
    int64_t now_ms;
    int64_t lag_checked_ms;
    int64_t sessions_checked_ms;

    bool is_controller_silent;
    int64_t silent_before_ms; /* A broker last heard of before this counts as unreachable. */
    size_t cut_off_count;
};

static void check_lag(void *arg, struct kl_partition *partition)
{
    const struct kl_patrol *patrol = arg;
    if (partition->assignment.leader_id != patrol->replicas->node_id ||
        partition->assignment.members.count < 2) {
        return;
    }
    kl_partition_lock(partition);
    if (partition->role == KL_ROLE_LEADER) {
        const int64_t end_offset = kl_log_offsets(partition->log).end;
        if (kl_isr_propose_shrink(&partition->isr, end_offset, patrol->now_ms)) {
            kl_partition_propose(partition);
        }
        /* A follower outside the ISR holds the high watermark back only while it keeps up. */
        kl_partition_advance(partition, 0, patrol->now_ms);
    }
    kl_partition_unlock(partition);
}

static bool is_silent(const struct kl_patrol *patrol, int32_t broker_id,
                      enum kl_peer_contact contact)
{
    const struct kl_peer_broker *peer = kl_table_peer(patrol->replicas->table, broker_id);
    return !peer || atomic_load(&peer->heard_ms[contact]) < patrol->silent_before_ms;
}

static enum kl_reach reach_of(const struct kl_patrol *patrol, const struct kl_partition *partition)
{
    if (!patrol->is_controller_silent) {
        return KL_REACH_ENOUGH;
    }
    if (partition->role == KL_ROLE_FOLLOWER) {
        /* A leader that refuses us has been replaced, and only the controller can say by whom. */
        const bool is_led = !atomic_load(&partition->is_refused) &&
                            !is_silent(patrol, partition->assignment.leader_id, KL_PEER_ANSWERED);
        return is_led ? KL_REACH_ENOUGH : KL_REACH_NONE;
    }
    size_t silent = 0;
    KL_EACH(follower, partition->isr.followers) {
        silent +=
            follower->member.in_isr && is_silent(patrol, follower->member.id, KL_PEER_FETCHED);
    }
    if (silent == 0) {
        return KL_REACH_ENOUGH;
    }
    return silent + 1 < kl_isr_size(&partition->isr) ? KL_REACH_SOME : KL_REACH_NONE;
}

static void check_reach(void *arg, struct kl_partition *partition)
{
    struct kl_patrol *patrol = arg;
    kl_partition_lock(partition);
    const enum kl_reach reach = reach_of(patrol, partition);
    if (reach != partition->reach) {
        partition->reach = reach;
        kl_partition_announce(partition, KL_CHANGE_REPLICAS);
        kl_appends_review(partition);
    }
    patrol->cut_off_count += reach != KL_REACH_ENOUGH;
    kl_partition_unlock(partition);
}

/* Without the controller we cannot know whether we still lead. Followers that go on fetching show
 * that we do; if they have stopped too, clients are better off asking another broker. */
static void check_isolation(struct kl_patrol *patrol, const struct kl_config *config)
{
    struct kl_replica_manager *replicas = patrol->replicas;
    const int64_t session_ms = kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
    const int64_t two_polls_ms = 2 * kl_config_long(config, KL_SET_REPLICA_FETCH_WAIT_MAX_MS);
    const size_t old_count = patrol->cut_off_count;

    patrol->is_controller_silent = kl_cluster_silence_ms(replicas->options.cluster) > session_ms;
    if (!patrol->is_controller_silent && old_count == 0) {
        return;
    }
    patrol->silent_before_ms = patrol->now_ms - KL_MAX(session_ms, two_polls_ms);
    patrol->cut_off_count = 0;
    kl_table_visit(replicas->table, check_reach, patrol);
    if (old_count == 0 && patrol->cut_off_count > 0) {
        KL_WARN(REPLICA,
                "no word from the controller, nor from other replicas of %zu partitions; "
                "sending their clients away",
                patrol->cut_off_count);
    } else if (old_count > 0 && patrol->cut_off_count == 0) {
        KL_INFO(REPLICA, "no partition is cut off any more");
    }
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_patrol *patrol = KL_CONTAINER_OF(timer, struct kl_patrol, timer);
    struct kl_replica_manager *replicas = patrol->replicas;
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    const int64_t lag_ms = kl_config_long(config, KL_SET_REPLICA_LAG_TIME_MAX_MS);
    const int64_t idle_ms = kl_config_long(config, KL_SET_KLAMM_FETCH_SESSION_IDLE_MS);
    patrol->now_ms = kl_loop_now_ms(timer->loop);

    if (patrol->now_ms - patrol->lag_checked_ms >= lag_ms / 4) {
        patrol->lag_checked_ms = patrol->now_ms;
        kl_table_visit(replicas->table, check_lag, patrol);
    }
    check_isolation(patrol, config);
    kl_full_disk_check_all(replicas);
    if (patrol->now_ms - patrol->sessions_checked_ms >= LONE_TICK_MS) {
        patrol->sessions_checked_ms = patrol->now_ms;
        kl_session_cache_expire(replicas->sessions,
                                patrol->now_ms - (SESSION_LIFETIME_FACTOR * idle_ms));
    }
    kl_patrol_start(patrol);
}

struct kl_patrol *kl_patrol_new(struct kl_replica_manager *replicas)
{
    struct kl_patrol *patrol = KL_NEW(struct kl_patrol);
    patrol->replicas = replicas;
    kl_timer_init(&patrol->timer, replicas->options.control, on_tick);
    return patrol;
}

void kl_patrol_start(struct kl_patrol *patrol)
{
    const bool is_alone = patrol->replicas->table->peers.count <= 1 && patrol->cut_off_count == 0;
    const int64_t due_ms = kl_loop_now_ms(patrol->timer.loop) + (is_alone ? LONE_TICK_MS : TICK_MS);
    kl_timer_start_no_later_than(&patrol->timer, due_ms);
}

void kl_patrol_stop(struct kl_patrol *patrol)
{
    kl_timer_stop(&patrol->timer);
}

void kl_patrol_free(struct kl_patrol *patrol)
{
    free(patrol);
}
