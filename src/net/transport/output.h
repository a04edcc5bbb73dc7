/* A socket's queue of outgoing messages. Consecutive messages are written with one system call.
 * Large file extents are sent with sendfile; small extents, and all extents under TLS, are read
 * into memory and written with the rest.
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

struct kl_output {
    struct kl_list queue;
    size_t count;
    size_t memory_bytes; /* The total buffer size of the queued chains, without extents. */
};

void kl_output_init(struct kl_output *output);
void kl_output_push(struct kl_output *output, struct kl_outgoing *outgoing);
void kl_output_drop_all(struct kl_output *output);

/* Sends as much as possible, and adds the number of bytes to *size. Returns KL_AGAIN if output
 * remains, because the socket is full or the connection must yield to others. Returns KL_IO if
 * an extent's file was truncated or cannot be read. */
KL_MUST_USE enum kl_status kl_output_send(struct kl_output *output, struct kl_stream *stream,
                                          size_t *size, struct kl_error *error);
