/* A chain is an outgoing message: a buffer of encoded bytes, with file ranges (extents) inserted
 * at given positions, so that record batches can be sent without copying.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"

struct kl_executor;

/* A reference-counted handle that keeps a file open while replies refer to it. Threads: any. */
struct kl_pin {
    struct kl_ref ref;
    int fd;
    struct kl_executor *executor; /* Runs the sends from the file that may wait for its disk. */
    /* Lowered when the file is truncated. A reply that still has to send bytes beyond this
     * position can never be completed, so its connection must close. */
    _Atomic int64_t intact_size;
    void (*on_unpinned)(struct kl_pin *pin);
};

static inline void kl_pin_release(struct kl_pin *pin)
{
    if (kl_ref_release(&pin->ref)) {
        pin->on_unpinned(pin);
    }
}

/* A range of a file that was in the page cache when the extent was made. */
struct kl_extent {
    struct kl_pin *pin;
    int64_t position;
    size_t size;
};

/* Whether the file has not been truncated below the extent's end. */
static inline bool kl_extent_is_intact(struct kl_extent extent)
{
    return extent.position + (int64_t)extent.size <= extent.pin->intact_size;
}

struct kl_splice {
    size_t at; /* The extent is sent before this offset of the chain's buffer. */
    struct kl_extent extent;
};

/* A zeroed chain is empty. */
struct kl_chain {
    struct kl_buf buf;
    KL_VEC(struct kl_splice) splices;
    size_t spliced_bytes;
};

/* Releases the pins, frees the memory and leaves the chain empty. */
void kl_chain_fini(struct kl_chain *chain);

/* Appends extent after the bytes so far, and takes its own reference to the extent's pin. */
void kl_chain_splice(struct kl_chain *chain, struct kl_extent extent);

static inline size_t kl_chain_size(const struct kl_chain *chain)
{
    return chain->buf.size + chain->spliced_bytes;
}
