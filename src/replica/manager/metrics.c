/* Computes the replica and fetch session gauges at each scrape. */
#include "manager/metrics.h"

#include "klamm/replica/session_cache.h"
#include "manager/table.h"
#include "partition/partition.h"

KL_METRIC(log_size, "klamm_topic_log_size_bytes", KL_GAUGE, .labels = { "topic" },
          .max_series = 10000, .is_collected = true,
          .help = "The size of this broker's replicas of the topic.");
KL_METRIC(replica_count, "klamm_replicas", KL_GAUGE, .labels = { "role" }, .is_collected = true,
          .help = "This broker's replicas: leader, follower, opening or offline.");
KL_METRIC(under_replicated, "klamm_partitions_under_replicated", KL_GAUGE, .is_collected = true,
          .help = "Partitions led here that have a replica outside the ISR.");
KL_METRIC(under_min_isr, "klamm_partitions_under_min_isr", KL_GAUGE, .is_collected = true,
          .help = "Partitions led here that refuse acks=all for want of replicas or racks.");
KL_METRIC(cut_off, "klamm_partitions_cut_off", KL_GAUGE, .is_collected = true,
          .help = "Replicas that hear from neither the controller nor the replicas they need.");
KL_METRIC(lag, "klamm_replication_lag_records", KL_GAUGE, .labels = { "topic" },
          .max_series = 10000, .is_collected = true,
          .help = "Committed records that this broker, as a follower, knows it has yet to copy.");
KL_METRIC(sessions, "klamm_fetch_sessions", KL_GAUGE, .is_collected = true,
          .help = "Incremental fetch sessions.");
KL_METRIC(session_bytes, "klamm_fetch_session_bytes", KL_GAUGE, .is_collected = true,
          .help = "Memory that the fetch sessions are charged.");
KL_METRIC(evictions, "klamm_fetch_session_evictions_total", KL_COUNTER, .is_collected = true,
          .help = "Fetch sessions that were closed to make room for another.");

static const char *const role_names[] = {
    [KL_ROLE_OPENING] = "opening",
    [KL_ROLE_FOLLOWER] = "follower",
    [KL_ROLE_LEADER] = "leader",
    [KL_ROLE_OFFLINE] = "offline",
};

struct totals {
    struct kl_scrape *scrape;
    int64_t by_role[KL_ROLE_REMOVED + 1];
    int64_t under_replicated;
    int64_t under_min_isr;
    int64_t cut_off;
};

static void count_partition(void *arg, struct kl_partition *partition)
{
    struct totals *totals = arg;

    const struct kl_partition_stats stats = kl_partition_stats(partition);
    totals->by_role[stats.role]++;
    totals->cut_off += stats.is_isolated;
    totals->under_replicated += stats.is_under_replicated;
    totals->under_min_isr += stats.is_under_min_isr;
    if (stats.role == KL_ROLE_FOLLOWER) {
        KL_EMIT(totals->scrape, &lag, stats.lag_records, partition->topic);
    }
    if (stats.log) {
        KL_EMIT(totals->scrape, &log_size, kl_log_stats(stats.log).size_bytes, partition->topic);
    }
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_replica_manager *replicas = arg;
    struct totals totals = { .scrape = scrape };
    struct kl_replica_table *table = kl_rcu_acquire(replicas->tables);
    kl_table_visit(table, count_partition, &totals);
    kl_table_release(table);

    for (size_t role = 0; role < KL_COUNT_OF(role_names); role++) {
        KL_EMIT(scrape, &replica_count, totals.by_role[role], kl_str_from(role_names[role]));
    }
    kl_scrape_emit(scrape, &under_replicated, totals.under_replicated, NULL);
    kl_scrape_emit(scrape, &under_min_isr, totals.under_min_isr, NULL);
    kl_scrape_emit(scrape, &cut_off, totals.cut_off, NULL);

    const struct kl_session_counts counts = kl_session_cache_counts(replicas->sessions);
    kl_scrape_emit(scrape, &sessions, (int64_t)counts.sessions, NULL);
    kl_scrape_emit(scrape, &session_bytes, (int64_t)counts.bytes, NULL);
    kl_scrape_emit(scrape, &evictions, counts.evictions, NULL);
}

struct kl_collector *kl_replica_metrics_new(struct kl_replica_manager *replicas)
{
    return kl_collector_new(collect, replicas);
}
