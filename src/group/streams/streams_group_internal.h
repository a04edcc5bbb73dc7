/* Defines the state of a Streams group (KIP-1071): what it adds to a modern group
 * (modern/modern_group.h). Its members do not subscribe to topics. They share a topology
 * (topology.h), and are assigned its tasks (tasks.h). Only replay (streams_records.h) changes the
 * stored fields. The others are lost when the coordinator moves. */
#pragma once

#include "klamm/base/list.h"
#include "modern/modern_group.h"
#include "streams/tasks.h"
#include "streams/topology.h"

typedef struct kl_streams_group_member_metadata_value_pair kl_client_tag;
typedef struct kl_streams_group_member_metadata_value_pair_array kl_client_tags;

/* The fields that only a Streams member's metadata has. */
struct kl_streams_fields {
    int32_t topology_epoch;
    struct kl_str process_id;
    /* Where the member's process serves interactive queries; host is null if it does not. */
    struct kl_streams_group_member_metadata_value_endpoint endpoint;
    kl_client_tags tags;
};

struct kl_streams_metadata {
    struct kl_modern_metadata modern;
    struct kl_streams_fields own;
};

/* The sum of a task's changelog offsets, as a member reported it. */
struct kl_task_offset {
    struct kl_assigned_partition task; /* In the active role. */
    int64_t offset;
};

struct kl_task_offsets {
    struct kl_task_offset *items;
    size_t count;
    size_t charged_bytes;
};

/* The members with one process id. They are the threads of one instance of the application, and
 * share its state directory, so no two of them may hold the same task. */
struct kl_streams_process {
    struct kl_str id;
    struct kl_list members;
};

struct kl_streams_member {
    struct kl_modern_member modern;
    struct kl_streams_fields own;
    struct kl_streams_process *process; /* NULL until its metadata record has been replayed. */
    struct kl_list process_link;
    /* How much state the process has for each task, and how much there is. Not stored. */
    struct kl_task_offsets offsets;
    struct kl_task_offsets end_offsets;
};

/* The group configs that the assignor uses. */
struct kl_assignment_configs {
    int32_t standby_count;
    struct kl_str rack_aware_tags; /* Separated by commas. */
};

struct kl_streams_group {
    struct kl_modern_group modern; /* Its topics are those of the topology. */
    struct kl_topology *topology;  /* NULL until its record has been replayed. */
    /* These two are as of the latest epoch bump. The first is the topology's epoch if all of its
     * topics were then in order, and otherwise -1. */
    int32_t validated_topology_epoch;
    struct kl_assignment_configs configs;
    /* Kafka's topology description plug-in (KIP-1331) uses these. They are only kept for it. */
    int32_t stored_description_epoch;
    int32_t failed_description_epoch;

    /* The remaining fields are not stored. */
    struct kl_subtopology_ids subtopology_ids;
    struct kl_map processes;   /* By process id. */
    int64_t configured_offset; /* The shard's topics_offset when the topology was configured. */
    int64_t assign_after_ms;   /* The end of the initial rebalance delay. */
    struct kl_str shutdown_requester; /* The member that asked all others to stop, or null. */
    int32_t endpoint_epoch;           /* See endpoints.h; -1 if it must be computed again. */
    size_t charged_bytes;
};

/* The state of a Streams group; NULL if group is NULL or has another type. */
static inline struct kl_streams_group *kl_streams_of(const struct kl_group *group)
{
    return group && group->type == KL_GROUP_TYPE_STREAMS ? group->type_state : NULL;
}

static inline const struct kl_streams_member *
kl_streams_member(const struct kl_modern_member *member)
{
    return (const struct kl_streams_member *)member;
}

/* Returns the topology, configured for the current topics, or NULL if the group has none. */
const struct kl_topology *kl_streams_topology(const struct kl_coordinator_context *context,
                                              const struct kl_group *group);

/* These two return the values that an epoch bump would store now. */
int32_t kl_streams_validate_topology(const struct kl_coordinator_context *context,
                                     const struct kl_group *group);
struct kl_assignment_configs
kl_streams_current_configs(const struct kl_coordinator_context *context,
                           const struct kl_group *group);

/* Returns the value of a member's client tag, or null. */
struct kl_str kl_streams_find_tag(kl_client_tags tags, struct kl_str key);

/* Splits rack_aware_tags into the tags' keys. */
struct kl_str_array kl_streams_tag_keys(struct kl_assignment_configs configs,
                                        struct kl_arena *arena);

bool kl_streams_tags_equal(kl_client_tags a, kl_client_tags b);
bool kl_streams_fields_equal(const struct kl_streams_fields *a, const struct kl_streams_fields *b);
size_t kl_streams_metadata_size(const struct kl_streams_metadata *metadata);

void kl_streams_set_metadata(struct kl_modern_member *member,
                             const struct kl_streams_metadata *metadata);

/* Consumes topology, which is NULL to remove the group's. */
void kl_streams_set_topology(struct kl_group *group, struct kl_topology *topology);

/* Replaces *field with a heap copy of count offsets. */
void kl_streams_set_offsets(struct kl_group *group, struct kl_task_offsets *field,
                            const struct kl_task_offset *offsets, size_t count);

/* Call when a member's process has ended. Drops the task offsets that it reported and, if it is the
 * only member, the request to shut the application down. */
void kl_streams_forget_reports(struct kl_modern_member *member);

/* Updates the group's memory charge after a change to its own fields. */
void kl_streams_charge(struct kl_group *group);

/* These implement the fields of kl_group_ops and kl_modern_ops with the same names. */
void kl_streams_init(struct kl_group *group);
void kl_streams_fini(struct kl_group *group);
void kl_streams_fini_member(struct kl_modern_member *member);
