/* Picks values that suit a field's name, and that often match the values in other messages. */
#pragma once

#include "message_generator.h"

int64_t fuzz_pick_number(const struct fuzz_generator *generator, const char *field);
struct kl_str fuzz_pick_text(const struct fuzz_generator *generator, const char *field);
struct kl_bytes fuzz_pick_bytes(const struct fuzz_generator *generator, const char *field);
