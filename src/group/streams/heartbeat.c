/* Handles StreamsGroupHeartbeat (KIP-1071), with which a member joins, sends the topology, keeps
 * its session, receives tasks and leaves. */
#include "klamm/base/assert.h"
#include "modern/ops.h"
#include "modern/target_assignment.h"
#include "streams/heartbeat_response.h"
#include "streams/streams_records.h"

/* The size of a topology's record, excluding the group id and the encoded topology. */
#define TOPOLOGY_RECORD_BYTES 8

static enum kl_wire_error refuse(struct kl_heartbeat *heartbeat, enum kl_wire_error error,
                                 const struct kl_error *cause)
{
    return kl_heartbeat_refuse(
        heartbeat, error,
        kl_arena_str(&heartbeat->context->scratch, kl_str_from(cause->message)).data);
}

static void free_topology(void *topology)
{
    kl_topology_free(topology);
}

/* Builds and validates the topology that a joining member sent. It lives until the event ends. */
static enum kl_wire_error
read_topology(struct kl_heartbeat *heartbeat,
              const struct kl_streams_group_heartbeat_request_topology *sent,
              struct kl_topology **topology)
{
    struct kl_coordinator_context *context = heartbeat->context;
    const struct kl_streams_group_topology_value value =
        kl_topology_value_of(sent, &context->scratch);
    struct kl_error error;
    if (kl_topology_check_size(&value, &error) != KL_OK) {
        return refuse(heartbeat, KL_WIRE_STREAMS_INVALID_TOPOLOGY, &error);
    }
    *topology = kl_topology_new(&value);
    kl_arena_on_fini(&context->scratch, free_topology, *topology);
    if (kl_topology_validate(*topology, &error) != KL_OK) {
        return refuse(heartbeat, KL_WIRE_STREAMS_INVALID_TOPOLOGY, &error);
    }
    if (heartbeat->group_id.size + (*topology)->encoded.size + TOPOLOGY_RECORD_BYTES >
        context->max_record_bytes) {
        return kl_heartbeat_refuse(
            heartbeat, KL_WIRE_STREAMS_INVALID_TOPOLOGY,
            "The topology is too large for max.message.bytes of the offsets topic.");
    }
    return KL_WIRE_NONE;
}

/* Decides whether the group takes a joining member's topology, and clears *topology if it keeps its
 * own. Only a group without members changes its topology. Kafka refuses that too, so that the
 * group must be deleted, along with its offsets. */
static enum kl_wire_error choose_topology(struct kl_heartbeat *heartbeat,
                                          struct kl_topology **topology)
{
    const struct kl_streams_group *streams = kl_streams_of(heartbeat->group);
    const struct kl_topology *own = streams ? streams->topology : NULL;
    if (own && (own->stored->epoch > (*topology)->stored->epoch ||
                kl_bytes_equal(own->encoded, (*topology)->encoded))) {
        *topology = NULL;
        return KL_WIRE_NONE;
    }
    if (own && !kl_group_is_empty(heartbeat->group)) {
        return kl_heartbeat_refuse(
            heartbeat, KL_WIRE_INVALID_REQUEST,
            "The group's members run a different topology. Stop them all, and wait for the group "
            "to be empty, before starting a changed application.");
    }
    if (!kl_group_may_grow(heartbeat->context, KL_ALLOCATION_NEW, kl_topology_size(*topology))) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                   KL_GROUP_MEMORY_MESSAGE);
    }
    return KL_WIRE_NONE;
}

/* Lists the tasks that the request reports owning. Those of unknown subtopologies are left out. */
static struct kl_assignment_set
read_owned_tasks(struct kl_coordinator_context *context,
                 const struct kl_streams_group_heartbeat_request *request)
{
    const struct kl_streams_group *streams =
        kl_streams_of(kl_group_find(context->state, request->group_id));
    const struct kl_streams_group_heartbeat_request_tasks_array lists[] = { request->active_tasks,
                                                                            request->standby_tasks,
                                                                            request->warmup_tasks };
    struct kl_assignment_set owned = { 0 };
    for (enum kl_task_role role = 0; streams && role < KL_TASK_ROLE_COUNT; role++) {
        KL_EACH(tasks, lists[role]) {
            const uint32_t number =
                kl_subtopology_ids_find(&streams->subtopology_ids, tasks->subtopology_id);
            if (number != KL_NO_SUBTOPOLOGY) {
                kl_assignment_set_add_topic(&context->scratch, &owned,
                                            kl_task_entry(role, number, 0).topic_id,
                                            tasks->partitions, 0);
            }
        }
    }
    kl_assignment_set_sort(&owned);
    return owned;
}

