/* Bumps a consumer group's epoch, and runs the assignor to compute its target assignment. */
#include "consumer/target_assignment.h"

#include "consumer/consumer_records.h"
#include "klamm/base/endian.h"
#include "klamm/base/logging.h"
#include "klamm/base/random.h"
#include "klamm/group/assignors.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(assignments, "klamm_group_consumer_assignments_total", KL_COUNTER,
          .help = "Target assignments computed for consumer groups.");

/* The metadata hash is stored, so it must be the same in every process. It differs from Kafka's
 * hash, so a group whose coordinator moves between Kafka and Klamm gets one extra epoch bump, which
 * gives the assignor no reason to move partitions. */
static uint64_t mix(uint64_t hash, int64_t value)
{
    struct kl_rng rng = { hash ^ (uint64_t)value };
    return kl_rng_next(&rng);
}

int64_t kl_target_hash_topics(const struct kl_coordinator_context *context,
                              const struct kl_consumer_group *consumer)
{
    uint64_t sum = 0;
    KL_MAP_EACH(struct kl_name_count, entry, &consumer->topics.entries) {
        const struct kl_topic_image *topic = kl_image_topic(context->image, entry->name);
        if (topic) {
            const uint64_t id =
                mix(mix(0, kl_load_i64(topic->id.bytes)), kl_load_i64(topic->id.bytes + 8));
            sum += mix(id, (int64_t)topic->partitions.count);
        }
    }
    return (int64_t)sum;
}

bool kl_target_have_topics_changed(const struct kl_coordinator_context *context,
                                   struct kl_group *group)
{
    struct kl_consumer_group *consumer = kl_consumer_of(group);
    if (consumer->hashed_offset != group->shard->topics_offset &&
        kl_target_hash_topics(context, consumer) != consumer->metadata_hash) {
        return true;
    }
    consumer->hashed_offset = group->shard->topics_offset;
    return false;
}

void kl_target_maybe_bump_epoch(struct kl_coordinator_context *context, struct kl_group *group,
                                bool has_changed)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    if (has_changed || consumer->epoch <= 0 || kl_target_have_topics_changed(context, group)) {
        const bool is_in_range = consumer->epoch > 0 && consumer->epoch < INT32_MAX;
        kl_consumer_write_epoch(context, group, is_in_range ? consumer->epoch + 1 : 1,
                                kl_target_hash_topics(context, consumer));
    }
}

/* The assignor's input for one group. The two maps and the subscriber lists are on the heap; the
 * rest is in context->scratch. */
struct assignor_input {
    struct kl_consumer_members members;
    struct kl_assignment_problem problem;
    /* The metadata of each topic in problem, at the same index. */
    const struct kl_topic_image **images;
    struct kl_map by_name;
    struct kl_map by_id;
};

static int compare_ids(const void *a, const void *b)
{
    const struct kl_topic_image *left = *(const struct kl_topic_image *const *)a;
    const struct kl_topic_image *right = *(const struct kl_topic_image *const *)b;
    return memcmp(left->id.bytes, right->id.bytes, sizeof(left->id.bytes));
}

/* Lists the subscribed topics in topic id order, so that the target assignments come out sorted. */
static void list_topics(struct kl_coordinator_context *context,
                        const struct kl_consumer_group *consumer, struct assignor_input *input)
{
    struct kl_arena *scratch = &context->scratch;
    size_t count = 0;
    input->images =
        KL_ARENA_ARRAY(scratch, const struct kl_topic_image *, consumer->topics.entries.count);
    KL_MAP_EACH(struct kl_name_count, entry, &consumer->topics.entries) {
        const struct kl_topic_image *topic = kl_image_topic(context->image, entry->name);
        if (topic) {
            input->images[count++] = topic;
        }
    }
    qsort(input->images, count, sizeof(*input->images), compare_ids);
    input->problem.items = KL_ARENA_ARRAY(scratch, struct kl_assigned_topic, count);
    input->problem.count = count;
    for (size_t i = 0; i < count; i++) {
        struct kl_assigned_topic *topic = &input->problem.items[i];
        topic->partition_count = input->images[i]->partitions.count;
        topic->owners = KL_ARENA_ARRAY(scratch, uint32_t, topic->partition_count);
        for (size_t partition = 0; partition < topic->partition_count; partition++) {
            topic->owners[partition] = KL_NO_OWNER;
        }
        kl_map_put(&input->by_name, kl_str_bytes(input->images[i]->name), topic);
        kl_map_put(&input->by_id, KL_BYTES_OF(input->images[i]->id), topic);
    }
}

