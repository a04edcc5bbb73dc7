/* A client's socket: sends request frames, and assembles the incoming bytes into response
 * frames.
 * Threads: the client's loop. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/loop.h"
#include "klamm/net/client.h"
#include "transport/output.h"

/* A response frame, with the arena that holds its decoded body. */
struct kl_response {
    struct kl_reply reply;
    struct kl_ref ref;
    struct kl_arena arena;
    size_t size;
    uint8_t data[];
};

/* A zeroed struct is a closed socket. */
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

/* Allocates a response for a frame of size bytes. Of its reply, only the arena field is set. */
struct kl_response *kl_response_new(size_t size);

/* Checks the frame's correlation id, and decodes the frame into response->reply. */
KL_MUST_USE enum kl_status kl_response_decode(struct kl_response *response,
                                              const struct kl_api_schema *api, int16_t version,
                                              int32_t correlation_id, struct kl_error *error);

/* Consumes fd. */
KL_MUST_USE enum kl_status kl_client_socket_open(struct kl_client_socket *sock,
                                                 struct kl_loop *loop, int fd,
                                                 void (*on_ready)(void *, unsigned), void *arg,
                                                 struct kl_error *error);

/* Does nothing if the socket is already closed. */
void kl_client_socket_close(struct kl_client_socket *sock);

/* Sends as much queued output as possible, and polls for writability if some remains. */
KL_MUST_USE enum kl_status kl_client_socket_send(struct kl_client_socket *sock,
                                                 struct kl_error *error);

/* Reads once, and passes each complete frame to on_frame, which consumes the frame and must not
 * close the socket. Stops if on_frame fails. Returns KL_INVALID if a frame's size is negative or
 * over the limit. */
KL_MUST_USE enum kl_status kl_client_socket_receive(
    struct kl_client_socket *sock,
    enum kl_status (*on_frame)(void *arg, struct kl_response *response, struct kl_error *error),
    void *arg, struct kl_error *error);
