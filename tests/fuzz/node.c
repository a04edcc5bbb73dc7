/* Starts a node inside this process, and sends it requests over a blocking loopback socket. */
#include "node.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include "fuzz.h"
#include "isolation.h"
#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "klamm/base/vec.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/delete_acls.h"
#include "klamm/protocol/messages/delete_topics.h"
#include "klamm/protocol/messages/describe_groups.h"
#include "klamm/protocol/messages/describe_transactions.h"
#include "klamm/protocol/messages/find_coordinator.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/protocol/messages/metadata.h"
#include "klamm/security/acl.h"
#include "server_thread.h"

static int connection = -1;

static void pause_until(int64_t deadline_ms)
{
    KL_ASSERT(kl_monotonic_ms() < deadline_ms);
    usleep(1000);
}

void fuzz_node_start_with(const char *settings)
{
    struct kl_arena arena = { 0 };
    fuzz_server_start(kl_arena_format(&arena,
                                      "%slog.dirs=%s\nnum.network.threads=1\nauthorizer.class.name="
                                      "org.apache.kafka.metadata.authorizer.StandardAuthorizer\n"
                                      "super.users=User:ANONYMOUS\n",
                                      settings, fuzz_path(&arena, "data"))
                          .data);
    kl_arena_fini(&arena);
    for (const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS; fuzz_own_port() == 0;) {
        KL_ASSERT(!fuzz_server_has_ended());
        pause_until(deadline_ms);
    }
}

void fuzz_node_start(void)
{
    fuzz_node_start_with("listeners=PLAINTEXT://127.0.0.1:0\n"
                         "offsets.topic.num.partitions=1\n"
                         "transaction.state.log.num.partitions=1\n"
                         "group.initial.rebalance.delay.ms=0\n"
                         "group.min.session.timeout.ms=1\n"
                         "group.consumer.assignment.interval.ms=0\n");
}

void fuzz_node_stop(void)
{
    fuzz_node_disconnect();
    fuzz_server_ask_to_stop();
    struct kl_error error;
    FUZZ_MUST(fuzz_server_join(&error), error);
}

void fuzz_node_disconnect(void)
{
    if (connection >= 0) {
        fuzz_reset_connection(connection);
        connection = -1;
    }
}

