/* The calling side of one socket: frames go out, and whole frames come back.
 * Threads: its loop. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/loop.h"
#include "klamm/net/client.h"
#include "transport/output.h"

/* A response frame, and room for what it decodes to. */
struct kl_response {
    struct kl_reply reply;
    struct kl_ref ref;
    struct kl_arena arena;
    size_t size;
    uint8_t data[];
};

/* Zeroed is closed. */
struct kl_client_socket {
    struct kl_stream stream;
    struct kl_watch *watch;
    struct kl_output output;
    size_t max_frame_bytes;

    uint8_t prefix[4];
    size_t prefix_size;
    struct kl_response *partial;
    size_t partial_size;
};

/* The fields of its reply are zero, but for the arena. */
struct kl_response *kl_response_new(size_t size);

/* Checks the frame against the request that it should answer, and decodes it into its reply. */
KL_MUST_USE enum kl_status kl_response_decode(struct kl_response *response,
                                              const struct kl_api_schema *api, int16_t version,
                                              int32_t correlation_id, struct kl_error *error);

/* Consumes fd. */
KL_MUST_USE enum kl_status kl_client_socket_open(struct kl_client_socket *sock,
                                                 struct kl_loop *loop, int fd,
                                                 void (*on_ready)(void *, unsigned), void *arg,
                                                 struct kl_error *error);

/* Harmless on a closed wire. */
void kl_client_socket_close(struct kl_client_socket *sock);

/* Sends what it can, and watches for room if that is not everything. */
KL_MUST_USE enum kl_status kl_client_socket_send(struct kl_client_socket *sock,
                                                 struct kl_error *error);

/* Reads once, and passes each frame that is complete to on_frame, which consumes it and must not
 * close the wire. A failure of on_frame ends the reading. KL_INVALID for an impossible size. */
KL_MUST_USE enum kl_status kl_client_socket_receive(
    struct kl_client_socket *sock,
    enum kl_status (*on_frame)(void *arg, struct kl_response *response, struct kl_error *error),
    void *arg, struct kl_error *error);
