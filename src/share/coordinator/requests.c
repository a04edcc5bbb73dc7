/* Serves the five operations on a share-partition's state. The checks are in Kafka's order. */
#include "coordinator/batches.h"
#include "coordinator/shard_internal.h"
#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "state_batches.h"

/* One operation as it runs. */
struct serving {
    struct kl_coordinator_context *context;
    struct kl_share_request *request;
    struct kl_arena *arena;             /* For the results. */
    const struct kl_share_entry *entry; /* NULL if the share-partition has no state. */
};

/* Sets the request's error, and returns false. */
static bool refuse(const struct serving *serving, enum kl_wire_error error, const char *message)
{
    serving->request->error = error;
    serving->request->message = kl_str_from(message ? message : kl_wire_error_message(error));
    return false;
}

static bool check_initialized(const struct serving *serving)
{
    return serving->entry ||
           refuse(serving, KL_WIRE_INVALID_REQUEST, "The share-partition is not initialized.");
}

static bool check_partition(const struct serving *serving)
{
    const struct kl_share_key *key = &serving->request->key;
    const struct kl_topic_image *topic =
        kl_image_topic_by_id(serving->context->image, key->topic_id);
    return (topic && kl_topic_image_partition(topic, key->partition)) ||
           refuse(serving, KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION, NULL);
}

static bool check_leader_epoch(const struct serving *serving)
{
    return serving->request->state.leader_epoch >= serving->entry->snapshot.state.leader_epoch ||
           refuse(serving, KL_WIRE_FENCED_LEADER_EPOCH, NULL);
}

/* Checks that the shards use less than factor times the limit. */
static bool check_memory(const struct serving *serving, int factor)
{
    const struct kl_share_shard *shard = serving->context->state;
    if (atomic_load(&shard->memory->used_bytes) / factor <
        kl_config_long(serving->context->config, KL_SET_SHARE_STATE_MAX_MEMORY_BYTES)) {
        return true;
    }
    KL_LOG_LIMITED(SHARE, WARN,
                   "refusing more state for share group %.*s at klamm.share.state.max.memory.bytes",
                   KL_STR_ARG(serving->request->key.group_id));
    return refuse(serving, KL_WIRE_POLICY_VIOLATION,
                  "The share coordinator has reached klamm.share.state.max.memory.bytes.");
}

static bool check_written(const struct serving *serving, bool is_written)
{
    return is_written ||
           refuse(serving, KL_WIRE_MESSAGE_TOO_LARGE,
                  "The state is too large for max.message.bytes of " KL_SHARE_STATE_TOPIC ".");
}

static bool write_snapshot(const struct serving *serving, struct kl_share_state state)
{
    const struct kl_share_record record = {
        .type = KL_SHARE_SNAPSHOT,
        .key = serving->request->key,
        .snapshot_epoch = serving->entry ? kl_share_entry_next_snapshot_epoch(serving->entry) : 0,
        .created_ms = serving->context->wall_ms,
        .written_ms = serving->context->wall_ms,
        .state = state,
    };
    return kl_share_record_write(serving->context, &record);
}

/* Returns the entry's state as it would be after the update, whose batches are normalized. */
static struct kl_share_state updated(const struct serving *serving, struct kl_share_state update)
{
    update.batches = kl_state_batches_merge(serving->entry->snapshot.state.batches, update.batches,
                                            update.start_offset, &serving->context->scratch);
    return update;
}

/* Writes the update, or a snapshot that includes it if one is due and is not too large. */
static bool write_update(const struct serving *serving, struct kl_share_state update)
{
    const int32_t updates_per_snapshot = kl_config_int(
        serving->context->config, KL_SET_SHARE_COORDINATOR_SNAPSHOT_UPDATE_RECORDS_PER_SNAPSHOT);
    if (serving->entry->update_count >= updates_per_snapshot &&
        write_snapshot(serving, updated(serving, update))) {
        return true;
    }
    const struct kl_share_record record = {
        .type = KL_SHARE_UPDATE,
        .key = serving->request->key,
        .snapshot_epoch = serving->entry->snapshot.snapshot_epoch,
        .state = update,
    };
    return check_written(serving, kl_share_record_write(serving->context, &record));
}

static void serve_initialize(const struct serving *serving)
{
    const struct kl_share_state *wanted = &serving->request->state;
    const struct kl_share_state *stored = serving->entry ? &serving->entry->snapshot.state : NULL;
    if (stored && wanted->state_epoch != -1 && wanted->state_epoch < stored->state_epoch) {
        refuse(serving, KL_WIRE_FENCED_STATE_EPOCH, NULL);
        return;
    }
    /* A retry can arrive after members have begun to consume. Forgetting the start offset then
     * would skip the records that were produced in between. */
    const bool is_retry =
        stored && wanted->state_epoch == stored->state_epoch && wanted->start_offset == -1;
    if (!check_partition(serving) || is_retry || !(stored || check_memory(serving, 1))) {
        return;
    }
    /* In the same state epoch the partition's leader can go on writing, and its successor compares
     * those writes with the stored leader epoch. */
    const bool keeps_leader = stored && wanted->state_epoch == stored->state_epoch;
    const struct kl_share_state fresh = {
        .state_epoch = wanted->state_epoch,
        .leader_epoch = keeps_leader ? stored->leader_epoch : 0,
        .start_offset = wanted->start_offset,
        .delivery_complete_count = wanted->start_offset == -1 ? -1 : 0,
    };
    check_written(serving, write_snapshot(serving, fresh));
}

