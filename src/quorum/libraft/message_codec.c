/* Encodes libraft's messages as QuorumMessage requests, and validates and decodes such requests. */
#include "libraft/message_codec.h"

#include "klamm/base/assert.h"
#include "libraft/raft_id.h"

/* Entries beyond this size are left for a later message, which keeps each message well below the
 * default socket.request.max.bytes. */
#define MAX_ENTRY_BYTES (16 * KL_MIB)

#define ALIGNMENT ((size_t)8)

void *kl_raft_alloc(size_t size)
{
    void *memory = raft_calloc(1, KL_MAX(size, 1));
    KL_ASSERT(memory != NULL);
    return memory;
}

struct raft_buffer kl_raft_buffer_of(struct kl_bytes bytes)
{
    const size_t size = (bytes.size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    const struct raft_buffer buffer = { kl_raft_alloc(size), size };
    if (bytes.size > 0) {
        memcpy(buffer.base, bytes.data, bytes.size);
    }
    return buffer;
}

static void encode_servers(const struct raft_configuration *configuration, struct kl_arena *arena,
                           struct kl_quorum_message_request_server_array *servers)
{
    *servers = kl_quorum_message_request_server_array(arena, configuration->n);
    for (unsigned i = 0; i < configuration->n; i++) {
        servers->items[i].raft_id = (int64_t)configuration->servers[i].id;
        servers->items[i].role = (int8_t)configuration->servers[i].role;
    }
}

static void encode_entries(const struct raft_append_entries *append, struct kl_arena *arena,
                           struct kl_quorum_message_request_entry_array *entries)
{
    size_t size_bytes = 0;
    for (unsigned i = 0; i < append->n_entries && size_bytes < MAX_ENTRY_BYTES; i++) {
        const struct raft_entry *source = &append->entries[i];
        struct kl_quorum_message_request_entry *entry =
            kl_quorum_message_request_entry_push(arena, entries);
        entry->term = (int64_t)source->term;
        entry->type = (int8_t)source->type;
        size_bytes += source->buf.len;
        if (source->type == RAFT_COMMAND) {
            entry->data = (struct kl_bytes){ source->buf.base, source->buf.len };
        } else if (source->type == RAFT_CHANGE) {
            struct raft_configuration configuration;
            raft_configuration_init(&configuration);
            if (raft_configuration_decode(&source->buf, &configuration) == 0) {
                encode_servers(&configuration, arena, &entry->servers);
                raft_configuration_close(&configuration);
            }
        }
    }
}

static void set_common(struct kl_quorum_message_request *request, unsigned char version,
                       raft_term term, raft_index log_index, raft_term log_term)
{
    request->version = (int8_t)version;
    request->term = (int64_t)term;
    request->log_index = (int64_t)log_index;
    request->log_term = (int64_t)log_term;
}

void kl_raft_message_encode(const struct raft_message *message, struct kl_arena *arena,
                            struct kl_quorum_message_request *request)
{
    const struct raft_append_entries *append = &message->append_entries;
    const struct raft_append_entries_result *appended = &message->append_entries_result;
    const struct raft_request_vote *vote_request = &message->request_vote;
    const struct raft_request_vote_result *vote = &message->request_vote_result;
    const struct raft_install_snapshot *install = &message->install_snapshot;
    const struct raft_timeout_now *timeout_now = &message->timeout_now;

    request->to_raft_id = (int64_t)message->server_id;
    request->type = (int8_t)message->type;
    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        set_common(request, append->version, append->term, append->prev_log_index,
                   append->prev_log_term);
        request->other_index = (int64_t)append->leader_commit;
        encode_entries(append, arena, &request->entries);
        break;
    case RAFT_APPEND_ENTRIES_RESULT:
        set_common(request, appended->version, appended->term, appended->last_log_index, 0);
        request->other_index = (int64_t)appended->rejected;
        request->features = appended->features;
        request->capacity = appended->capacity;
        break;
    case RAFT_REQUEST_VOTE:
        set_common(request, vote_request->version, vote_request->term, vote_request->last_log_index,
                   vote_request->last_log_term);
        request->is_pre_vote = vote_request->pre_vote;
        request->disrupts_leader = vote_request->disrupt_leader;
        break;
    case RAFT_REQUEST_VOTE_RESULT:
        set_common(request, vote->version, vote->term, 0, 0);
        request->is_pre_vote = vote->pre_vote;
        request->is_granted = vote->vote_granted;
        request->features = vote->features;
        request->capacity = vote->capacity;
        break;
    case RAFT_INSTALL_SNAPSHOT:
        set_common(request, install->version, install->term, install->last_index,
                   install->last_term);
        request->other_index = (int64_t)install->conf_index;
        encode_servers(&install->conf, arena, &request->servers);
        request->snapshot = (struct kl_bytes){ install->data.base, install->data.len };
        break;
    case RAFT_TIMEOUT_NOW:
        set_common(request, timeout_now->version, timeout_now->term, timeout_now->last_log_index,
                   timeout_now->last_log_term);
        break;
    }
}

/* raft_configuration_add rejects an unknown role and a duplicate id, so neither is checked here. */
static bool decode_servers(struct kl_quorum_message_request_server_array servers,
                           struct raft_configuration *configuration)
{
    raft_configuration_init(configuration);
    size_t voter_count = 0;
    KL_EACH(server, servers) {
        if (!kl_raft_id_is_valid(server->raft_id) ||
            raft_configuration_add(configuration, (raft_id)server->raft_id,
                                   kl_raft_address_of(server->raft_id).text, server->role) != 0) {
            voter_count = 0;
            break;
        }
        voter_count += server->role == RAFT_VOTER;
    }
    if (voter_count < 2) {
        raft_configuration_close(configuration);
    }
    return voter_count >= 2;
}

