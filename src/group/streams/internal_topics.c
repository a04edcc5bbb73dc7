/* Derives the partition counts of a topology's internal topics. The rules are those of Kafka's
 * coordinator, because either may find topics that the other created. */
#include "streams/internal_topics.h"

#include <stdarg.h>
#include <stdio.h>

#include "klamm/metadata/image.h"

/* The most topics that a status names. */
#define MAX_NAMED_TOPICS 3

KL_PRINTF(3, 4)
static bool fail(struct kl_topology *topology, enum kl_streams_status status, const char *format,
                 ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(topology->status_detail, sizeof(topology->status_detail), format, arguments);
    va_end(arguments);
    topology->status = status;
    return false;
}

static int32_t partitions_of(const struct kl_topology_topic *topic)
{
    return topic->actual_partitions > 0 ? topic->actual_partitions : topic->wanted_partitions;
}

static bool is_fixed(const struct kl_topology_topic *topic)
{
    return topic->is_repartition && topic->internal->partitions > 0;
}

static bool is_missing_source(const struct kl_topology_topic *topic)
{
    return topic->is_source && topic->actual_partitions == 0;
}

static bool is_missing_internal(const struct kl_topology_topic *topic)
{
    return topic->internal && topic->actual_partitions == 0;
}

static bool check_none_missing(struct kl_topology *topology,
                               bool (*is_missing)(const struct kl_topology_topic *),
                               enum kl_streams_status status, const char *kind)
{
    struct kl_buf names = { 0 };
    size_t count = 0;
    KL_EACH(topic, topology->topics) {
        if (is_missing(*topic) && count++ < MAX_NAMED_TOPICS) {
            kl_buf_printf(&names, "%s%.*s", count > 1 ? ", " : "", KL_STR_ARG((*topic)->name));
        }
    }
    if (count > MAX_NAMED_TOPICS) {
        kl_buf_printf(&names, " and %zu more", count - MAX_NAMED_TOPICS);
    }
    if (count > 0) {
        fail(topology, status, "%s topics do not exist: %s.", kind, kl_buf_str(&names).data);
    }
    kl_buf_fini(&names);
    return count == 0;
}

/* Gives each unsized sink of the subtopology as many partitions as its largest input that has a
 * count so far. Returns whether it sized any. */
static bool size_sinks(const struct kl_subtopology *subtopology)
{
    int32_t largest = 0;
    KL_EACH(input, subtopology->inputs) {
        const struct kl_topology_topic *topic = *input;
        largest = KL_MAX(largest, topic->is_repartition ? topic->wanted_partitions
                                                        : topic->actual_partitions);
    }
    bool has_sized = false;
    KL_EACH(sink, subtopology->sinks) {
        if (largest > 0 && (*sink)->wanted_partitions == 0) {
            (*sink)->wanted_partitions = largest;
            has_sized = true;
        }
    }
    return has_sized;
}

/* Returns a repartition topic that is still unsized, or NULL. */
static const struct kl_topology_topic *size_repartition_topics(struct kl_topology *topology)
{
    KL_EACH(topic, topology->topics) {
        (*topic)->wanted_partitions = is_fixed(*topic) ? (*topic)->internal->partitions : 0;
    }
    for (bool has_sized = true; has_sized;) {
        has_sized = false;
        KL_EACH(subtopology, *topology) {
            has_sized = size_sinks(subtopology) || has_sized;
        }
    }
    KL_EACH(topic, topology->topics) {
        if ((*topic)->is_repartition && (*topic)->wanted_partitions == 0) {
            return *topic;
        }
    }
    return NULL;
}

const struct kl_topology_topic *kl_topology_find_unsized_topic(struct kl_topology *topology)
{
    KL_EACH(topic, topology->topics) {
        (*topic)->actual_partitions = (*topic)->is_source;
    }
    return size_repartition_topics(topology);
}

/* Returns the topic at a position in a copartition group, or NULL if a stored index is invalid. */
static struct kl_topology_topic *
copartitioned_topic(const struct kl_subtopology *subtopology,
                    const struct kl_streams_group_topology_value_copartition_group *group,
                    size_t position)
{
    const size_t index =
        position < group->source_topics.count
            ? (uint16_t)group->source_topics.items[position]
            : subtopology->stored->source_topics.count +
                  (uint16_t)
                      group->repartition_source_topics.items[position - group->source_topics.count];
    return index < subtopology->inputs.count ? subtopology->inputs.items[index] : NULL;
}

/* Gives the topics that a join reads the same partition count. The source topics and the fixed
 * repartition topics must agree on it. Without any of those, it is the largest count. */
