/* The periodic removal of expired delegation tokens.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Takes one step of a pass over the tokens, which removes those that have expired and indexes the
 * others. *next_id is the id to continue from, on the heap. It is null before the first step and
 * after the last. */
void kl_remove_expired_tokens(struct kl_operation *op, struct kl_str *next_id);
