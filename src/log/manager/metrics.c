/* Collects the log metrics that are cheaper to compute at each scrape than to keep up to date. */
#include "klamm/metrics/metrics.h"
#include "manager/internal.h"

#define MAX_TOPIC_SERIES 10000

KL_METRIC(topic_bytes, "klamm_log_size_bytes", KL_GAUGE, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .is_collected = true,
          .help = "The size of a topic's segments on this broker.");
KL_METRIC(segments, "klamm_log_segments", KL_GAUGE, .is_collected = true,
          .help = "Segments in all partitions.");
KL_METRIC(unloaded, "klamm_log_partitions_to_load", KL_GAUGE, .is_collected = true,
          .help = "Partitions that start-up has yet to load or recover.");
KL_METRIC(uncleanable, "klamm_log_uncleanable_partitions", KL_GAUGE, .is_collected = true,
          .help = "Partitions whose compaction was given up because of damage.");
KL_METRIC(dir_online, "klamm_log_dir_online", KL_GAUGE, .labels = { "dir" }, .is_collected = true,
          .help = "1 unless the log directory has failed.");
KL_METRIC(dir_full, "klamm_log_dir_full", KL_GAUGE, .labels = { "dir" }, .is_collected = true,
          .help = "1 while the log directory refuses writes for lack of space.");
KL_METRIC(dir_stalled, "klamm_log_dir_stalled", KL_GAUGE, .labels = { "dir" }, .is_collected = true,
          .help = "1 while the log directory's disk does not respond.");
KL_METRIC(dir_usable, "klamm_log_dir_usable_bytes", KL_GAUGE, .labels = { "dir" },
          .is_collected = true, .help = "Free space on the log directory's disk.");

static void collect_logs(struct kl_log_manager *manager, struct kl_scrape *scrape)
{
    struct kl_log_list logs = kl_log_manager_list(manager);
    int64_t segment_count = 0;
    int64_t uncleanable_count = 0;
    KL_EACH(item, logs) {
        struct kl_log *log = *item;
        const struct kl_log_stats stats = kl_log_stats(log);
        segment_count += (int64_t)stats.segment_count;
        uncleanable_count += stats.is_uncleanable;
        KL_EMIT(scrape, &topic_bytes, stats.size_bytes, kl_log_identity(log)->topic);
    }
    kl_log_list_fini(&logs);
    kl_scrape_emit(scrape, &segments, segment_count, NULL);
    kl_scrape_emit(scrape, &uncleanable, uncleanable_count, NULL);
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_log_manager *manager = arg;
    collect_logs(manager, scrape);
    size_t loaded;
    size_t total;
    kl_log_manager_load_progress(manager, &loaded, &total);
    kl_scrape_emit(scrape, &unloaded, (int64_t)(total - loaded), NULL);
    for (size_t i = 0; i < manager->dir_count; i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(manager, i);
        KL_EMIT(scrape, &dir_online, dir.is_online, kl_str_from(dir.path));
        KL_EMIT(scrape, &dir_full, dir.is_full, kl_str_from(dir.path));
        KL_EMIT(scrape, &dir_stalled, dir.is_stalled, kl_str_from(dir.path));
        KL_EMIT(scrape, &dir_usable, dir.usable_bytes, kl_str_from(dir.path));
    }
}

struct kl_collector *kl_log_manager_collector_new(struct kl_log_manager *manager)
{
    return kl_collector_new(collect, manager);
}
