/* Adds the pages of a node's HTTP listener to a debug bundle.
 * Threads: the main thread. */
#pragma once

#include "debug/bundle.h"
#include "klamm/config/config.h"

void kl_bundle_add_http(struct kl_bundle *bundle, const struct kl_config *config);
