/* Collects an operation's metadata records: encodes each one, checks it by applying it to a copy of
 * the image, and finally proposes them all in batches. */
#include "core/internal.h"
#include "core/metadata_limits.h"
#include "core/soft_state.h"
#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/voters.h"

void kl_operation_begin(struct kl_operation *op, struct kl_proposal *proposal,
                        const struct kl_image *image, int64_t first_offset, bool may_span_batches)
{
    *proposal = (struct kl_proposal){
        .first_offset = first_offset,
        .size_limit = may_span_batches ? SIZE_MAX : KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES,
    };
    op->proposal = proposal;
    op->image = kl_image_retain(image);
}

void kl_operation_end(struct kl_operation *op)
{
    kl_image_release(op->image);
    kl_image_builder_free(op->proposal->builder);
    kl_buf_fini(&op->proposal->records);
    KL_VEC_FINI(&op->proposal->sizes);
}

void kl_operation_emit(struct kl_operation *op, const struct kl_schema *schema, const void *record)
{
    struct kl_proposal *proposal = op->proposal;
    if (proposal->failure.error) {
        return;
    }
    const size_t start = proposal->records.size;
    if (!kl_metadata_record_encode(&proposal->records, schema, op->image->metadata_version,
                                   record)) {
        proposal->failure = KL_API_ERRORF(
            op, INVALID_REQUEST, "A name or a value is longer than %zu bytes.", KL_STRING_MAX);
        return;
    }
    const struct kl_bytes encoded = { proposal->records.data + start,
                                      proposal->records.size - start };
    const size_t total =
        proposal->records.size + (proposal->sizes.count + 1) * KL_RAFT_CLIENT_RECORD_OVERHEAD;
    if (total > proposal->size_limit ||
        encoded.size + KL_RAFT_CLIENT_RECORD_OVERHEAD > KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES) {
        proposal->failure = KL_API_ERRORF(
            op, POLICY_VIOLATION,
            "The request would write more than %zu bytes of metadata at once. Split it.",
            KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES);
        return;
    }

    /* Most operations are heartbeats, which emit nothing and so need no builder. */
    if (!proposal->builder) {
        proposal->builder = kl_image_builder_new(op->image);
    }
    const size_t stored_before = kl_image_builder_stored_bytes(proposal->builder);
    struct kl_error error;
    if (kl_image_builder_apply(proposal->builder, encoded, &error) != KL_OK) {
        KL_LOG_LIMITED(CONTROLLER, ERROR,
                       "dropped an operation with a record that cannot be applied: %s",
                       error.message);
        proposal->failure = kl_api_error_of(KL_WIRE_UNKNOWN_SERVER_ERROR);
        return;
    }
    KL_VEC_PUSH(&proposal->sizes, encoded.size);
    proposal->is_ahead_of_image = true;

    const size_t stored_bytes = kl_image_builder_stored_bytes(proposal->builder);
    if (proposal->is_for_client && stored_bytes > stored_before) {
        proposal->failure = kl_check_metadata_size_limit(op, schema, record, stored_bytes);
    }
}

void kl_operation_refresh(struct kl_operation *op)
{
    if (op->proposal->is_ahead_of_image) {
        kl_image_release(op->image);
        op->image = kl_image_builder_draft(op->proposal->builder);
        op->proposal->is_ahead_of_image = false;
    }
}

bool kl_operation_takes_effect(const struct kl_operation *op)
{
    return !op->is_dry_run && !op->proposal->failure.error;
}

int64_t kl_operation_next_offset(const struct kl_operation *op)
{
    return op->proposal->first_offset + (int64_t)op->proposal->sizes.count;
}

struct kl_broker_ids kl_operation_voter_ids(const struct kl_operation *op)
{
    struct kl_raft_client *raft_client = op->soft->raft_client;
    struct kl_voter_set voters = { 0 };
    if (raft_client->get_voters) {
        raft_client->get_voters(raft_client, &voters);
    } else {
        KL_EACH(voter, kl_config_node(op->config)->voters) {
            kl_voter_set_add(&voters, &(struct kl_voter){ .id = voter->id });
        }
    }
    int32_t *ids = KL_ARENA_ARRAY(op->arena, int32_t, voters.count);
    for (size_t i = 0; i < voters.count; i++) {
        ids[i] = voters.items[i].id;
    }
    return (struct kl_broker_ids){ ids, voters.count };
}

void kl_operation_propose(struct kl_operation *op, struct kl_raft_client *raft_client)
{
    const struct kl_proposal *proposal = op->proposal;
    if (proposal->sizes.count == 0) {
        return;
    }
    struct kl_bytes *batch = KL_NEW_ARRAY(struct kl_bytes, proposal->sizes.count);
    size_t count = 0;
    size_t batch_size = 0;
    const uint8_t *next = proposal->records.data;
    KL_EACH(size, proposal->sizes) {
        if (batch_size + *size + KL_RAFT_CLIENT_RECORD_OVERHEAD >
            KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES) {
            raft_client->propose(raft_client, batch, count);
            count = batch_size = 0;
        }
        batch[count++] = (struct kl_bytes){ next, *size };
        batch_size += *size + KL_RAFT_CLIENT_RECORD_OVERHEAD;
        next += *size;
    }
    const int64_t end_offset = raft_client->propose(raft_client, batch, count);
    KL_ASSERT(end_offset == kl_operation_next_offset(op));
    free(batch);
    kl_operation_refresh(op);
}

bool kl_operation_authorize(const struct kl_operation *op, enum kl_acl_operation operation,
                            enum kl_resource_type type, struct kl_str name)
{
    return !op->permissions.may ||
           op->permissions.may(op->permissions.arg, operation, type, name, true);
}

bool kl_operation_authorize_unlogged(const struct kl_operation *op, enum kl_acl_operation operation,
                                     enum kl_resource_type type, struct kl_str name)
{
    return !op->permissions.may ||
           op->permissions.may(op->permissions.arg, operation, type, name, false);
}

struct kl_api_error kl_operation_charge_partitions(const struct kl_operation *op, size_t count)
{
    const struct kl_permissions *permissions = &op->permissions;
    if (permissions->may_change_partitions &&
        !permissions->may_change_partitions(permissions->arg, (int32_t)KL_MIN(count, INT32_MAX))) {
        return kl_api_error_of(KL_WIRE_THROTTLING_QUOTA_EXCEEDED);
    }
    return KL_SUCCESS;
}
