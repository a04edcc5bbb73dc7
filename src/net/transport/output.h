/* A socket's queue of outgoing messages. Consecutive messages are written with one system call.
 * Large file extents are sent with sendfile; small extents, and all extents under TLS, are read
 * into memory and written with the rest. Neither is allowed to block the loop, although a page may
 * have left the cache since the extent was made: see struct kl_file_send.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/base/chain.h"
#include "klamm/base/list.h"
#include "transport/stream.h"

/* A position in a chain. */
struct kl_chain_cursor {
    size_t byte;
    size_t splice;
    size_t into_extent;
};

struct kl_outgoing {
    struct kl_list link;
    struct kl_chain chain; /* Must begin with buffer bytes, not with an extent. */
    struct kl_chain_cursor sent;
    void (*on_done)(struct kl_outgoing *outgoing); /* Runs when the message is sent or dropped. */
};

#define KL_OUTPUT_TURN_BYTES (256 * KL_KIB)

struct kl_output {
    struct kl_list queue;
    size_t count;
    size_t memory_bytes; /* The total buffer size of the queued chains, without extents. */

    /* A turn is what a connection sends before it yields to the others on its loop. */
    size_t max_turn_bytes; /* The owner may change it at any time. */
    size_t turn_bytes;
    bool has_yielded; /* The last KL_AGAIN was for the end of a turn, and not for a full socket. */
};

void kl_output_init(struct kl_output *output);
void kl_output_push(struct kl_output *output, struct kl_outgoing *outgoing);
void kl_output_drop_all(struct kl_output *output);

/* Sends as much as possible, and adds the number of bytes to *size. Returns KL_AGAIN if output
 * remains, because the socket is full or the connection must yield to others. Returns KL_BUSY if
 * the next bytes need a struct kl_file_send, and KL_IO if an extent's file was truncated. */
KL_MUST_USE enum kl_status kl_output_send(struct kl_output *output, struct kl_stream *stream,
                                          size_t *size, struct kl_error *error);

/* Sends the part of an extent that is next in the output, by sendfile or by a read that is allowed
 * to wait for the disk. Nothing else may use the stream from begin to end. The output may be pushed
 * to or dropped meanwhile. */
struct kl_file_send {
    struct kl_stream *stream;
    struct kl_extent extent; /* Holds a reference to the pin. */
    size_t max_bytes;
    size_t sent_bytes;
    enum kl_status status;
    struct kl_error error;
};

/* Call it after kl_output_send has returned KL_BUSY. */
void kl_file_send_begin(struct kl_file_send *send, struct kl_output *output,
                        struct kl_stream *stream);

/* May block. Threads: any. */
void kl_file_send_run(struct kl_file_send *send);

/* Takes the sent bytes off output, which is NULL if it has been dropped. Returns KL_OK if
 * kl_output_send may go on, KL_AGAIN if the socket is full, or a failure with send->error. */
KL_MUST_USE enum kl_status kl_file_send_end(struct kl_file_send *send, struct kl_output *output);
