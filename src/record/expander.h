/* Decompresses a batch's records a piece at a time.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/record/compression.h"

struct kl_expander;

/* Retains input. Each thread keeps one released expander for reuse, since a codec's state costs
 * more to set up than a typical batch costs to read. */
struct kl_expander *kl_expander_acquire(enum kl_compression compression, struct kl_bytes input);
void kl_expander_release(struct kl_expander *expander);

/* What has been expanded, for the caller to consume. */
struct kl_buf *kl_expander_window(struct kl_expander *expander);

/* Adds to the window. KL_CLOSED at the proper end of the input, and KL_CORRUPT with a fault. */
KL_MUST_USE enum kl_status kl_expander_step(struct kl_expander *expander, const char **fault);
