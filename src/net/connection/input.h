/* Splits a connection's incoming bytes into request frames. Between frames, a connection holds
 * no buffer.
 *
 * All connections of a processor read into one shared buffer. A frame that arrives complete is
 * taken from there. An incomplete frame moves to a block of its own, which grows as bytes arrive
 * and receives the rest of them directly. Complete frames that cannot start yet are copied out
 * too, so that the next connection can use the shared buffer.
 *
 * Threads: the connection's loop. */
#pragma once

#include "connection/memory_budget.h"
#include "klamm/base/arena.h"
#include "transport/stream.h"

/* Frames up to this size are read even when the memory budget is exhausted. */
#define KL_SMALL_FRAME_BYTES (16 * KL_KIB)

/* A reference-counted buffer that frames point into. */
struct kl_input_block {
    /* The account that it is charged to; NULL while it is the shared read buffer. */
    struct kl_budget_account *account;
    size_t capacity;
    unsigned references;
    bool is_exempt;
    uint8_t data[];
};

/* The buffer that all connections of a processor read into. Zero it and set budget before use. */
struct kl_shared_read_buffer {
    struct kl_budget *budget;
    struct kl_input_block *block;
    size_t pinned_bytes; /* Open calls may point into the block below this offset. */
};

/* A connection's input. A zeroed struct is empty. */
struct kl_input {
    struct kl_budget_account *account; /* Set it before use. */
    /* The block that unread points into: bytes received but not yet parsed. */
    struct kl_input_block *source;
    uint8_t *unread;
    size_t unread_size;

    uint8_t prefix[4];
    uint8_t prefix_size;
    struct kl_input_block *partial; /* The current frame, if it needed more than one read. */
    size_t partial_size;
};

enum kl_frame_state {
    KL_FRAME_INCOMPLETE,
    KL_FRAME_READY,
    KL_FRAME_INVALID,
    KL_FRAME_TOO_LARGE,
};

/* The allowed frame sizes. max_name names the setting behind max_bytes, for the error message. */
struct kl_frame_limits {
    size_t min_bytes;
    size_t max_bytes;
    const char *max_name;
};

struct kl_frame {
    uint8_t *data;
    size_t size;
    struct kl_input_block *block; /* The owner releases it. NULL if the frame is in an arena. */
};

/* Accepts NULL. */
void kl_input_block_release(struct kl_input_block *block);

void kl_shared_read_buffer_fini(struct kl_shared_read_buffer *shared_buffer);
void kl_input_fini(struct kl_input *input);

/* Reads once, and adds the number of bytes to *size. input must have no unread bytes. Call
 * kl_input_copy_unread before another connection reads into the shared buffer. */
KL_MUST_USE enum kl_status kl_input_read(struct kl_input *input,
                                         struct kl_shared_read_buffer *shared_buffer,
                                         struct kl_stream *stream, size_t *size,
                                         struct kl_error *error);

/* Parses the next frame. A complete frame is returned again until kl_input_take takes it. */
enum kl_frame_state kl_input_peek(struct kl_input *input, const struct kl_frame_limits *limits,
                                  struct kl_frame *frame, struct kl_error *error);

/* Takes the frame that kl_input_peek returned. A frame in a shared block is copied to arena or
 * to a block of its own, so that it pins no other memory. The exception is a frame of 4 KiB or
 * more with is_short_lived, which stays in place. */
void kl_input_take(struct kl_input *input, bool is_short_lived, struct kl_arena *arena,
                   struct kl_frame *frame);

void kl_input_copy_unread(struct kl_input *input, struct kl_shared_read_buffer *shared_buffer);

static inline bool kl_input_is_empty(const struct kl_input *input)
{
    return input->prefix_size == 0 && input->unread_size == 0;
}

/* Whether the current frame is unfinished, large and not exempt, so that the next read needs
 * kl_budget_request first. */
bool kl_input_needs_budget(const struct kl_input *input);

/* These two apply only while kl_input_needs_budget is true. */
enum kl_budget_tier kl_input_tier(const struct kl_input *input);
void kl_input_take_exemption(struct kl_input *input);
