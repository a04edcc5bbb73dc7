/* Sorts a Metadata response, and searches it. */
#include "client/metadata_search.h"

#include <stdlib.h>

#include "klamm/base/vec.h"

static int compare_topics(const void *left, const void *right)
{
    const struct kl_metadata_response_topic *a = left;
    const struct kl_metadata_response_topic *b = right;
    return kl_str_compare(a->name, b->name);
}

static int compare_partitions(const void *left, const void *right)
{
    const struct kl_metadata_response_partition *a = left;
    const struct kl_metadata_response_partition *b = right;
    return (a->partition_index > b->partition_index) - (a->partition_index < b->partition_index);
}

void kl_metadata_response_sort(struct kl_metadata_response *metadata)
{
    if (metadata->topics.count > 1) {
        qsort(metadata->topics.items, metadata->topics.count, sizeof(*metadata->topics.items),
              compare_topics);
    }
    KL_EACH(topic, metadata->topics) {
        if (topic->partitions.count > 1) {
            qsort(topic->partitions.items, topic->partitions.count,
                  sizeof(*topic->partitions.items), compare_partitions);
        }
    }
}

const struct kl_metadata_response_topic *
kl_metadata_response_find_topic(const struct kl_metadata_response *metadata, struct kl_str name)
{
    if (metadata->topics.count == 0) {
        return NULL;
    }
    const struct kl_metadata_response_topic key = { .name = name };
    return bsearch(&key, metadata->topics.items, metadata->topics.count, sizeof(key),
                   compare_topics);
}

const struct kl_metadata_response_partition *
kl_metadata_response_find_partition(const struct kl_metadata_response_topic *topic, int32_t index)
{
    if (!topic || topic->partitions.count == 0) {
        return NULL;
    }
    const struct kl_metadata_response_partition key = { .partition_index = index };
    return bsearch(&key, topic->partitions.items, topic->partitions.count, sizeof(key),
                   compare_partitions);
}
