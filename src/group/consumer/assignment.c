/* Runs the uniform or range assignor on a consumer group's subscriptions. */
#include "consumer/assignment.h"

#include "consumer/matches.h"
#include "klamm/group/assignors.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(assignments, "klamm_group_consumer_assignments_total", KL_COUNTER,
          .help = "Target assignments computed for consumer groups.");

/* The assignor's input for one group. The two maps and the subscriber lists are on the heap; the
 * rest is in context->scratch. */
struct assignor_input {
    struct kl_modern_members members;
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
    input->images = KL_ARENA_ARRAY(scratch, const struct kl_topic_image *,
                                   consumer->modern.topics.entries.count);
    KL_MAP_EACH(struct kl_name_count, entry, &consumer->modern.topics.entries) {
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

static void list_members(struct kl_coordinator_context *context, struct assignor_input *input)
{
    input->problem.member_count = input->members.count;
    for (uint32_t number = 0; number < input->members.count; number++) {
        struct kl_modern_member *member = input->members.items[number];
        subscribe(input, number, member->metadata.topics);
        subscribe(input, number, kl_matches_for_assignor(context, member));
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

/* Removes the topics that have no subscriber. The stored matches of a regular expression can
 * outlast the members that subscribed to them. */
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

static void list_targets(struct kl_coordinator_context *context, const struct assignor_input *input,
                         struct kl_assignment_set *targets)
{
    for (size_t i = 0; i < input->problem.count; i++) {
        const struct kl_assigned_topic *topic = &input->problem.items[i];
        for (size_t partition = 0; partition < topic->partition_count; partition++) {
            kl_assignment_set_add(
                &context->scratch, &targets[topic->owners[partition]],
                (struct kl_assigned_partition){ input->images[i]->id, (int32_t)partition, 0 });
        }
    }
}

void kl_consumer_assign(struct kl_coordinator_context *context, struct kl_group *group,
                        struct kl_modern_members members, struct kl_assignment_set *targets)
{
    const struct kl_consumer_group *consumer = kl_consumer_of(group);
    struct assignor_input input = { .members = members };
    list_topics(context, consumer, &input);
    list_members(context, &input);
    kl_map_fini(&input.by_name);
    kl_map_fini(&input.by_id);
    drop_unwanted_topics(&input);
    if (kl_str_is_nocase(kl_consumer_select_assignor(consumer, context->config), "range")) {
        kl_assign_range(&input.problem);
    } else {
        kl_assign_uniform(&input.problem);
    }
    list_targets(context, &input, targets);
    KL_EACH(topic, input.problem) {
        KL_VEC_FINI(&topic->subscribers);
    }
    kl_metric_add(&assignments, 1);
}

bool kl_consumer_is_subscribed(const struct kl_coordinator_context *context,
                               const struct kl_modern_member *member, struct kl_uuid topic_id)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, topic_id);
    return topic && (kl_names_have(member->metadata.topics, topic->name) ||
                     kl_matches_have(member, topic->name));
}