static void subscribe(const struct assignor_input *input, uint32_t number,
                      struct kl_str_array names)
{
    KL_EACH(name, names) {
        struct kl_assigned_topic *topic = kl_map_get(&input->by_name, kl_str_bytes(*name));
        if (topic && (topic->subscribers.count == 0 ||
                      topic->subscribers.items[topic->subscribers.count - 1] != number)) {
            KL_VEC_PUSH(&topic->subscribers, number);
        }
    }
}

static void list_members(struct assignor_input *input)
{
    input->problem.member_count = input->members.count;
    for (uint32_t number = 0; number < input->members.count; number++) {
        const struct kl_consumer_member *member = input->members.items[number];
        subscribe(input, number, member->metadata.topics);
        subscribe(input, number, kl_consumer_matched_topics(member));
        KL_EACH(entry, member->target) {
            const struct kl_assigned_topic *topic =
                kl_map_get(&input->by_id, KL_BYTES_OF(entry->topic_id));
            if (topic && entry->partition >= 0 &&
                (size_t)entry->partition < topic->partition_count) {
                topic->owners[entry->partition] = number;
            }
        }
    }
}

/* Removes the topics that have no subscriber. The log can hold the matches of a regular expression
 * that no member subscribes to any more. */
static void drop_unwanted_topics(struct assignor_input *input)
{
    size_t kept = 0;
    for (size_t i = 0; i < input->problem.count; i++) {
        if (input->problem.items[i].subscribers.count > 0) {
            input->images[kept] = input->images[i];
            input->problem.items[kept++] = input->problem.items[i];
        }
    }
    input->problem.count = kept;
}

static bool write_targets(struct kl_coordinator_context *context,
                          const struct assignor_input *input)
{
    struct kl_assignment_set *targets =
        KL_ARENA_ARRAY(&context->scratch, struct kl_assignment_set, input->members.count);
    for (size_t i = 0; i < input->problem.count; i++) {
        const struct kl_assigned_topic *topic = &input->problem.items[i];
        for (size_t partition = 0; partition < topic->partition_count; partition++) {
            kl_assignment_set_add(
                &context->scratch, &targets[topic->owners[partition]],
                (struct kl_assigned_partition){ input->images[i]->id, (int32_t)partition, 0 });
        }
    }
    for (size_t i = 0; i < input->members.count; i++) {
        const struct kl_consumer_member *member = input->members.items[i];
        if (!kl_assignment_set_equal(member->target, targets[i]) &&
            !kl_consumer_write_target(context, member, targets[i])) {
            return false;
        }
    }
    return true;
}

/* Checks the memory limit for the new assignment. A small request can subscribe to any number of
 * partitions, so checking the request's size is not enough. */
static bool has_memory(const struct kl_coordinator_context *context,
                       const struct assignor_input *input)
{
    int64_t added = 0;
    KL_EACH(topic, input->problem) {
        added += (int64_t)topic->partition_count;
    }
    KL_EACH(member, input->members) {
        added -= (int64_t)(*member)->target.count;
    }
    return added <= 0 || kl_group_may_grow(context, KL_ALLOCATION_GROWTH,
                                           (size_t)added * (sizeof(struct kl_assigned_partition) +
                                                            KL_OWNED_PARTITION_BYTES));
}

static bool assign(struct kl_coordinator_context *context, const struct kl_consumer_group *consumer)
{
    struct assignor_input input = { .members =
                                        kl_consumer_sorted_members(consumer, &context->scratch) };
    list_topics(context, consumer, &input);
    list_members(&input);
    kl_map_fini(&input.by_name);
    kl_map_fini(&input.by_id);
    drop_unwanted_topics(&input);
    if (kl_str_is_nocase(kl_consumer_select_assignor(consumer, context->config), "range")) {
        kl_assign_range(&input.problem);
    } else {
        kl_assign_uniform(&input.problem);
    }
    const bool is_written = has_memory(context, &input) && write_targets(context, &input);
    KL_EACH(topic, input.problem) {
        KL_VEC_FINI(&topic->subscribers);
    }
    return is_written;
}

bool kl_target_update(struct kl_coordinator_context *context, struct kl_group *group,
                      int64_t interval_ms)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    const bool is_too_soon = consumer->assignment_epoch > 0 && consumer->members.count > 1 &&
                             consumer->assigned_wall_ms <= context->wall_ms &&
                             consumer->assigned_wall_ms > context->wall_ms - interval_ms;
    if (consumer->assignment_epoch == consumer->epoch || is_too_soon) {
        return true;
    }
    if (!assign(context, consumer)) {
        return false;
    }
    kl_metric_add(&assignments, 1);
    KL_LOG_LIMITED(GROUP, INFO, "group %.*s has a target assignment for epoch %d, with %zu members",
                   KL_STR_ARG(group->id), consumer->epoch, consumer->members.count);
    return kl_consumer_write_assignment_epoch(context, group, consumer->epoch, context->wall_ms);
}
