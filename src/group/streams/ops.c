/* Defines the table of operations for Streams groups (KIP-1071). */
#include "modern/ops.h"
#include "classic/requests.h"
#include "streams/assignment.h"
#include "streams/roles.h"
#include "streams/streams_records.h"
#include "subscriptions.h"

static const struct kl_group_record_type record_types[] = {
    [KL_STREAMS_GROUP_METADATA_KEY] = { KL_MODERN_GROUP_KEY,
                                        .value = &kl_streams_group_metadata_value_schema,
                                        .replay = kl_streams_replay_epoch },
    [KL_STREAMS_GROUP_MEMBER_METADATA_KEY] = { KL_MODERN_MEMBER_KEY,
                                               .value =
                                                   &kl_streams_group_member_metadata_value_schema,
                                               .replay = kl_streams_replay_member },
    [KL_STREAMS_GROUP_TARGET_ASSIGNMENT_METADATA_KEY] = KL_MODERN_ASSIGNMENT_EPOCH_RECORD,
    [KL_STREAMS_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY] = { KL_MODERN_MEMBER_KEY,
                                                        .value =
                                                            &kl_streams_group_target_assignment_member_value_schema,
                                                        .replay = kl_streams_replay_target },
    [KL_STREAMS_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY] = { KL_MODERN_MEMBER_KEY,
                                                         .value =
                                                             &kl_streams_group_current_member_assignment_value_schema,
                                                         .replay = kl_streams_replay_current },
    [KL_STREAMS_GROUP_TOPOLOGY_KEY] = { KL_MODERN_GROUP_KEY,
                                        .value = &kl_streams_group_topology_value_schema,
                                        .replay = kl_streams_replay_topology },
};

static void write_tombstones(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_modern_write_tombstones(context, group, KL_STREAMS_GROUP_TOPOLOGY_KEY);
}

static enum kl_group_state state(const struct kl_group *group)
{
    const struct kl_streams_group *streams = kl_streams_of(group);
    const bool is_ready =
        streams->topology && streams->topology->stored->epoch == streams->validated_topology_epoch;
    return is_ready || kl_group_is_empty(group) ? kl_modern_state(group) : KL_GROUP_NOT_READY;
}

static struct kl_str protocol_type(const struct kl_group *group)
{
    (void)group;
    return KL_STR("streams");
}

/* While the application runs, it subscribes to its source and repartition topics. */
static void list_subscriptions(const struct kl_group *group, struct kl_subscriptions *subscriptions)
{
    const struct kl_topology *topology = kl_streams_of(group)->topology;
    if (!topology || kl_group_is_empty(group)) {
        return;
    }
    KL_EACH(topic, topology->topics) {
        if ((*topic)->reader) {
            kl_map_put(&subscriptions->topics, kl_str_bytes((*topic)->name), *topic);
        }
    }
}

/* A partition belongs to the active task that reads it. */
static const struct kl_assigned_partition *find_owned(const struct kl_modern_member *member,
                                                      const struct kl_offset_change *change)
{
    const struct kl_streams_group *streams = kl_streams_of(member->group);
    const struct kl_topology_topic *topic =
        streams->topology ? kl_topology_find_topic(streams->topology, change->topic) : NULL;
    if (!topic || !topic->reader) {
        return NULL;
    }
    const uint32_t number =
        kl_subtopology_ids_find(&streams->subtopology_ids, topic->reader->stored->subtopology_id);
    const struct kl_assigned_partition probe =
        kl_task_entry(KL_TASK_ACTIVE, number, change->partition);
    return kl_modern_find_owned(member, &probe);
}

static enum kl_wire_error validate_offset_commit(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_commit_call *call)
{
    (void)context;
    return kl_modern_validate_offset_commit(group, call, find_owned);
}

/* An application can go back to the classic protocol once all of its members have stopped. It keeps
 * its offsets. */
static void join(struct kl_coordinator_context *context, struct kl_group *group,
                 struct kl_join_call *call)
{
    if (kl_group_is_empty(group) && call->request->member_id.size > 0) {
        kl_join_reject(context, call, KL_WIRE_UNKNOWN_MEMBER_ID);
        return;
    }
    if (kl_group_is_empty(group)) {
        kl_group_write_conversion(context, group);
    }
    (group->type == KL_GROUP_TYPE_CLASSIC ? kl_classic_join : kl_modern_reject_join)(context, group,
                                                                                     call);
}

static const struct kl_modern_ops modern_ops = {
    .member_size = sizeof(struct kl_streams_member),
    .session_timeout = KL_GROUP_STREAMS_SESSION_TIMEOUT_MS,
    .heartbeat_interval = KL_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS,
    .assignment_interval = KL_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
    .max_size = KL_SET_GROUP_STREAMS_MAX_SIZE,
    .records = {
        .epoch = KL_STREAMS_GROUP_METADATA_KEY,
        .member = KL_STREAMS_GROUP_MEMBER_METADATA_KEY,
        .assignment_epoch = KL_STREAMS_GROUP_TARGET_ASSIGNMENT_METADATA_KEY,
        .target = KL_STREAMS_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY,
        .current = KL_STREAMS_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY,
    },
    .write_epoch = kl_streams_write_epoch,
    .write_member = kl_streams_write_member,
    .write_target = kl_streams_write_target,
    .write_current = kl_streams_write_current,
    .assign = kl_streams_assign,
    .is_unreleased = kl_streams_is_unreleased,
    .is_replaced_in_place = kl_streams_is_replaced_in_place,
    .amend_step = kl_streams_amend_step,
    .fini_member = kl_streams_fini_member,
};

const struct kl_group_ops kl_streams_group_ops = {
    KL_MODERN_GROUP_OPS,
    KL_MODERN_WITHOUT_CLASSIC_MEMBERS,
    .type = KL_GROUP_TYPE_STREAMS,
    .name = "streams",
    .modern = &modern_ops,
    .record_types = record_types,
    .record_type_count = KL_COUNT_OF(record_types),
    .init = kl_streams_init,
    .fini = kl_streams_fini,
    .activate = kl_modern_activate,
    .write_tombstones = write_tombstones,
    .state = state,
    .protocol_type = protocol_type,
    .list_subscriptions = list_subscriptions,
    .validate_offset_commit = validate_offset_commit,
    .validate_offset_fetch = kl_modern_validate_offset_fetch,
    .validate_offset_delete = kl_modern_validate_offset_delete,
    .join = join,
};
