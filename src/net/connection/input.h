/* Cuts a connection's bytes into frames, holding no memory between them.
 *
 * Every connection of a loop reads into that loop's slab. A frame that arrived whole is handed
 * on from there; one that did not moves to a block of its own, which grows with the bytes that
 * arrive and takes the rest of them directly. Whole frames that cannot start yet are moved out
 * as well, so that the slab is free for the next connection.
 *
 * Threads: the connection's loop. */
#pragma once

#include "connection/memory_budget.h"
#include "klamm/base/arena.h"
#include "transport/stream.h"

/* Frames up to this size are read even when the budget is spent. */
#define KL_SMALL_FRAME_BYTES (16 * KL_KIB)

/* Counted memory that frames point into. */
struct kl_input_block {
    struct kl_budget *budget; /* What it is charged to; NULL while it is the slab. */
    size_t capacity;
    unsigned references;
    bool is_exempt;
    uint8_t data[];
};

/* Zeroed but for budget, it is ready. */
struct kl_shared_read_buffer {
    struct kl_budget *budget;
    struct kl_input_block *block;
    size_t pinned_bytes; /* Open calls may point below this. */
};

/* Zeroed is empty. */
struct kl_input {
    struct kl_input_block *source; /* Holds the bytes that were read and not yet looked at. */
    uint8_t *unread;
    size_t unread_size;

    uint8_t prefix[4];
    uint8_t prefix_size;
    struct kl_input_block *partial; /* The current frame, if it came in pieces. */
    size_t partial_size;
};

enum kl_frame_state {
    KL_FRAME_INCOMPLETE,
    KL_FRAME_READY,
    KL_FRAME_INVALID,
};

/* The sizes that a frame may have, and what to blame for the upper one. */
struct kl_frame_limits {
    size_t min_bytes;
    size_t max_bytes;
    const char *max_name;
};

struct kl_frame {
    uint8_t *data;
    size_t size;
    struct kl_input_block *block; /* To release; NULL if the frame is in an arena. */
};

/* Harmless on NULL. */
void kl_input_block_release(struct kl_input_block *block);

void kl_shared_read_buffer_fini(struct kl_shared_read_buffer *shared_buffer);
void kl_input_fini(struct kl_input *input);

/* Reads once, adding to *size. Nothing may be unread. kl_input_copy_unread must follow before
 * another connection reads. */
KL_MUST_USE enum kl_status kl_input_read(struct kl_input *input,
                                         struct kl_shared_read_buffer *shared_buffer,
                                         struct kl_stream *stream, size_t *size,
                                         struct kl_error *error);

/* Looks for the next frame. One that is ready stays the next until it is taken. */
enum kl_frame_state kl_input_peek(struct kl_input *input, struct kl_budget *budget,
                                  const struct kl_frame_limits *limits, struct kl_frame *frame,
                                  struct kl_error *error);

/* Takes the frame that was peeked. Unless is_short_lived, which promises a short life, it is moved
 * to where it holds no more memory than its own. */
void kl_input_take(struct kl_input *input, struct kl_budget *budget, bool is_short_lived,
                   struct kl_arena *arena, struct kl_frame *frame);

void kl_input_copy_unread(struct kl_input *input, struct kl_shared_read_buffer *shared_buffer);

static inline bool kl_input_is_empty(const struct kl_input *input)
{
    return input->prefix_size == 0 && input->unread_size == 0;
}

/* Whether the next read goes to a frame that must ask the budget first. */
bool kl_input_needs_budget(const struct kl_input *input);

/* Both are for a frame that needs the budget. */
enum kl_budget_tier kl_input_tier(const struct kl_input *input);
void kl_input_take_exemption(struct kl_input *input);
