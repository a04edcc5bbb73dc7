/* Random messages of any schema, for tests of properties that every schema must have. */
#pragma once

#include "klamm/base/random.h"
#include "klamm/protocol/schema.h"

/* Sets only the fields that the version has. */
void *sample_message(const struct kl_schema *schema, int16_t version, struct kl_rng *rng,
                     struct kl_arena *arena);

/* Compares field by field; null differs from empty. */
bool messages_equal(const struct kl_schema *schema, const void *a, const void *b);
