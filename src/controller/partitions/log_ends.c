/* Stores the log ends that brokers report for unclean recovery, keyed by partition. */
#include "partitions/log_ends.h"

#include "klamm/base/alloc.h"
#include "klamm/base/vec.h"

#define PRUNE_INTERVAL_MS 10000

struct partition_key {
    struct kl_uuid topic_id;
    int32_t index;
};

struct partition_reports {
    struct partition_key key;
    KL_VEC(struct kl_log_end) ends; /* At most one for each broker. */
};

static void free_reports(struct partition_reports *reports)
{
    if (reports) {
        KL_VEC_FINI(&reports->ends);
        free(reports);
    }
}

void kl_log_ends_fini(struct kl_log_ends *ends)
{
    KL_MAP_EACH(struct partition_reports, reports, &ends->partitions) {
        free_reports(reports);
    }
    kl_map_fini(&ends->partitions);
}

static struct kl_log_end *report_of(const struct partition_reports *reports, int32_t broker_id)
{
    KL_EACH(end, reports->ends) {
        if (end->broker_id == broker_id) {
            return end;
        }
    }
    return NULL;
}

void kl_log_ends_put(struct kl_log_ends *ends, struct kl_uuid topic_id, int32_t index,
                     const struct kl_log_end *end)
{
    const struct partition_key key = { topic_id, index };
    struct partition_reports *reports = kl_map_get(&ends->partitions, KL_BYTES_OF(key));
    if (!reports) {
        reports = KL_NEW(struct partition_reports);
        reports->key = key;
        kl_map_put(&ends->partitions, KL_BYTES_OF(reports->key), reports);
    }
    struct kl_log_end *known = report_of(reports, end->broker_id);
    if (!known) {
        KL_VEC_PUSH(&reports->ends, *end);
        return;
    }
    const bool is_repeat =
        known->broker_epoch == end->broker_epoch && known->leader_epoch == end->leader_epoch;
    const int64_t first_reported_ms = is_repeat ? known->first_reported_ms : end->first_reported_ms;
    *known = *end;
    known->first_reported_ms = first_reported_ms;
}

const struct kl_log_end *kl_log_ends_find(const struct kl_log_ends *ends,
                                          const struct kl_image *image, struct kl_uuid topic_id,
                                          const struct kl_partition_image *partition,
                                          int32_t broker_id)
{
    const struct partition_key key = { topic_id, partition->index };
    const struct partition_reports *reports = kl_map_get(&ends->partitions, KL_BYTES_OF(key));
    const struct kl_log_end *end = reports ? report_of(reports, broker_id) : NULL;
    const struct kl_node_image *broker = kl_image_broker(image, broker_id);
    if (!end || !broker || end->broker_epoch != broker->epoch ||
        end->leader_epoch != partition->leader_epoch) {
        return NULL;
    }
    const struct kl_uuid assigned = kl_partition_image_directory(partition, broker_id);
    const bool is_in_place = kl_uuid_equal(assigned, end->directory) ||
                             kl_uuid_equal(assigned, KL_DIRECTORY_UNASSIGNED) ||
                             kl_uuid_equal(assigned, KL_DIRECTORY_MIGRATING);
    return is_in_place ? end : NULL;
}

void kl_log_ends_forget(struct kl_log_ends *ends, struct kl_uuid topic_id, int32_t index)
{
    const struct partition_key key = { topic_id, index };
    free_reports(kl_map_remove(&ends->partitions, KL_BYTES_OF(key)));
}

void kl_log_ends_prune(struct kl_log_ends *ends, const struct kl_image *image, int64_t now_ms)
{
    if (now_ms < ends->prune_at_ms) {
        return;
    }
    ends->prune_at_ms = now_ms + PRUNE_INTERVAL_MS;
    KL_MAP_EACH(struct partition_reports, reports, &ends->partitions) {
        if (!kl_image_topic_by_id(image, reports->key.topic_id)) {
            kl_log_ends_forget(ends, reports->key.topic_id, reports->key.index);
        }
    }
}
