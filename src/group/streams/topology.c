/* Builds and validates a Streams topology. */
#include "streams/topology.h"

#include "streams/internal_topics.h"

/* The approximate size of an entry in a hash map. */
#define MAP_ENTRY_BYTES 64

static struct kl_streams_group_topology_value_topic_array
convert_topics(struct kl_streams_group_heartbeat_request_topic_array sent, struct kl_arena *arena)
{
    struct kl_streams_group_topology_value_topic_array topics = { 0 };
    KL_EACH(topic, sent) {
        kl_stored_internal_topic *stored =
            kl_streams_group_topology_value_topic_push(arena, &topics);
        *stored =
            (kl_stored_internal_topic){ topic->name, topic->partitions, topic->replication_factor };
        KL_EACH(config, topic->topic_configs) {
            *kl_streams_group_topology_value_pair_push(arena, &stored->topic_configs) =
                (struct kl_streams_group_topology_value_pair){ config->key, config->value };
        }
    }
    return topics;
}

struct kl_streams_group_topology_value
kl_topology_value_of(const struct kl_streams_group_heartbeat_request_topology *sent,
                     struct kl_arena *arena)
{
    struct kl_streams_group_topology_value value = { .epoch = sent->epoch };
    KL_EACH(subtopology, sent->subtopologies) {
        kl_stored_subtopology *stored =
            kl_streams_group_topology_value_subtopology_push(arena, &value.subtopologies);
        *stored = (kl_stored_subtopology){
            .subtopology_id = subtopology->subtopology_id,
            .source_topics = subtopology->source_topics,
            .source_topic_regex = subtopology->source_topic_regex,
            .state_changelog_topics = convert_topics(subtopology->state_changelog_topics, arena),
            .repartition_sink_topics = subtopology->repartition_sink_topics,
            .repartition_source_topics =
                convert_topics(subtopology->repartition_source_topics, arena),
        };
        KL_EACH(group, subtopology->copartition_groups) {
            *kl_streams_group_topology_value_copartition_group_push(arena,
                                                                    &stored->copartition_groups) =
                (struct kl_streams_group_topology_value_copartition_group){
                    group->source_topics, group->source_topic_regex,
                    group->repartition_source_topics
                };
        }
    }
    return value;
}

static size_t count_topics(const struct kl_streams_group_topology_value *value)
{
    size_t count = 0;
    KL_EACH(stored, value->subtopologies) {
        count += stored->source_topics.count + stored->repartition_source_topics.count +
                 stored->repartition_sink_topics.count + stored->state_changelog_topics.count;
    }
    return count;
}

enum kl_status kl_topology_check_size(const struct kl_streams_group_topology_value *value,
                                      struct kl_error *error)
{
    if (value->subtopologies.count > KL_STREAMS_MAX_SUBTOPOLOGIES ||
        count_topics(value) > KL_STREAMS_MAX_TOPICS) {
        return kl_fail(error, KL_LIMIT,
                       "A topology may have at most %d subtopologies and %d topics.",
                       KL_STREAMS_MAX_SUBTOPOLOGIES, KL_STREAMS_MAX_TOPICS);
    }
    return KL_OK;
}

static int compare_ids(struct kl_str a, struct kl_str b)
{
    return a.size != b.size ? (a.size > b.size) - (a.size < b.size) : kl_str_compare(a, b);
}

static int compare_stored(const void *a, const void *b)
{
    return compare_ids(((const kl_stored_subtopology *)a)->subtopology_id,
                       ((const kl_stored_subtopology *)b)->subtopology_id);
}

/* Appends the named topic to list, creating it if the topology has not listed it before. */
static struct kl_topology_topic *add_topic(struct kl_topology *topology,
                                           struct kl_topology_topics *list, struct kl_str name)
{
    struct kl_topology_topic *topic = kl_map_get(&topology->topics_by_name, kl_str_bytes(name));
    if (!topic) {
        topic = KL_ARENA_NEW(&topology->arena, struct kl_topology_topic);
        topic->name = name;
        kl_map_put(&topology->topics_by_name, kl_str_bytes(name), topic);
        topology->topics.items[topology->topics.count++] = topic;
    }
    list->items[list->count++] = topic;
    return topic;
}

static struct kl_topology_topics reserve_topics(struct kl_topology *topology, size_t count)
{
    return (struct kl_topology_topics){
        KL_ARENA_ARRAY(&topology->arena, struct kl_topology_topic *, count), 0
    };
}

static void link_topics(struct kl_topology *topology, struct kl_subtopology *subtopology)
{
    const kl_stored_subtopology *stored = subtopology->stored;
    subtopology->inputs = reserve_topics(topology, stored->source_topics.count +
                                                       stored->repartition_source_topics.count);
    subtopology->sinks = reserve_topics(topology, stored->repartition_sink_topics.count);
    subtopology->changelogs = reserve_topics(topology, stored->state_changelog_topics.count);
    KL_EACH(name, stored->source_topics) {
        add_topic(topology, &subtopology->inputs, *name)->is_source = true;
    }
    KL_EACH(internal, stored->repartition_source_topics) {
        struct kl_topology_topic *topic = add_topic(topology, &subtopology->inputs, internal->name);
        topic->is_repartition = true;
        topic->internal = internal;
    }
    KL_EACH(topic, subtopology->inputs) {
        (*topic)->is_read_twice = (*topic)->reader != NULL;
        (*topic)->reader = subtopology;
    }
    KL_EACH(name, stored->repartition_sink_topics) {
        add_topic(topology, &subtopology->sinks, *name);
    }
    KL_EACH(internal, stored->state_changelog_topics) {
        struct kl_topology_topic *topic =
            add_topic(topology, &subtopology->changelogs, internal->name);
        topic->internal = topic->internal ? topic->internal : internal;
    }
}

