/* Sends a client's request frames, and reads and decodes the response frames. */
#include "client/client_socket.h"

#include "klamm/base/endian.h"
#include "klamm/protocol/frame.h"
#include "transport/traffic.h"

/* A response up to this size takes one read. */
#define SPILL_BYTES (96 * KL_KIB)

/* The limit on the memory of a decoded response, relative to the frame's size. It suffices for
 * the densest valid response. */
#define ARENA_BYTES_PER_BYTE 64
#define ARENA_BASE_BYTES (64 * KL_KIB)

struct kl_response *kl_response_new(size_t size)
{
    struct kl_response *response = kl_alloc(sizeof(*response) + size);
    *response = (struct kl_response){ .reply.arena = &response->arena, .size = size };
    kl_ref_init(&response->ref);
    return response;
}

void kl_reply_retain(struct kl_reply *reply)
{
    kl_ref_acquire(&KL_CONTAINER_OF(reply, struct kl_response, reply)->ref);
}

void kl_reply_release(struct kl_reply *reply)
{
    struct kl_response *response = KL_CONTAINER_OF(reply, struct kl_response, reply);
    if (kl_ref_release(&response->ref)) {
        kl_arena_fini(&response->arena);
        free(response);
    }
}

enum kl_status kl_response_decode(struct kl_response *response, const struct kl_api_schema *api,
                                  int16_t version, int32_t correlation_id, struct kl_error *error)
{
    struct kl_decoder decoder = {
        .rest = { response->data, response->size },
        .arena = &response->arena,
        .arena_limit = ARENA_BASE_BYTES + ARENA_BYTES_PER_BYTE * response->size,
    };
    int32_t answered = 0;
    if (!kl_decode_response_header(&decoder, api, version, &answered)) {
        return kl_fail(error, KL_INVALID, "%s", decoder.error);
    }
    if (answered != correlation_id) {
        return kl_fail(error, KL_INVALID, "its response has correlation id %d instead of %d (%s)",
                       answered, correlation_id, api->name);
    }
    struct kl_reply *reply = &response->reply;
    reply->raw = decoder.rest;
    reply->body = kl_arena_alloc(&response->arena, api->response.size);
    if (!kl_decode(&decoder, &api->response, version, reply->body)) {
        return kl_fail(error, KL_INVALID, "%s", decoder.error);
    }
    return KL_OK;
}

enum kl_status kl_client_socket_open(struct kl_client_socket *sock, struct kl_loop *loop, int fd,
                                     void (*on_ready)(void *, unsigned), void *arg,
                                     struct kl_error *error)
{
    *sock = (struct kl_client_socket){ .stream.fd = fd, .max_frame_bytes = INT32_MAX };
    kl_output_init(&sock->output);
    const enum kl_status status = kl_watch_open(loop, fd, on_ready, arg, &sock->watch);
    if (status != KL_OK) {
        kl_stream_close(&sock->stream);
        return kl_fail(error, status, "its socket cannot be polled");
    }
    return KL_OK;
}

void kl_client_socket_close(struct kl_client_socket *sock)
{
    if (!sock->watch) {
        return;
    }
    kl_watch_close(sock->watch);
    kl_stream_close(&sock->stream);
    kl_output_drop_all(&sock->output);
    if (sock->partial) {
        kl_reply_release(&sock->partial->reply);
    }
    *sock = (struct kl_client_socket){ 0 };
}

enum kl_status kl_client_socket_send(struct kl_client_socket *sock, struct kl_error *error)
{
    size_t size = 0;
    const enum kl_status status = kl_stream_is_handshaking(&sock->stream)
                                      ? kl_stream_flush(&sock->stream, error)
                                      : kl_output_send(&sock->output, &sock->stream, &size, error);
    kl_traffic_count(size);
    kl_watch_set(sock->watch, KL_READABLE | (status == KL_AGAIN ? KL_WRITABLE : 0));
    return status == KL_AGAIN ? KL_OK : status;
}

static void move_bytes(struct kl_bytes *from, uint8_t *to, size_t *size, size_t wanted)
{
    const size_t part = KL_MIN(wanted - *size, from->size);
    memcpy(to + *size, from->data, part);
    *size += part;
    *from = (struct kl_bytes){ from->data + part, from->size - part };
}

static enum kl_status begin_frame(struct kl_client_socket *sock, struct kl_error *error)
{
    const int32_t size = kl_load_i32(sock->prefix);
    if (sock->prefix[0] == 0x15 && sock->prefix[1] == 0x03) {
        return kl_fail(error, KL_INVALID, "it expects TLS");
    }
    if (size < 0 || (size_t)size > sock->max_frame_bytes) {
        return kl_fail(error, KL_INVALID,
                       "it announced a response of %d bytes, past the %zu allowed", size,
                       sock->max_frame_bytes);
    }
    sock->partial = kl_response_new((size_t)size);
    sock->partial_size = sock->prefix_size = 0;
    return KL_OK;
}

enum kl_status kl_client_socket_receive(struct kl_client_socket *sock,
                                        enum kl_status (*on_frame)(void *, struct kl_response *,
                                                                   struct kl_error *),
                                        void *arg, struct kl_error *error)
{
    /* Once a plaintext response has begun, its remaining bytes are read directly into its frame. */
    uint8_t spill[SPILL_BYTES + KL_TLS_RECORD_BYTES];
    struct kl_stream_read_buffers read = { .spill = spill, .spill_size = SPILL_BYTES };
    if (sock->partial) {
        read.direct = sock->partial->data + sock->partial_size;
        read.direct_size = sock->partial->size - sock->partial_size;
    }
    enum kl_status status = kl_stream_read(&sock->stream, &read, error);
    if (status != KL_OK) {
        return status == KL_AGAIN ? KL_OK : status;
    }
    kl_traffic_count(read.direct_size + read.spill_size);
    sock->partial_size += read.direct_size;
    struct kl_bytes rest = { spill, read.spill_size };
    while (status == KL_OK) {
        struct kl_response *response = sock->partial;
        if (!response) {
            move_bytes(&rest, sock->prefix, &sock->prefix_size, sizeof(sock->prefix));
            if (sock->prefix_size < sizeof(sock->prefix)) {
                break;
            }
            status = begin_frame(sock, error);
            continue;
        }
        move_bytes(&rest, response->data, &sock->partial_size, response->size);
        if (sock->partial_size < response->size) {
            break;
        }
        sock->partial = NULL;
        status = on_frame(arg, response, error);
    }
    return status;
}
