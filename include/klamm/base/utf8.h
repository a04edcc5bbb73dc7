/* Validates UTF-8 one character at a time.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

/* The size in bytes of text's first character, or 0 if text is empty or starts with invalid
 * UTF-8. */
size_t kl_utf8_char_size(struct kl_str text);