/* Refuses a report of tasks that the topology does not have. A task that the member was assigned is
 * accepted, because its topic may since have been replaced by a smaller one. */
static enum kl_wire_error
check_owned_tasks(struct kl_heartbeat *heartbeat,
                  const struct kl_streams_group_heartbeat_request *request)
{
    const struct kl_topology *topology = kl_streams_topology(heartbeat->context, heartbeat->group);
    if (!heartbeat->owned || !topology || topology->status != KL_STREAMS_NO_STATUS) {
        return KL_WIRE_NONE;
    }
    struct kl_arena *scratch = &heartbeat->context->scratch;
    const struct kl_streams_group_heartbeat_request_tasks_array lists[] = { request->active_tasks,
                                                                            request->standby_tasks,
                                                                            request->warmup_tasks };
    for (enum kl_task_role role = 0; role < KL_TASK_ROLE_COUNT; role++) {
        KL_EACH(tasks, lists[role]) {
            if (!kl_topology_find(topology, tasks->subtopology_id)) {
                return kl_heartbeat_refuse(heartbeat, KL_WIRE_INVALID_REQUEST,
                                           kl_arena_format(scratch,
                                                           "The topology has no subtopology %.*s.",
                                                           KL_STR_ARG(tasks->subtopology_id))
                                               .data);
            }
        }
    }
    KL_EACH(entry, *heartbeat->owned) {
        const struct kl_str id =
            kl_task_subtopology_id(&kl_streams_of(heartbeat->group)->subtopology_ids, entry);
        if ((entry->partition < 0 ||
             entry->partition >= kl_topology_find(topology, id)->task_count) &&
            !kl_modern_find_owned(heartbeat->member, entry)) {
            return kl_heartbeat_refuse(heartbeat, KL_WIRE_INVALID_REQUEST,
                                       kl_arena_format(scratch, "Subtopology %.*s has no task %d.",
                                                       KL_STR_ARG(id), entry->partition)
                                           .data);
        }
    }
    return KL_WIRE_NONE;
}

static int compare_tags(const void *a, const void *b)
{
    return kl_str_compare(((const kl_client_tag *)a)->key, ((const kl_client_tag *)b)->key);
}

/* Returns the member's metadata after this request. */
static struct kl_streams_metadata
updated_metadata(const struct kl_heartbeat *heartbeat,
                 const struct kl_streams_group_heartbeat_request *request)
{
    struct kl_streams_fields own = { 0 };
    if (request->topology) {
        own.topology_epoch = request->topology->epoch;
    } else {
        own = kl_streams_member(heartbeat->member)->own;
    }
    own.process_id = request->process_id.data ? request->process_id : own.process_id;
    if (request->user_endpoint) {
        own.endpoint.host = request->user_endpoint->host;
        own.endpoint.port = request->user_endpoint->port;
    }
    if (!request->client_tags.is_null) {
        own.tags = kl_streams_group_member_metadata_value_pair_array(&heartbeat->context->scratch,
                                                                     request->client_tags.count);
        for (size_t i = 0; i < own.tags.count; i++) {
            own.tags.items[i] = (kl_client_tag){ request->client_tags.items[i].key,
                                                 request->client_tags.items[i].value };
        }
        if (own.tags.count > 1) {
            qsort(own.tags.items, own.tags.count, sizeof(kl_client_tag), compare_tags);
        }
    }
    return (struct kl_streams_metadata){ kl_heartbeat_metadata(heartbeat), own };
}

