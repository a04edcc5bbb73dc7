/* Adds file extents to an outgoing message, and releases them. */
#include "klamm/base/chain.h"

void kl_chain_fini(struct kl_chain *chain)
{
    KL_EACH(splice, chain->splices) {
        kl_pin_release(splice->extent.pin);
    }
    KL_VEC_FINI(&chain->splices);
    kl_buf_fini(&chain->buf);
    chain->spliced_bytes = 0;
}

void kl_chain_splice(struct kl_chain *chain, struct kl_extent extent)
{
    if (extent.size == 0) {
        return;
    }
    kl_ref_acquire(&extent.pin->ref);
    KL_VEC_PUSH(&chain->splices, (struct kl_splice){ .at = chain->buf.size, .extent = extent });
    chain->spliced_bytes += extent.size;
}
