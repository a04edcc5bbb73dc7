/* Walking UTF-8 a character at a time.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

/* The length of the well-formed UTF-8 character that text starts with, or 0. */
size_t kl_utf8_char_size(struct kl_str text);