static bool decode_entry_data(const struct kl_quorum_message_request_entry *entry,
                              struct kl_buf *out)
{
    struct raft_configuration configuration;
    struct raft_buffer encoded;
    switch (entry->type) {
    case RAFT_COMMAND:
        kl_buf_append(out, entry->data.data, entry->data.size);
        return entry->data.size > 0 && entry->data.size % ALIGNMENT == 0;
    case RAFT_BARRIER:
        memset(kl_buf_extend(out, ALIGNMENT), 0, ALIGNMENT);
        return true;
    case RAFT_CHANGE:
        if (!decode_servers(entry->servers, &configuration)) {
            return false;
        }
        const int result = raft_configuration_encode(&configuration, &encoded);
        KL_ASSERT(result == 0);
        kl_buf_append(out, encoded.base, encoded.len);
        raft_free(encoded.base);
        raft_configuration_close(&configuration);
        return true;
    default:
        return false;
    }
}

/* libraft requires the data of all the entries to be in one allocation, which it calls their
 * batch. */
static bool decode_entries(const struct kl_quorum_message_request *request,
                           struct raft_append_entries *append)
{
    const size_t count = request->entries.count;
    if (count == 0) {
        return true;
    }
    struct raft_entry *entries = kl_raft_alloc(count * sizeof(*entries));
    struct kl_buf data = { 0 };
    int64_t last_term = KL_MAX(request->log_term, 1);
    for (size_t i = 0; i < count; i++) {
        const struct kl_quorum_message_request_entry *entry = &request->entries.items[i];
        const size_t start = data.size;
        if (entry->term < last_term || entry->term > request->term ||
            !decode_entry_data(entry, &data)) {
            kl_buf_fini(&data);
            raft_free(entries);
            return false;
        }
        last_term = entry->term;
        entries[i].term = (raft_term)entry->term;
        entries[i].type = (enum raft_entry_type)entry->type;
        entries[i].buf.len = data.size - start;
    }
    uint8_t *next = kl_raft_buffer_of(kl_buf_bytes(&data)).base;
    append->entries = entries;
    append->n_entries = (unsigned)count;
    for (size_t i = 0; i < count; i++) {
        entries[i].buf.base = next;
        entries[i].batch = entries[0].buf.base;
        next += entries[i].buf.len;
    }
    kl_buf_fini(&data);
    return true;
}

static bool has_valid_numbers(const struct kl_quorum_message_request *request)
{
    /* Terms are limited so that epoch_base plus a term fits in a 32-bit leader epoch. */
    return kl_raft_id_is_valid(request->from_raft_id) && request->term >= 0 &&
           request->term < INT32_MAX / 2 && request->log_index >= 0 && request->log_term >= 0 &&
           request->log_term <= request->term && request->other_index >= 0 &&
           request->current_term < INT32_MAX / 2 && request->recipient_term < INT32_MAX / 2;
}

bool kl_raft_message_decode(const struct kl_quorum_message_request *request,
                            struct raft_message *message)
{
    if (!has_valid_numbers(request)) {
        return false;
    }
    const unsigned char version = (unsigned char)request->version;
    const raft_term term = (raft_term)request->term;
    const raft_index log_index = (raft_index)request->log_index;
    const raft_term log_term = (raft_term)request->log_term;
    const raft_index other_index = (raft_index)request->other_index;

    *message = (struct raft_message){
        .type = (enum raft_message_type)request->type,
        .server_id = (raft_id)request->from_raft_id,
    };
    switch (request->type) {
    case KL_RAFT_PROGRESS_REPORT:
        return true;
    case RAFT_APPEND_ENTRIES:
        message->append_entries =
            (struct raft_append_entries){ version, term, log_index, log_term, other_index };
        return (log_index == 0) == (log_term == 0) &&
               decode_entries(request, &message->append_entries);
    case RAFT_APPEND_ENTRIES_RESULT:
        message->append_entries_result = (struct raft_append_entries_result){
            version, term, other_index, log_index, request->features, request->capacity,
        };
        return true;
    case RAFT_REQUEST_VOTE:
        message->request_vote = (struct raft_request_vote){
            version,
            term,
            message->server_id,
            log_index,
            log_term,
            request->disrupts_leader,
            request->is_pre_vote,
        };
        return true;
    case RAFT_REQUEST_VOTE_RESULT:
        message->request_vote_result = (struct raft_request_vote_result){
            version,           term, request->is_granted, request->is_pre_vote, request->features,
            request->capacity,
        };
        return true;
    case RAFT_INSTALL_SNAPSHOT:
        message->install_snapshot = (struct raft_install_snapshot){
            version, term, log_index, log_term, .conf_index = other_index,
        };
        if (log_index == 0 || log_term == 0 || request->snapshot.size == 0 ||
            !decode_servers(request->servers, &message->install_snapshot.conf)) {
            return false;
        }
        message->install_snapshot.data = kl_raft_buffer_of(request->snapshot);
        return true;
    case RAFT_TIMEOUT_NOW:
        message->timeout_now = (struct raft_timeout_now){ version, term, log_index, log_term };
        return true;
    default:
        return false;
    }
}
