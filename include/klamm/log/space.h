/* Free space, for a store that is never started, as on a node that is only a controller.
 * Threads: any that may block. */
#pragma once

struct kl_store;

/* Refreshes what kl_store_dir says of each directory's space. A started store does so by itself. */
void kl_store_measure_space(struct kl_store *store);