/* Stores the member's metadata if it has changed, and sets *needs_new_epoch. A static member that
 * restarts causes no rebalance unless the assignor would see a difference. */
static enum kl_wire_error update_member(struct kl_heartbeat *heartbeat,
                                        const struct kl_streams_metadata *metadata,
                                        bool *needs_new_epoch)
{
    const struct kl_modern_member *old = heartbeat->member;
    *needs_new_epoch = true;
    if (old) {
        const struct kl_streams_fields *before = &kl_streams_member(old)->own;
        const struct kl_streams_fields *after = &metadata->own;
        const bool is_same = kl_modern_metadata_equal(&old->metadata, &metadata->modern) &&
                             kl_streams_fields_equal(before, after);
        *needs_new_epoch =
            !is_same && (!metadata->modern.instance_id.data ||
                         before->topology_epoch != after->topology_epoch ||
                         !kl_str_equal(before->process_id, after->process_id) ||
                         !kl_str_equal(old->metadata.rack_id, metadata->modern.rack_id) ||
                         !kl_streams_tags_equal(before->tags, after->tags));
        if (is_same && kl_str_equal(old->id, heartbeat->member_id)) {
            return KL_WIRE_NONE;
        }
    }
    return kl_heartbeat_write_member(heartbeat, &metadata->modern,
                                     kl_streams_metadata_size(metadata));
}

/* Keeps the reported offsets, unless memory is short: the assignor can do without them. */
static void store_offsets(const struct kl_heartbeat *heartbeat, struct kl_task_offsets *field,
                          struct kl_streams_group_heartbeat_request_offset_array sent)
{
    struct kl_coordinator_context *context = heartbeat->context;
    if (sent.is_null || (sent.count > field->count &&
                         !kl_group_may_grow(context, KL_ALLOCATION_NEW,
                                            (sent.count - field->count) * sizeof(*field->items)))) {
        return;
    }
    struct kl_task_offset *offsets =
        KL_ARENA_ARRAY(&context->scratch, struct kl_task_offset, sent.count);
    size_t count = 0;
    KL_EACH(offset, sent) {
        const uint32_t number = kl_subtopology_ids_find(
            &kl_streams_of(heartbeat->group)->subtopology_ids, offset->subtopology_id);
        if (number != KL_NO_SUBTOPOLOGY) {
            offsets[count++] =
                (struct kl_task_offset){ kl_task_entry(KL_TASK_ACTIVE, number, offset->partition),
                                         offset->offset };
        }
    }
    kl_streams_set_offsets(heartbeat->group, field, offsets, count);
}

/* Whether the topology's validity or the assignor's configs differ from those of the group
 * epoch. */
static bool is_epoch_outdated(const struct kl_coordinator_context *context,
                              const struct kl_group *group)
{
    const struct kl_streams_group *streams = kl_streams_of(group);
    const struct kl_assignment_configs configs = kl_streams_current_configs(context, group);
    return streams->validated_topology_epoch != kl_streams_validate_topology(context, group) ||
           configs.standby_count != streams->configs.standby_count ||
           !kl_str_equal(configs.rack_aware_tags, streams->configs.rack_aware_tags);
}

static void note_shutdown_request(const struct kl_heartbeat *heartbeat,
                                  const struct kl_streams_group_heartbeat_request *request)
{
    struct kl_streams_group *streams = kl_streams_of(heartbeat->group);
    if (request->shutdown_application && !streams->shutdown_requester.data &&
        !kl_group_is_empty(heartbeat->group)) {
        kl_group_set_str(&streams->shutdown_requester, request->member_id);
        kl_streams_charge(heartbeat->group);
    }
}

