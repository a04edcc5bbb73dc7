/* Defines a Streams application's topology as the coordinator knows it: the subtopologies, and the
 * topics that connect them. A subtopology has one task for each partition of its largest source
 * topic. internal_topics.h works out the partition counts. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/base/status.h"
#include "klamm/group/streams_calls.h"
#include "klamm/protocol/messages/streams_group_records.h"

typedef struct kl_streams_group_topology_value_subtopology kl_stored_subtopology;
typedef struct kl_streams_group_topology_value_topic kl_stored_internal_topic;

struct kl_topology_topic {
    struct kl_str name;
    /* The subtopology that has it as a source or repartition source, or NULL. */
    const struct kl_subtopology *reader;
    bool is_read_twice;  /* By one subtopology or by two, which makes the topology invalid. */
    bool is_source;      /* The user must create it. */
    bool is_repartition; /* A subtopology has it as a repartition source. */
    /* How to create it, if it is a repartition source or a changelog; otherwise NULL. */
    const kl_stored_internal_topic *internal;

    /* These two are set by kl_topology_configure, and are 0 if unknown. */
    int32_t actual_partitions; /* In the metadata image. */
    int32_t wanted_partitions; /* For an internal topic. */
};

struct kl_topology_topics {
    struct kl_topology_topic **items;
    size_t count;
};

struct kl_subtopology {
    const kl_stored_subtopology *stored;
    struct kl_topology_topics inputs; /* The sources, followed by the repartition sources. */
    struct kl_topology_topics sinks;  /* The repartition sinks. */
    struct kl_topology_topics changelogs;
    int32_t task_count; /* Set by kl_topology_configure; 0 if unknown. */
};

struct kl_topology {
    struct kl_arena arena;
    /* The record's value, with the subtopologies in the order of items. */
    struct kl_streams_group_topology_value *stored;
    struct kl_bytes encoded;      /* The encoding of stored, which is equal for equal topologies. */
    struct kl_subtopology *items; /* By id, with shorter ids first so that numbers are in order. */
    size_t count;
    struct kl_topology_topics topics;
    struct kl_map topics_by_name;

    /* Set by kl_topology_configure: why tasks cannot be assigned yet, if so. */
    enum kl_streams_status status;
    char status_detail[1024];
};

/* Copies a record's value, which need not be valid. */
struct kl_topology *kl_topology_new(const struct kl_streams_group_topology_value *value);
void kl_topology_free(struct kl_topology *topology);

/* Converts a request's topology to a record's value. The value borrows from sent. */
struct kl_streams_group_topology_value
kl_topology_value_of(const struct kl_streams_group_heartbeat_request_topology *sent,
                     struct kl_arena *arena);

/* Checks the limits on subtopologies and topics, which bound the work of the other functions. */
KL_MUST_USE enum kl_status
kl_topology_check_size(const struct kl_streams_group_topology_value *value, struct kl_error *error);

/* Checks that the topology can be run, whatever topics exist. */
KL_MUST_USE enum kl_status kl_topology_validate(struct kl_topology *topology,
                                                struct kl_error *error);

/* These two return NULL if the topology has no such thing. */
const struct kl_subtopology *kl_topology_find(const struct kl_topology *topology,
                                              struct kl_str subtopology_id);
const struct kl_topology_topic *kl_topology_find_topic(const struct kl_topology *topology,
                                                       struct kl_str name);

/* Estimates the topology's size in memory. */
size_t kl_topology_size(const struct kl_topology *topology);