static bool copartition(struct kl_topology *topology, const struct kl_subtopology *subtopology,
                        const struct kl_streams_group_topology_value_copartition_group *group)
{
    const size_t count = group->source_topics.count + group->repartition_source_topics.count;
    const struct kl_topology_topic *deciding = NULL;
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const struct kl_topology_topic *topic = copartitioned_topic(subtopology, group, i);
        largest = topic ? KL_MAX(largest, partitions_of(topic)) : largest;
        if (!topic || (topic->is_repartition && !is_fixed(topic))) {
            continue;
        }
        if (deciding && partitions_of(deciding) != partitions_of(topic)) {
            return fail(
                topology, KL_STREAMS_INCORRECTLY_PARTITIONED_TOPICS,
                "The topics %.*s and %.*s must be copartitioned, but have %d and %d partitions.",
                KL_STR_ARG(deciding->name), KL_STR_ARG(topic->name), partitions_of(deciding),
                partitions_of(topic));
        }
        deciding = topic;
    }
    for (size_t i = 0; i < count; i++) {
        struct kl_topology_topic *topic = copartitioned_topic(subtopology, group, i);
        if (topic && topic->is_repartition && !is_fixed(topic)) {
            topic->wanted_partitions = deciding ? partitions_of(deciding) : largest;
        }
    }
    return true;
}

static bool size_internal_topics(struct kl_topology *topology)
{
    const struct kl_topology_topic *unsized = size_repartition_topics(topology);
    if (unsized) {
        /* Validation refuses such a topology, but the log may hold one. */
        return fail(topology, KL_STREAMS_INCORRECTLY_PARTITIONED_TOPICS,
                    "The repartition topic %.*s has no partition count.",
                    KL_STR_ARG(unsized->name));
    }
    KL_EACH(subtopology, *topology) {
        KL_EACH(group, subtopology->stored->copartition_groups) {
            if (!copartition(topology, subtopology, group)) {
                return false;
            }
        }
    }
    KL_EACH(subtopology, *topology) {
        KL_EACH(input, subtopology->inputs) {
            subtopology->task_count = KL_MAX(subtopology->task_count, partitions_of(*input));
        }
        KL_EACH(changelog, subtopology->changelogs) {
            (*changelog)->wanted_partitions = subtopology->task_count;
        }
    }
    return true;
}

static bool check_existing_internal_topics(struct kl_topology *topology)
{
    KL_EACH(entry, topology->topics) {
        const struct kl_topology_topic *topic = *entry;
        if (topic->internal && partitions_of(topic) != topic->wanted_partitions) {
            return fail(topology, KL_STREAMS_INCORRECTLY_PARTITIONED_TOPICS,
                        "The internal topic %.*s has %d partitions, but the topology needs %d.",
                        KL_STR_ARG(topic->name), topic->actual_partitions,
                        topic->wanted_partitions);
        }
    }
    return true;
}

void kl_topology_configure(struct kl_topology *topology, const struct kl_image *image)
{
    KL_EACH(topic, topology->topics) {
        const struct kl_topic_image *found = kl_image_topic(image, (*topic)->name);
        (*topic)->actual_partitions = found ? (int32_t)found->partitions.count : 0;
    }
    KL_EACH(subtopology, *topology) {
        subtopology->task_count = 0;
    }
    if (check_none_missing(topology, is_missing_source, KL_STREAMS_MISSING_SOURCE_TOPICS,
                           "Source") &&
        size_internal_topics(topology) && check_existing_internal_topics(topology) &&
        check_none_missing(topology, is_missing_internal, KL_STREAMS_MISSING_INTERNAL_TOPICS,
                           "Internal")) {
        topology->status = KL_STREAMS_NO_STATUS;
    }
}

struct kl_create_topics_request_topic_array
kl_topology_missing_topics(const struct kl_topology *topology, struct kl_arena *arena)
{
    struct kl_create_topics_request_topic_array missing = { 0 };
    KL_EACH(entry, topology->topics) {
        if (!is_missing_internal(*entry)) {
            continue;
        }
        const kl_stored_internal_topic *internal = (*entry)->internal;
        struct kl_create_topics_request_topic *topic =
            kl_create_topics_request_topic_push(arena, &missing);
        topic->name = kl_arena_str(arena, internal->name);
        topic->num_partitions = (*entry)->wanted_partitions;
        /* The topology's 0 and CreateTopics' -1 both mean the cluster's default. */
        topic->replication_factor =
            (int16_t)(internal->replication_factor != 0 ? internal->replication_factor : -1);
        KL_EACH(config, internal->topic_configs) {
            *kl_create_topics_request_config_push(arena, &topic->configs) =
                (struct kl_create_topics_request_config){ kl_arena_str(arena, config->key),
                                                          kl_arena_str(arena, config->value) };
        }
    }
    return missing;
}