struct kl_topology *kl_topology_new(const struct kl_streams_group_topology_value *value)
{
    const struct kl_schema *schema = &kl_streams_group_topology_value_schema;
    struct kl_topology *topology = KL_NEW(struct kl_topology);
    topology->stored = kl_message_copy(schema, value, &topology->arena);
    topology->count = value->subtopologies.count;
    kl_stored_subtopology *stored = topology->stored->subtopologies.items;
    if (topology->count > 1) {
        qsort(stored, topology->count, sizeof(*stored), compare_stored);
    }
    struct kl_buf buf = { 0 };
    kl_encode_buf(&buf, schema, 0, topology->stored);
    topology->encoded = kl_arena_bytes(&topology->arena, kl_buf_bytes(&buf));
    kl_buf_fini(&buf);

    topology->topics = reserve_topics(topology, count_topics(value));
    topology->items = KL_ARENA_ARRAY(&topology->arena, struct kl_subtopology, topology->count);
    for (size_t i = 0; i < topology->count; i++) {
        topology->items[i].stored = &stored[i];
        link_topics(topology, &topology->items[i]);
    }
    return topology;
}

void kl_topology_free(struct kl_topology *topology)
{
    if (topology) {
        kl_map_fini(&topology->topics_by_name);
        kl_arena_fini(&topology->arena);
        free(topology);
    }
}

static bool are_indexes_below(struct kl_i16_array indexes, size_t count)
{
    KL_EACH(index, indexes) {
        if (*index < 0 || (size_t)*index >= count) {
            return false;
        }
    }
    return true;
}

static enum kl_status validate_subtopology(const struct kl_subtopology *subtopology,
                                           struct kl_error *error)
{
    const kl_stored_subtopology *stored = subtopology->stored;
    if (subtopology->inputs.count == 0) {
        return kl_fail(error, KL_INVALID, "Subtopology %.*s has no source topic.",
                       KL_STR_ARG(stored->subtopology_id));
    }
    KL_EACH(topic, subtopology->inputs) {
        if ((*topic)->is_read_twice) {
            return kl_fail(error, KL_INVALID, "The topology reads the topic %.*s more than once.",
                           KL_STR_ARG((*topic)->name));
        }
    }
    KL_EACH(topic, stored->state_changelog_topics) {
        if (topic->partitions != 0) {
            return kl_fail(error, KL_INVALID,
                           "The changelog topic %.*s must leave its partition count to the broker.",
                           KL_STR_ARG(topic->name));
        }
    }
    KL_EACH(topic, stored->repartition_source_topics) {
        if (topic->partitions < 0) {
            return kl_fail(error, KL_INVALID,
                           "The repartition topic %.*s has a negative partition count.",
                           KL_STR_ARG(topic->name));
        }
    }
    KL_EACH(group, stored->copartition_groups) {
        if (!are_indexes_below(group->source_topics, stored->source_topics.count) ||
            !are_indexes_below(group->repartition_source_topics,
                               stored->repartition_source_topics.count)) {
            return kl_fail(
                error, KL_INVALID,
                "A copartition group of subtopology %.*s refers to a topic that it does not have.",
                KL_STR_ARG(stored->subtopology_id));
        }
    }
    return KL_OK;
}

enum kl_status kl_topology_validate(struct kl_topology *topology, struct kl_error *error)
{
    for (size_t i = 0; i < topology->count; i++) {
        const kl_stored_subtopology *stored = topology->items[i].stored;
        if (i > 0 && compare_stored(stored - 1, stored) == 0) {
            return kl_fail(error, KL_INVALID, "Two subtopologies have the id %.*s.",
                           KL_STR_ARG(stored->subtopology_id));
        }
        const enum kl_status status = validate_subtopology(&topology->items[i], error);
        if (status != KL_OK) {
            return status;
        }
    }
    const struct kl_topology_topic *unsized = kl_topology_find_unsized_topic(topology);
    if (unsized) {
        return kl_fail(
            error, KL_INVALID,
            "The repartition topic %.*s has no partition count, and no source topic leads to it.",
            KL_STR_ARG(unsized->name));
    }
    return KL_OK;
}

static int compare_id_with_subtopology(const void *id, const void *subtopology)
{
    return compare_ids(*(const struct kl_str *)id,
                       ((const struct kl_subtopology *)subtopology)->stored->subtopology_id);
}

const struct kl_subtopology *kl_topology_find(const struct kl_topology *topology,
                                              struct kl_str subtopology_id)
{
    return topology->count > 0 ? bsearch(&subtopology_id, topology->items, topology->count,
                                         sizeof(*topology->items), compare_id_with_subtopology)
                               : NULL;
}

const struct kl_topology_topic *kl_topology_find_topic(const struct kl_topology *topology,
                                                       struct kl_str name)
{
    return kl_map_get(&topology->topics_by_name, kl_str_bytes(name));
}

size_t kl_topology_size(const struct kl_topology *topology)
{
    return sizeof(*topology) + topology->arena.used_bytes +
           (topology->topics.count * MAP_ENTRY_BYTES);
}
