/* Random messages of any schema, for the tests that must hold for all of them. */
#pragma once

#include "klamm/base/random.h"
#include "klamm/protocol/schema.h"

/* Sets only what the version can carry. */
void *sample_message(const struct kl_schema *schema, int16_t version, struct kl_rng *rng,
                     struct kl_arena *arena);

/* Compares field by field; null differs from empty. */
bool messages_equal(const struct kl_schema *schema, const void *a, const void *b);
