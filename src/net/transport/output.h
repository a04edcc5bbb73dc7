/* A queue of chains on their way to a socket. Consecutive chains leave in one system call; large
 * extents go by sendfile, and small or encrypted ones are read into that same call.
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
    struct kl_chain chain; /* Starts with at least one byte of its own. */
    struct kl_chain_cursor sent;
    void (*on_done)(struct kl_outgoing *outgoing); /* It was sent, or dropped. */
};

struct kl_output {
    struct kl_list queue;
    size_t count;
    size_t memory_bytes; /* The buffers of the queued chains. */
};

void kl_output_init(struct kl_output *output);
void kl_output_push(struct kl_output *output, struct kl_outgoing *outgoing);
void kl_output_drop_all(struct kl_output *output);

/* Sends what it can, adding to *size. KL_AGAIN if some is left, because the socket is full or
 * because other connections deserve a turn; KL_IO if an extent's bytes are gone. */
KL_MUST_USE enum kl_status kl_output_send(struct kl_output *output, struct kl_stream *stream,
                                          size_t *size, struct kl_error *error);
