/* An outgoing message: encoded bytes, with ranges of files spliced in so that record batches
 * reach a socket without a copy.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"

/* Keeps a file open, and its bytes in place, while replies refer to it. Threads: any. */
struct kl_pin {
    struct kl_ref ref;
    int fd;
    /* Lowered when the file is truncated. A reply that still has bytes to send from beyond this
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

struct kl_splice {
    size_t at; /* The extent goes before this byte of the chain's buffer. */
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

/* Adds extent behind the bytes so far, taking a reference of its own to the pin. */
void kl_chain_splice(struct kl_chain *chain, struct kl_extent extent);

static inline size_t kl_chain_size(const struct kl_chain *chain)
{
    return chain->buf.size + chain->spliced_bytes;
}
