/* Splits a connection's incoming bytes into request frames, and manages their memory. */
#include "connection/input.h"

#include "klamm/base/endian.h"

#define SHARED_BUFFER_BYTES (144 * KL_KIB)
#define SHARED_BUFFER_MIN_ROOM (48 * KL_KIB)

/* Larger frames use the budget's KL_BUDGET_HUGE tier. This is twice a producer's default
 * max.request.size. */
#define ORDINARY_FRAME_BYTES (2 * KL_MIB)

/* A smaller frame is copied to the call's arena, which is cheaper than pinning the shared read
 * buffer. */
#define COPY_BELOW_BYTES (4 * KL_KIB)

static struct kl_input_block *block_resize(struct kl_input_block *block,
                                           struct kl_budget_account *account, size_t capacity)
{
    const struct kl_input_block before =
        block ? *block : (struct kl_input_block){ account, .references = 1 };
    block = kl_realloc(block, 1, sizeof(*block) + capacity);
    *block = before;
    block->capacity = capacity;
    if (block->is_exempt) {
        kl_budget_set_exempt_size(account->budget, capacity);
    } else if (account) {
        kl_budget_charge(account, capacity - before.capacity);
    }
    return block;
}

static struct kl_input_block *block_copy(struct kl_budget_account *account, const uint8_t *data,
                                         size_t size)
{
    struct kl_input_block *block = block_resize(NULL, account, size);
    memcpy(block->data, data, size);
    return block;
}

void kl_input_block_release(struct kl_input_block *block)
{
    if (!block || --block->references > 0) {
        return;
    }
    if (block->is_exempt) {
        kl_budget_release_exemption(block->account->budget);
    } else if (block->account) {
        kl_budget_refund(block->account, block->capacity);
    }
    free(block);
}

/* Gives up the shared buffer's block. If calls still point into it, it stays allocated and is
 * charged to the budget until the last of them ends. */
void kl_shared_read_buffer_fini(struct kl_shared_read_buffer *shared_buffer)
{
    if (shared_buffer->block) {
        shared_buffer->block->account = &shared_buffer->budget->shared;
        kl_budget_charge(shared_buffer->block->account, shared_buffer->block->capacity);
        kl_input_block_release(shared_buffer->block);
        shared_buffer->block = NULL;
    }
}

static void prepare_shared_buffer(struct kl_shared_read_buffer *shared_buffer)
{
    if (shared_buffer->block && shared_buffer->block->references > 1) {
        if (SHARED_BUFFER_BYTES - shared_buffer->pinned_bytes >= SHARED_BUFFER_MIN_ROOM) {
            return;
        }
        kl_shared_read_buffer_fini(shared_buffer);
    }
    if (!shared_buffer->block) {
        shared_buffer->block = block_resize(NULL, NULL, SHARED_BUFFER_BYTES);
    }
    shared_buffer->pinned_bytes = 0;
}

void kl_input_fini(struct kl_input *input)
{
    kl_input_block_release(input->source);
    kl_input_block_release(input->partial);
    *input = (struct kl_input){ 0 };
}

static size_t declared_size(const struct kl_input *input)
{
    return (uint32_t)kl_load_i32(input->prefix);
}

/* Grows the block of an unfinished frame in proportion to the bytes that have arrived, not to
 * the declared size. It grows eightfold at first, so that a typical batch needs one allocation,
 * and later doubles. Unless the frame is exempt, one step adds at most a sixteenth of the
 * budget, or 16 KiB if that is more. */
static void grow_partial(struct kl_input *input, size_t arrived)
{
    const size_t wanted = KL_MIN(7 * arrived + 256, KL_MAX(arrived, KL_MIB));
    const size_t share = KL_MAX(input->account->budget->limit_bytes / 16, KL_SMALL_FRAME_BYTES);
    const bool is_exempt = input->partial && input->partial->is_exempt;
    const size_t headroom = is_exempt ? wanted : KL_MIN(wanted, share);
    input->partial = block_resize(input->partial, input->account,
                                  KL_MIN(arrived + headroom, declared_size(input)));
}

enum kl_status kl_input_read(struct kl_input *input, struct kl_shared_read_buffer *shared_buffer,
                             struct kl_stream *stream, size_t *size, struct kl_error *error)
{
    KL_ASSERT(!input->source);
    prepare_shared_buffer(shared_buffer);
    struct kl_stream_read_buffers read = {
        .spill = shared_buffer->block->data + shared_buffer->pinned_bytes,
        .spill_size = SHARED_BUFFER_BYTES - shared_buffer->pinned_bytes - KL_TLS_RECORD_BYTES,
    };
    if (input->partial) {
        if (input->partial_size == input->partial->capacity) {
            grow_partial(input, input->partial_size);
        }
        read.direct = input->partial->data + input->partial_size;
        read.direct_size = input->partial->capacity - input->partial_size;
    }
    /* Bytes read past the current frame may have to be kept, although the budget was not
     * consulted for them. Read fewer of them when memory is short. */
    if (kl_budget_is_half_used(shared_buffer->budget)) {
        const size_t allowed = COPY_BELOW_BYTES + (stream->tls ? read.direct_size : 0);
        read.spill_size = KL_MIN(read.spill_size, allowed);
    }
    const enum kl_status status = kl_stream_read(stream, &read, error);
    if (status != KL_OK) {
        return status;
    }
    input->partial_size += read.direct_size;
    if (read.spill_size > 0) {
        input->source = shared_buffer->block;
        input->source->references++;
        input->unread = read.spill;
        input->unread_size = read.spill_size;
        shared_buffer->pinned_bytes += read.spill_size;
    }
    *size += read.direct_size + read.spill_size;
    return KL_OK;
}

