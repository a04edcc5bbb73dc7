/* Fuzzes the Raft messages between voters, and the quorum's small files. The pieces are a
 * QuorumMessage, a bootstrap config, and a snapshot's file name. */
#include <inttypes.h>

#include "fuzz.h"
#include "protocol/sample.h"
#include "quorum/libraft/message_codec.h"
#include "quorum/libraft/workarounds.h"
#include "quorum/metadata_log/snapshot_store.h"

#define RAFT_ID(node) ((1LL << 32) + (node))

static const struct kl_schema *const schema = &kl_quorum_message_schema.request;

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    (void)piece;
    (void)rng;
    *location = (struct fuzz_message_location){ .schema = schema };
    return true;
}

/* Checks the conditions on entries that libraft asserts, or assumes when it reads memory. */
static void check_entries(const struct raft_append_entries *append)
{
    raft_term last_term = append->prev_log_term;
    for (unsigned i = 0; i < append->n_entries; i++) {
        const struct raft_entry *entry = &append->entries[i];
        KL_ASSERT(entry->term > 0 && entry->term >= last_term && entry->term <= append->term);
        KL_ASSERT(entry->buf.len > 0 && entry->buf.len % 8 == 0);
        last_term = entry->term;
        if (entry->type == RAFT_CHANGE) {
            struct raft_configuration configuration;
            raft_configuration_init(&configuration);
            const int result = raft_configuration_decode(&entry->buf, &configuration);
            KL_ASSERT(result == 0 && configuration.n >= 2);
            raft_configuration_close(&configuration);
        }
    }
}

static struct kl_quorum_message_request *round_trip(const struct kl_quorum_message_request *request,
                                                    struct kl_arena *arena)
{
    struct raft_message message;
    if (!kl_raft_message_decode(request, &message)) {
        return NULL;
    }
    if (message.type == RAFT_APPEND_ENTRIES) {
        check_entries(&message.append_entries);
    }
    struct kl_quorum_message_request next = kl_quorum_message_request_defaults;
    next.from_raft_id = request->from_raft_id;
    kl_raft_message_encode(&message, arena, &next);
    struct kl_quorum_message_request *copy = kl_message_copy(schema, &next, arena);
    kl_raft_message_fini(&message);
    return copy;
}

static bool try_message(struct kl_bytes bytes, struct kl_arena *arena)
{
    struct kl_decoder decoder = { .rest = bytes, .arena = arena };
    struct kl_quorum_message_request request;
    const struct kl_quorum_message_request *once =
        kl_decode(&decoder, schema, 0, &request) ? round_trip(&request, arena) : NULL;
    if (once) {
        const struct kl_quorum_message_request *twice = round_trip(once, arena);
        KL_ASSERT(twice && messages_equal(schema, once, twice));
        KL_ASSERT(once->type == KL_RAFT_PROGRESS_REPORT || once->term == request.term);
    }
    return once != NULL;
}

static bool try_bootstrap_config(struct kl_bytes text)
{
    struct kl_bootstrap_config bootstrap_config;
    struct kl_error error = { 0 };
    if (!fuzz_is_ok(kl_bootstrap_config_parse(text, &bootstrap_config, &error), &error)) {
        return false;
    }
    struct kl_buf written = { 0 };
    struct kl_bootstrap_config again;
    kl_bootstrap_config_format(&bootstrap_config, &written);
    FUZZ_MUST(kl_bootstrap_config_parse(kl_buf_bytes(&written), &again, &error), error);
    KL_ASSERT(kl_uuid_equal(again.quorum_id, bootstrap_config.quorum_id));
    KL_ASSERT(again.epoch_base == bootstrap_config.epoch_base);
    KL_ASSERT(memcmp(again.initial_voters, bootstrap_config.initial_voters,
                     sizeof(again.initial_voters)) == 0);
    kl_buf_fini(&written);
    return true;
}

/* A snapshot's path is rebuilt from the parsed offset and epoch, so formatting them must give the
 * same name. */
static bool try_name(struct kl_str name, struct kl_arena *arena)
{
    struct kl_position id;
    struct kl_str suffix;
    if (!kl_snapshot_file_parse_name(name, &id, &suffix)) {
        return false;
    }
    KL_ASSERT(kl_str_starts_with(
        name, kl_arena_format(arena, "%020" PRId64 "-%010" PRId32, id.offset, id.epoch)));
    return true;
}

static bool run(const struct fuzz_input *input)
{
    const bool is_message = try_message(input->items[0], input->arena);
    const bool is_bootstrap_config = try_bootstrap_config(fuzz_piece(input, 1));
    const bool is_name = try_name(kl_bytes_str(fuzz_piece(input, 2)), input->arena);
    return is_message && is_bootstrap_config && is_name;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    struct kl_quorum_message_request request = kl_quorum_message_request_defaults;
    request.from_raft_id = RAFT_ID(1);
    request.term = request.log_index = request.log_term = 2;
    request.snapshot = kl_str_bytes(KL_STR("8 bytes."));
    struct kl_bootstrap_config bootstrap_config = { .quorum_id = { { 7 } } };
    for (int node = 1; node <= 3; node++) {
        *kl_quorum_message_request_server_push(arena, &request.servers) =
            (struct kl_quorum_message_request_server){ RAFT_ID(node), RAFT_VOTER };
        bootstrap_config.initial_voters[bootstrap_config.initial_voter_count++] = RAFT_ID(node);
    }
    for (int type = RAFT_COMMAND; type <= RAFT_CHANGE; type++) {
        *kl_quorum_message_request_entry_push(arena, &request.entries) =
            (struct kl_quorum_message_request_entry){ 2, (int8_t)type, request.snapshot,
                                                      request.servers };
    }
    for (request.type = KL_RAFT_PROGRESS_REPORT; request.type <= RAFT_TIMEOUT_NOW; request.type++) {
        kl_encode_buf(fuzz_seed_piece(), schema, 0, &request);
        kl_bootstrap_config_format(&bootstrap_config, fuzz_seed_piece());
        fuzz_seed_text("00000000000000000009-0000000001.checkpoint");
    }
}

const struct fuzz_target fuzz_consensus = { "consensus", seed, run, .locate = locate };
