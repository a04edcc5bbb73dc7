/* Exposes a lag measurement as metrics. Where there are more series than a metric may have, those
 * with the most lag are emitted first, and so keep their own labels. */
#include "lag/metrics.h"

#include <stdio.h>

#define MAX_SERIES 10000

#define BY_GROUP .labels = { "group" }, .max_series = MAX_SERIES, .is_collected = true
#define BY_PARTITION \
    .labels = { "group", "topic", "partition" }, .max_series = MAX_SERIES, .is_collected = true

KL_METRIC(group_count, "klamm_groups", KL_GAUGE, .labels = { "type", "state" },
          .is_collected = true, .help = "Groups that this broker coordinates.");
KL_METRIC(member_count, "klamm_group_members", KL_GAUGE, BY_GROUP,
          .help = "Members of each group that this broker coordinates.");
KL_METRIC(total_lag, "klamm_group_total_lag", KL_GAUGE, BY_GROUP,
          .help = "A group's lag in records, over all its partitions. For a share group, add up "
                  "the brokers.");
KL_METRIC(lag_seconds, "klamm_group_lag_seconds", KL_GAUGE, BY_GROUP, .per_unit = KL_FROM_MS,
          .help = "The estimated age of the oldest record that a group has yet to read.");
KL_METRIC(unknown, "klamm_group_lag_unknown_partitions", KL_GAUGE, BY_GROUP,
          .help = "A group's partitions whose leader did not answer, so that the lag may be "
                  "greater than reported.");
KL_METRIC(undated, "klamm_group_lag_undated_partitions", KL_GAUGE, BY_GROUP,
          .help = "A group's partitions that klamm_group_lag_seconds leaves out, because the age "
                  "of their records is not known.");
KL_METRIC(committed_offset, "klamm_group_committed_offset", KL_GAUGE, BY_PARTITION,
          .help = "The offset that a group has committed.");
KL_METRIC(lag, "klamm_group_lag", KL_GAUGE, BY_PARTITION,
          .help = "How far a committed offset is behind the high watermark.");
KL_METRIC(start_offset, "klamm_share_group_start_offset", KL_GAUGE, BY_PARTITION,
          .help = "The offset below which a share group has finished every record, for the "
                  "share-partitions whose state this broker coordinates.");
KL_METRIC(share_lag, "klamm_share_group_lag", KL_GAUGE, BY_PARTITION,
          .help = "The records of those share-partitions that are not finished.");

static void emit_offset(struct kl_scrape *scrape, const struct kl_lag_group *group,
                        const struct kl_lag_offset *offset)
{
    const struct kl_lag_partition *partition = offset->partition;
    char text[16];
    const struct kl_str index = { text, (size_t)snprintf(text, sizeof(text), "%d",
                                                         partition->key.index) };
    KL_EMIT(scrape, group->has_share_state ? &start_offset : &committed_offset, offset->offset,
            group->id, partition->topic, index);
    if (offset->lag >= 0) {
        KL_EMIT(scrape, group->has_share_state ? &share_lag : &lag, offset->lag, group->id,
                partition->topic, index);
    }
}

static void emit_offsets(struct kl_scrape *scrape, const struct kl_lag_snapshot *snapshot,
                         bool are_behind)
{
    KL_EACH(group, snapshot->groups) {
        KL_EACH(offset, (*group)->offsets) {
            if ((offset->lag > 0) == are_behind) {
                emit_offset(scrape, *group, offset);
            }
        }
    }
}

static void emit_groups(struct kl_scrape *scrape, const struct kl_lag_snapshot *snapshot)
{
    size_t dated_count = 0;
    for (size_t i = 0; i < snapshot->groups.count; i++) {
        const struct kl_lag_group *group = snapshot->groups.items[i];
        if (group->type) {
            KL_EMIT(scrape, &group_count, 1, kl_str_from(group->type), kl_str_from(group->state));
            KL_EMIT(scrape, &member_count, (int64_t)group->member_count, group->id);
        }
        if (group->offsets.count == 0) {
            continue;
        }
        KL_EMIT(scrape, &total_lag, group->lag, group->id);
        KL_EMIT(scrape, &unknown, (int64_t)group->unknown_count, group->id);
        KL_EMIT(scrape, &undated, (int64_t)group->undated_count, group->id);
        /* An age of 0 says that nothing is unread, which only a complete estimate can show. Ages
         * are not left to overflow into "(other)", where they would be added up. */
        if ((group->lag_ms > 0 || group->undated_count == 0) && dated_count++ < MAX_SERIES) {
            KL_EMIT(scrape, &lag_seconds, group->lag_ms, group->id);
        }
    }
}

static void collect(void *monitor, struct kl_scrape *scrape)
{
    const struct kl_lag_snapshot *snapshot = kl_lag_measure(monitor);
    emit_groups(scrape, snapshot);
    emit_offsets(scrape, snapshot, true);
    emit_offsets(scrape, snapshot, false);
    kl_lag_snapshot_release(snapshot);
}

struct kl_collector *kl_lag_collector_new(struct kl_lag_monitor *monitor)
{
    return kl_collector_new(collect, monitor);
}
