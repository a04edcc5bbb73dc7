/* Turns the registry's voters into a VotersRecord, and compares that with the one in the log. */
#include "membership/voters_record.h"

#include "observers/observers.h"

static const struct kl_voters_record_voter *find(const struct kl_voters_record *record,
                                                 int32_t node_id)
{
    for (size_t i = 0; record && i < record->voters.count; i++) {
        if (record->voters.items[i].voter_id == node_id) {
            return &record->voters.items[i];
        }
    }
    return NULL;
}

static const struct kl_voters_record *committed_record(const struct kl_quorum_context *context)
{
    return kl_image_voters_record(kl_metadata_log_image(context->metadata_log));
}

struct kl_voters_record_voter *kl_voters_record_add(struct kl_voters_record *record,
                                                    int32_t node_id, struct kl_uuid directory_id,
                                                    struct kl_arena *arena)
{
    struct kl_voters_record_voter *voter = kl_voters_record_voter_push(arena, &record->voters);
    voter->voter_id = node_id;
    voter->voter_directory_id = directory_id;
    voter->kraft_version_feature.max_supported_version = 1;
    return voter;
}

/* The endpoint of the first controller listener, and then any others that were recorded. */
static void add_endpoints(const struct kl_quorum_context *context,
                          const struct kl_voter_address *address, struct kl_arena *arena,
                          struct kl_voters_record_voter *voter)
{
    const struct kl_str listener = kl_str_from(context->node->controller_listener_name);
    const struct kl_voters_record_voter *old = find(committed_record(context), voter->voter_id);
    if (address->host[0]) {
        *kl_voters_record_endpoint_push(arena, &voter->endpoints) =
            (struct kl_voters_record_endpoint){ listener,
                                                kl_arena_str(arena, kl_str_from(address->host)),
                                                address->port };
    }
    for (size_t i = 0; old && i < old->endpoints.count; i++) {
        if (!kl_str_equal(old->endpoints.items[i].name, listener)) {
            *kl_voters_record_endpoint_push(arena, &voter->endpoints) = old->endpoints.items[i];
        }
    }
}

struct kl_voters_record kl_voters_record_current(const struct kl_quorum_context *context,
                                                 struct kl_arena *arena)
{
    struct kl_voters_record record = kl_voters_record_defaults;
    struct kl_voter_set voters;
    record.klamm_is_authoritative = true;
    kl_voter_registry_voters(context->voters, &voters);
    KL_EACH(voter, voters) {
        struct kl_replica_progress progress;
        const bool is_known = kl_quorum_describe_voter(context->quorum, voter->id, 0, &progress) &&
                              !kl_uuid_is_zero(progress.directory_id);
        /* A sole voter can move freely, so its recorded address may be out of date. */
        const struct kl_voter_address address =
            voters.count == 1 ? kl_quorum_own_address(context->quorum) : voter->address;
        add_endpoints(context, &address, arena,
                      kl_voters_record_add(&record, voter->id,
                                           is_known ? progress.directory_id : voter->directory_id,
                                           arena));
    }
    return record;
}

void kl_voters_record_remove(struct kl_voters_record *record, int32_t node_id)
{
    size_t kept = 0;
    KL_EACH(voter, record->voters) {
        if (voter->voter_id != node_id) {
            record->voters.items[kept++] = *voter;
        }
    }
    record->voters.count = kept;
}

bool kl_voters_record_is_due(const struct kl_quorum_context *context,
                             const struct kl_voters_record *current)
{
    const struct kl_voters_record *committed = committed_record(context);
    if (!committed) {
        return !context->node->has_static_voters && current->voters.count > 1;
    }
    bool differs = committed->voters.count != current->voters.count;
    KL_EACH(voter, current->voters) {
        const struct kl_voters_record_voter *old = find(committed, voter->voter_id);
        differs |= !old || !kl_uuid_equal(old->voter_directory_id, voter->voter_directory_id);
    }
    return differs;
}