static void skip(struct kl_input *input, size_t size)
{
    input->unread += size;
    input->unread_size -= size;
    if (input->unread_size == 0) {
        kl_input_block_release(input->source);
        input->source = NULL;
    }
}

/* Names the protocol, if the four bytes of an invalid size are the start of another well-known
 * protocol. Otherwise NULL. */
static const char *foreign_protocol(const uint8_t prefix[static 4])
{
    static const char http_methods[][4] = { "GET ", "POST", "HEAD", "PUT ", "DELE",
                                            "OPTI", "PATC", "CONN", "PRI " };
    if (prefix[0] == 0x16 && prefix[1] == 0x03) {
        return "a TLS handshake to a listener that does not use TLS";
    }
    for (size_t i = 0; i < KL_COUNT_OF(http_methods); i++) {
        if (memcmp(prefix, http_methods[i], sizeof(http_methods[i])) == 0) {
            return "an HTTP request to a port that speaks Kafka's protocol";
        }
    }
    if (memcmp(prefix, "PROX", 4) == 0 || memcmp(prefix, "\r\n\r\n", 4) == 0) {
        return "a PROXY protocol header, which is not supported";
    }
    return NULL;
}

static enum kl_frame_state describe_invalid_size(const struct kl_input *input,
                                                 const struct kl_frame_limits *limits,
                                                 struct kl_error *error)
{
    const int32_t size = kl_load_i32(input->prefix);
    const char *foreign = foreign_protocol(input->prefix);
    if (foreign) {
        kl_fail(error, KL_INVALID, "it sent %s", foreign);
    } else if (size < (int32_t)limits->min_bytes) {
        kl_fail(error, KL_INVALID, "a frame of %d bytes cannot hold a request", size);
    } else {
        kl_fail(error, KL_INVALID, "a request of %d bytes exceeds %s (%zu)", size, limits->max_name,
                limits->max_bytes);
        return KL_FRAME_TOO_LARGE;
    }
    return KL_FRAME_INVALID;
}

enum kl_frame_state kl_input_peek(struct kl_input *input, const struct kl_frame_limits *limits,
                                  struct kl_frame *frame, struct kl_error *error)
{
    const size_t prefix_part =
        KL_MIN(sizeof(input->prefix) - input->prefix_size, input->unread_size);
    if (prefix_part > 0) {
        memcpy(input->prefix + input->prefix_size, input->unread, prefix_part);
        input->prefix_size += (uint8_t)prefix_part;
        skip(input, prefix_part);
    }
    if (input->prefix_size < sizeof(input->prefix)) {
        return KL_FRAME_INCOMPLETE;
    }
    const size_t size = declared_size(input);
    if (size < limits->min_bytes || size > limits->max_bytes) {
        return describe_invalid_size(input, limits, error);
    }
    if (!input->partial && input->unread_size >= size) {
        *frame = (struct kl_frame){ input->unread, size, input->source };
        return KL_FRAME_READY;
    }

    const size_t part = KL_MIN(size - input->partial_size, input->unread_size);
    if (!input->partial && kl_budget_is_half_used(input->account->budget)) {
        /* Allocate only what has arrived, since the frame has not consulted the budget yet. */
        input->partial = block_resize(NULL, input->account, part);
    } else if (!input->partial || input->partial->capacity < input->partial_size + part) {
        grow_partial(input, input->partial_size + part);
    }
    if (part > 0) {
        memcpy(input->partial->data + input->partial_size, input->unread, part);
        input->partial_size += part;
        skip(input, part);
    }
    *frame = (struct kl_frame){ input->partial->data, size, input->partial };
    return input->partial_size == size ? KL_FRAME_READY : KL_FRAME_INCOMPLETE;
}

void kl_input_take(struct kl_input *input, bool is_short_lived, struct kl_arena *arena,
                   struct kl_frame *frame)
{
    input->prefix_size = 0;
    if (input->partial) {
        input->partial = NULL;
        input->partial_size = 0;
        return;
    }
    if (frame->size == 0) {
        *frame = (struct kl_frame){ .data = kl_arena_alloc(arena, 1) };
        return;
    }
    if (frame->size < COPY_BELOW_BYTES) {
        frame->data = memcpy(kl_arena_alloc(arena, frame->size), frame->data, frame->size);
        frame->block = NULL;
    } else if (is_short_lived) {
        frame->block->references++;
    } else {
        frame->block = block_copy(input->account, frame->data, frame->size);
        frame->data = frame->block->data;
    }
    skip(input, frame->size);
}

void kl_input_copy_unread(struct kl_input *input, struct kl_shared_read_buffer *shared_buffer)
{
    if (input->source && input->source == shared_buffer->block) {
        input->source = block_copy(input->account, input->unread, input->unread_size);
        input->unread = input->source->data;
        kl_input_block_release(shared_buffer->block);
    }
}

bool kl_input_needs_budget(const struct kl_input *input)
{
    return input->partial && !input->partial->is_exempt &&
           declared_size(input) > KL_SMALL_FRAME_BYTES;
}

enum kl_budget_tier kl_input_tier(const struct kl_input *input)
{
    return declared_size(input) > ORDINARY_FRAME_BYTES ? KL_BUDGET_HUGE : KL_BUDGET_ORDINARY;
}

void kl_input_take_exemption(struct kl_input *input)
{
    struct kl_input_block *block = input->partial;
    block->is_exempt = true;
    kl_budget_set_exempt_size(block->account->budget, block->capacity);
    kl_budget_refund(block->account, block->capacity);
}