void fuzz_node_send(struct kl_bytes frame)
{
    if (connection < 0) {
        const struct sockaddr_in address = { .sin_family = AF_INET,
                                             .sin_port = htons(fuzz_own_port()),
                                             .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
        connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        const int result = (int)TEMP_FAILURE_RETRY(
            connect(connection, (const struct sockaddr *)&address, sizeof(address)));
        KL_ASSERT(result == 0);
    }
    struct kl_buf out = { 0 };
    kl_store_i32(kl_buf_extend(&out, KL_FRAME_PREFIX_SIZE), (int32_t)frame.size);
    kl_buf_append(&out, frame.data, frame.size);
    for (ssize_t sent = 0; sent >= 0 && out.size > 0;) {
        kl_buf_consume(&out, (size_t)sent);
        sent = TEMP_FAILURE_RETRY(send(connection, out.data, out.size, MSG_NOSIGNAL));
    }
    kl_buf_fini(&out);
}

static bool receive_all(uint8_t *to, size_t size)
{
    const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS;
    while (size > 0) {
        const ssize_t got = recv(connection, to, size, MSG_DONTWAIT);
        if (got > 0) {
            to += got;
            size -= (size_t)got;
        } else if (got < 0 && errno == EAGAIN) {
            KL_ASSERT(kl_monotonic_ms() < deadline_ms);
            poll(&(struct pollfd){ .fd = connection, .events = POLLIN }, 1, 1000);
        } else {
            fuzz_node_disconnect();
            return false;
        }
    }
    return true;
}

struct kl_bytes fuzz_node_receive(struct kl_arena *arena)
{
    uint8_t prefix[KL_FRAME_PREFIX_SIZE];
    if (!receive_all(prefix, sizeof(prefix))) {
        return KL_BYTES_NULL;
    }
    const size_t size = (uint32_t)kl_load_i32(prefix);
    uint8_t *frame = kl_arena_alloc(arena, size);
    return receive_all(frame, size) ? (struct kl_bytes){ frame, size } : KL_BYTES_NULL;
}

bool fuzz_locate_request(struct kl_bytes piece, struct kl_rng *rng,
                         struct fuzz_message_location *location)
{
    (void)rng;
    struct kl_decoder decoder = { .rest = piece };
    struct kl_request_header header;
    const struct kl_api_schema *api = kl_decode_request_header(&decoder, &header)
                                          ? kl_api_schema_find(header.request_api_key)
                                          : NULL;
    if (api) {
        *location = (struct fuzz_message_location){ &api->request, header.request_api_version,
                                                    piece.size - decoder.rest.size };
    }
    return api != NULL;
}

void *fuzz_decode_response(struct kl_bytes frame, const struct kl_api_schema *api, int16_t version,
                           struct kl_arena *arena)
{
    struct kl_decoder decoder = { .rest = frame, .arena = arena };
    void *response = kl_message_new(&api->response, arena);
    int32_t correlation_id;
    if (!kl_decode_response_header(&decoder, api, version, &correlation_id) ||
        !kl_decode(&decoder, &api->response, version, response)) {
        kl_panic(__FILE__, __LINE__, decoder.error);
    }
    KL_ASSERT(decoder.rest.size == 0);
    return response;
}

void *fuzz_node_call(const struct kl_api_schema *api, int16_t version, const void *request,
                     struct kl_arena *arena)
{
    struct kl_buf frame = { 0 };
    kl_encode_request_header(&frame, api, version, 1, KL_STR("keeper"));
    kl_encode_buf(&frame, &api->request, version, request);
    fuzz_node_send(kl_buf_bytes(&frame));
    kl_buf_fini(&frame);
    return fuzz_decode_response(fuzz_node_receive(arena), api, version, arena);
}

static void note_error(enum kl_wire_error error, void *has_error)
{
    *(bool *)has_error |= error != KL_WIRE_TRANSACTIONAL_ID_NOT_FOUND;
}

static void call_until_served(const struct kl_api_schema *api, int16_t version, const void *request,
                              struct kl_arena *arena)
{
    for (const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS;;
         pause_until(deadline_ms)) {
        bool has_error = false;
        kl_message_each_error(&api->response, version, fuzz_node_call(api, version, request, arena),
                              note_error, &has_error);
        if (!has_error) {
            return;
        }
    }
}

static const struct kl_metadata_response *list_topics(struct kl_arena *arena)
{
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.topics.is_null = true;
    return fuzz_node_call(&kl_metadata_schema, 12, &request, arena);
}

static void delete_everything(struct kl_arena *arena)
{
    struct kl_delete_acls_request acls = kl_delete_acls_request_defaults;
    *kl_delete_acls_request_filter_push(arena, &acls.filters) =
        (struct kl_delete_acls_request_filter){ .resource_type_filter = KL_RESOURCE_ANY,
                                                .pattern_type_filter = KL_PATTERN_ANY,
                                                .operation = KL_ACL_ANY,
                                                .permission_type = KL_PERMISSION_ANY };
    call_until_served(&kl_delete_acls_schema, 3, &acls, arena);

    for (const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS;;
         pause_until(deadline_ms)) {
        const struct kl_metadata_response *metadata = list_topics(arena);
        struct kl_delete_topics_request request = { .timeout_ms = FUZZ_TIMEOUT_MS };
        KL_EACH(topic, metadata->topics) {
            *kl_str_push(arena, &request.topic_names) = topic->name;
        }
        if (request.topic_names.count == 0) {
            return;
        }
        fuzz_node_call(&kl_delete_topics_schema, 5, &request, arena);
    }
}

static struct kl_uuid create_topic(struct kl_str name, struct kl_arena *arena)
{
    struct kl_create_topics_request request = kl_create_topics_request_defaults;
    *kl_create_topics_request_topic_push(arena, &request.topics) =
        (struct kl_create_topics_request_topic){ name, 2, 1 };
    fuzz_node_call(&kl_create_topics_schema, 7, &request, arena);

    struct kl_list_offsets_request probe = kl_list_offsets_request_defaults;
    struct kl_list_offsets_request_topic *wanted =
        kl_list_offsets_request_topic_push(arena, &probe.topics);
    probe.replica_id = -1;
    wanted->name = name;
    kl_list_offsets_request_partition_push(arena, &wanted->partitions)->timestamp = -1;
    call_until_served(&kl_list_offsets_schema, 1, &probe, arena);

    const struct kl_metadata_response *metadata = list_topics(arena);
    KL_EACH(topic, metadata->topics) {
        if (kl_str_equal(topic->name, name)) {
            return topic->topic_id;
        }
    }
    KL_UNREACHABLE();
}

void fuzz_node_reset(struct kl_uuid topic_ids[static 2])
{
    struct kl_arena arena = { 0 };
    delete_everything(&arena);
    topic_ids[0] = create_topic(KL_STR("a"), &arena);
    topic_ids[1] = create_topic(KL_STR("b"), &arena);
    for (int8_t type = 0; type < 2; type++) {
        const struct kl_find_coordinator_request request = { .key = KL_STR("g"), .key_type = type };
        call_until_served(&kl_find_coordinator_schema, 3, &request, &arena);
    }
    struct kl_describe_groups_request groups = kl_describe_groups_request_defaults;
    *kl_str_push(&arena, &groups.groups) = KL_STR("g");
    call_until_served(&kl_describe_groups_schema, 5, &groups, &arena);
    const struct kl_describe_transactions_request transactions = { groups.groups };
    call_until_served(&kl_describe_transactions_schema, 0, &transactions, &arena);
    kl_arena_fini(&arena);
}
