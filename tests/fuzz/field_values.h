/* Values that suit a field of a given name, and often agree with those in other messages. */
#pragma once

#include "message_generator.h"

int64_t fuzz_pick_number(const struct fuzz_shaper *shaper, const char *field);
struct kl_str fuzz_pick_text(const struct fuzz_shaper *shaper, const char *field);
struct kl_bytes fuzz_pick_bytes(const struct fuzz_shaper *shaper, const char *field);