/* Checks the request against the group, and stores the member and the topology. */
static enum kl_wire_error update_group(struct kl_heartbeat *heartbeat,
                                       const struct kl_streams_group_heartbeat_request *request)
{
    struct kl_coordinator_context *context = heartbeat->context;
    struct kl_topology *topology = NULL;
    enum kl_wire_error error =
        request->topology ? read_topology(heartbeat, request->topology, &topology) : KL_WIRE_NONE;
    error = error != KL_WIRE_NONE ? error : kl_heartbeat_find_sender(heartbeat);
    if (error == KL_WIRE_NONE) {
        error = topology ? choose_topology(heartbeat, &topology)
                         : check_owned_tasks(heartbeat, request);
    }
    if (error != KL_WIRE_NONE) {
        return error;
    }
    const bool is_first_member = !heartbeat->group || kl_group_is_empty(heartbeat->group);
    const struct kl_streams_metadata metadata = updated_metadata(heartbeat, request);
    bool needs_new_epoch = false;
    error = update_member(heartbeat, &metadata, &needs_new_epoch);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_group *group = heartbeat->group;
    if (topology) {
        needs_new_epoch =
            kl_streams_write_topology(context, group->id, topology) || needs_new_epoch;
    }
    if (is_first_member) {
        kl_streams_of(group)->assign_after_ms =
            context->now_ms +
            kl_modern_setting(context, group, KL_GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS);
    }
    kl_target_maybe_bump_epoch(context, group,
                               needs_new_epoch || is_epoch_outdated(context, group));
    return KL_WIRE_NONE;
}

static enum kl_wire_error join_or_heartbeat(struct kl_heartbeat *heartbeat,
                                            struct kl_streams_heartbeat_call *call)
{
    const struct kl_streams_group_heartbeat_request *request = call->request;
    enum kl_wire_error error = update_group(heartbeat, request);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_streams_member *member = (struct kl_streams_member *)heartbeat->member;
    if (request->member_epoch == 0 && request->instance_id.data) {
        /* A static member that rejoins is a new process, even under the same member id. */
        kl_streams_forget_reports(heartbeat->member);
    }
    store_offsets(heartbeat, &member->offsets, request->task_offsets);
    store_offsets(heartbeat, &member->end_offsets, request->task_end_offsets);
    note_shutdown_request(heartbeat, request);
    /* During the initial delay, members get the epoch of the previous target assignment, in which
     * they have no tasks. */
    const struct kl_streams_group *streams = kl_streams_of(heartbeat->group);
    error =
        kl_heartbeat_reconcile(heartbeat, heartbeat->context->now_ms >= streams->assign_after_ms ||
                                              streams->modern.assignment_epoch <= 0);
    if (error == KL_WIRE_NONE) {
        kl_streams_respond(heartbeat, call);
    }
    return error;
}

static enum kl_wire_error leave(struct kl_heartbeat *heartbeat,
                                struct kl_streams_heartbeat_call *call)
{
    const enum kl_wire_error error = kl_heartbeat_leave(heartbeat);
    if (error == KL_WIRE_NONE) {
        note_shutdown_request(heartbeat, call->request);
        call->response.member_id = heartbeat->member_id;
        call->response.member_epoch = heartbeat->member_epoch;
    }
    return error;
}

void kl_group_streams_heartbeat(struct kl_coordinator_op *op,
                                struct kl_coordinator_context *context)
{
    struct kl_streams_heartbeat_call *call =
        KL_CONTAINER_OF(op, struct kl_streams_heartbeat_call, op);
    const struct kl_streams_group_heartbeat_request *request = call->request;
    KL_ASSERT(!request->topology == (request->member_epoch != 0));
    const struct kl_assignment_set owned = read_owned_tasks(context, request);
    struct kl_heartbeat heartbeat = {
        .context = context,
        .type = KL_GROUP_TYPE_STREAMS,
        .group_id = request->group_id,
        .member_id = request->member_id,
        .member_epoch = request->member_epoch,
        .sent = {
            .instance_id = request->instance_id,
            .rack_id = request->rack_id,
            .client = call->client,
            .rebalance_timeout_ms = request->rebalance_timeout_ms,
        },
        .owned = request->active_tasks.is_null ? NULL : &owned,
    };
    const enum kl_wire_error error =
        request->member_epoch < 0 ? leave(&heartbeat, call) : join_or_heartbeat(&heartbeat, call);
    call->response.error_code = (int16_t)error;
    call->response.error_message = kl_heartbeat_error_message(&heartbeat, error, op->arena);
    kl_context_answer(context, op);
}
