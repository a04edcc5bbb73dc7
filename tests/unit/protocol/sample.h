/* Random messages of any schema, for the tests that must hold for all of them. */
#pragma once

#include "klamm/protocol/schema.h"

/* The same seed gives the same message. It sets only what the version can carry. */
void *sample_message(const struct kl_schema *schema, int16_t version, unsigned seed,
                     struct kl_arena *arena);

/* Compares field by field; null differs from empty. */
bool messages_equal(const struct kl_schema *schema, const void *a, const void *b);