static void serve_read(const struct serving *serving)
{
    if (!check_initialized(serving) || !check_leader_epoch(serving) || !check_partition(serving)) {
        return;
    }
    const struct kl_share_state *stored = &serving->entry->snapshot.state;
    struct kl_share_state *result = &serving->request->state;
    struct kl_share_state update = *stored;
    update.leader_epoch = result->leader_epoch;
    update.batches = (struct kl_state_batches){ 0 };
    if (update.leader_epoch == stored->leader_epoch || write_update(serving, update)) {
        *result = *stored;
        KL_COPY_STATE_BATCHES(result->batches, stored->batches, serving->arena);
    }
}

static bool check_batches(const struct serving *serving)
{
    KL_EACH(batch, serving->request->state.batches) {
        if (!kl_state_batch_is_valid(batch)) {
            return refuse(serving, KL_WIRE_INVALID_REQUEST,
                          "A state batch has offsets that are negative or out of order.");
        }
    }
    return true;
}

/* Checks the limits for an update that adds to the stored batches. Share-partitions that exist may
 * use twice the memory limit, so that a flood of new ones does not stop them. An update that
 * leaves no more batches always passes, because finishing records is what frees the memory. */
static bool check_growth(const struct serving *serving, struct kl_share_state update)
{
    if (update.batches.count == 0) {
        return true;
    }
    const size_t count = updated(serving, update).batches.count;
    if (count <= serving->entry->snapshot.state.batches.count) {
        return true;
    }
    return count <= KL_MAX_STATE_BATCHES
               ? check_memory(serving, 2)
               : refuse(serving, KL_WIRE_POLICY_VIOLATION,
                        "The share-partition would have more than 40000 state batches.");
}

static void serve_write(const struct serving *serving)
{
    const struct kl_share_state *given = &serving->request->state;
    if (!check_initialized(serving) ||
        !(given->leader_epoch == -1 || check_leader_epoch(serving))) {
        return;
    }
    /* A higher state epoch is fenced too. The leader read it before the group was deleted and
     * created again, which starts the epochs over. */
    struct kl_share_state update = serving->entry->snapshot.state;
    if (given->state_epoch != -1 && given->state_epoch != update.state_epoch) {
        refuse(serving, KL_WIRE_FENCED_STATE_EPOCH, NULL);
        return;
    }
    if (!check_partition(serving) || !check_batches(serving)) {
        return;
    }
    kl_share_state_advance(&update, given);
    update.batches =
        kl_state_batches_normalize(given->batches, update.start_offset, &serving->context->scratch);
    if (check_growth(serving, update)) {
        write_update(serving, update);
    }
}

static void serve_delete(const struct serving *serving)
{
    if (check_partition(serving) && serving->entry) {
        check_written(serving, kl_share_entry_delete(serving->context, serving->entry));
    }
}

static void serve_read_summary(const struct serving *serving)
{
    static const struct kl_share_state none = { .start_offset = -1, .delivery_complete_count = -1 };
    if (check_partition(serving)) {
        serving->request->state = serving->entry ? serving->entry->snapshot.state : none;
        serving->request->state.batches = (struct kl_state_batches){ 0 };
    }
}

void kl_share_shard_serve(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    static void (*const serve[KL_SHARE_OPERATION_COUNT])(const struct serving *) = {
        [KL_SHARE_INITIALIZE] = serve_initialize,
        [KL_SHARE_READ] = serve_read,
        [KL_SHARE_WRITE] = serve_write,
        [KL_SHARE_DELETE] = serve_delete,
        [KL_SHARE_READ_SUMMARY] = serve_read_summary,
    };
    struct kl_share_request *request =
        KL_CONTAINER_OF(op, struct kl_share_coordinator_call, op)->request;
    const struct serving serving = {
        .context = context,
        .request = request,
        .arena = op->arena,
        .entry = kl_share_entry_find(context->state, &request->key, &context->scratch),
    };
    request->error = KL_WIRE_NONE;
    request->message = KL_STR_NULL;
    if (request->key.partition < 0) {
        refuse(&serving, KL_WIRE_INVALID_REQUEST, "The partition index is negative.");
    } else {
        serve[request->operation](&serving);
    }
    kl_context_answer(context, op);
}
