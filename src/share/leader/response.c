/* Sorts a share fetch's results by partition, and merges those of the same partition. */
#include "leader/response.h"

struct kl_share_fetch_response_partition *kl_share_results_add(struct kl_share_results *results,
                                                               struct kl_arena *arena,
                                                               struct kl_share_partition_id id)
{
    struct kl_share_result *result = kl_arena_alloc(arena, sizeof(*result));
    *result = (struct kl_share_result){ results->first, id.topic_id,
                                        kl_share_fetch_response_partition_defaults };
    result->partition.partition_index = id.index;
    results->first = result;
    results->count++;
    return &result->partition;
}

static int compare_results(const void *left, const void *right)
{
    const struct kl_share_result *a = *(const struct kl_share_result *const *)left;
    const struct kl_share_result *b = *(const struct kl_share_result *const *)right;
    const int by_topic = memcmp(&a->topic_id, &b->topic_id, sizeof(a->topic_id));
    const int32_t a_index = a->partition.partition_index;
    const int32_t b_index = b->partition.partition_index;
    return by_topic != 0 ? by_topic : (a_index > b_index) - (a_index < b_index);
}

static void merge(struct kl_share_fetch_response_partition *into,
                  const struct kl_share_fetch_response_partition *from)
{
    if (from->acknowledge_error_code != KL_WIRE_NONE) {
        into->acknowledge_error_code = from->acknowledge_error_code;
        into->acknowledge_error_message = from->acknowledge_error_message;
    }
    if (from->error_code != KL_WIRE_NONE) {
        into->error_code = from->error_code;
        into->error_message = from->error_message;
    }
    if (from->acquired_records.count > 0) {
        into->records = from->records;
        into->acquired_records = from->acquired_records;
    }
}

struct kl_share_fetch_response_topic_array
kl_share_results_to_topics(const struct kl_share_results *results, struct kl_arena *arena)
{
    const struct kl_share_result **sorted =
        (const struct kl_share_result **)kl_arena_alloc(arena, results->count * sizeof(*sorted));
    size_t count = 0;
    for (const struct kl_share_result *result = results->first; result; result = result->next) {
        sorted[count++] = result;
    }
    if (count > 1) {
        qsort((void *)sorted, count, sizeof(*sorted), compare_results);
    }
    struct kl_share_fetch_response_topic_array topics = { 0 };
    struct kl_share_fetch_response_topic *topic = NULL;
    struct kl_share_fetch_response_partition *partition = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct kl_share_result *result = sorted[i];
        if (!topic || !kl_uuid_equal(topic->topic_id, result->topic_id)) {
            topic = kl_share_fetch_response_topic_push(arena, &topics);
            topic->topic_id = result->topic_id;
            partition = NULL;
        }
        if (partition && partition->partition_index == result->partition.partition_index) {
            merge(partition, &result->partition);
        } else {
            partition = kl_share_fetch_response_partition_push(arena, &topic->partitions);
            *partition = result->partition;
        }
    }
    return topics;
}
