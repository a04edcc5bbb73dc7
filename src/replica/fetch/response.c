/* Converts the results of a fetch into a full or incremental Fetch response. */
#include "fetch/response.h"

bool kl_fetch_result_needs_response(const struct kl_fetch_result *result)
{
    return result->error != KL_WIRE_NONE || result->preferred_replica != -1 ||
           result->diverging.epoch != -1;
}

int64_t kl_fetch_result_start_offset(const struct kl_fetch_result *result)
{
    const struct kl_log_offsets *offsets = &result->read.offsets;
    const bool is_for_follower = result->entry->topic->set->params.replica_id >= 0;
    return is_for_follower && result->error == KL_WIRE_NONE
               ? KL_MIN(offsets->kept_start, offsets->start)
               : offsets->start;
}

static bool has_changes(const struct kl_fetch_result *result)
{
    return !result->is_opening &&
           (kl_fetch_result_needs_response(result) || result->read.extent.size > 0 ||
            result->read.offsets.high_watermark != result->entry->seen_high_watermark ||
            kl_fetch_result_start_offset(result) != result->entry->seen_log_start_offset);
}

static void fill_partition(struct kl_fetch_response_partition *reply,
                           const struct kl_fetch_result *result, struct kl_arena *arena)
{
    struct kl_fetch_entry *entry = result->entry;
    const struct kl_read_result *read = &result->read;

    reply->partition_index = entry->index;
    reply->error_code = result->error;
    reply->high_watermark = entry->seen_high_watermark = read->offsets.high_watermark;
    reply->log_start_offset = entry->seen_log_start_offset = kl_fetch_result_start_offset(result);
    reply->last_stable_offset = read->offsets.last_stable;
    reply->diverging_epoch.epoch = result->diverging.epoch;
    reply->diverging_epoch.end_offset = result->diverging.offset;
    reply->preferred_read_replica = result->preferred_replica;
    reply->records.extent = read->extent;
    if (!read->extent.pin && read->extent.size > 0) {
        reply->records.bytes = kl_read_result_bytes(read);
    }

    reply->aborted_transactions.is_null =
        !entry->topic->set->params.is_read_committed && result->error == KL_WIRE_NONE;
    KL_EACH(txn, read->aborted) {
        *kl_fetch_response_aborted_transaction_push(arena, &reply->aborted_transactions) =
            (struct kl_fetch_response_aborted_transaction){ .producer_id = txn->producer_id,
                                                            .first_offset = txn->first_offset };
    }
}

void kl_fetch_response_fill(struct kl_fetch_response *response, struct kl_fetch_result *results,
                            bool is_incremental, struct kl_arena *arena)
{
    size_t count = 0;
    for (const struct kl_fetch_result *result = results; result; result = result->next) {
        count += !is_incremental || has_changes(result);
    }
    /* All topics share one array of partitions. As in Kafka, a topic may appear more than once. */
    struct kl_fetch_response_partition *next =
        kl_fetch_response_partition_array(arena, count).items;
    const struct kl_fetch_topic *last_topic = NULL;
    struct kl_fetch_response_topic *reply = NULL;

    for (const struct kl_fetch_result *result = results; result; result = result->next) {
        if (is_incremental && !has_changes(result)) {
            continue;
        }
        if (!reply || result->entry->topic != last_topic) {
            last_topic = result->entry->topic;
            reply = kl_fetch_response_topic_push(arena, &response->responses);
            /* Copy the name, because the session that owns it may be evicted before the response is
             * encoded. */
            reply->topic = kl_arena_str(arena, last_topic->name);
            reply->topic_id = last_topic->id;
            reply->partitions.items = next;
        }
        fill_partition(next++, result, arena);
        reply->partitions.count++;
    }
}
