/* Helpers for parsing and describing the values of settings, beyond kl_setting_parse.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/config/settings.h"

/* Like kl_setting_parse, for a value on its way into the metadata log. Java brokers may read it
 * there, so a topic config's choice must be spelt exactly. */
KL_MUST_USE enum kl_status kl_setting_parse_exact(enum kl_setting id, struct kl_str text,
                                                  struct kl_arena *arena, struct kl_value *value,
                                                  struct kl_error *error);

/* Appends what the row accepts, such as "a whole number, 1 or more". Appends nothing for free
 * text. */
void kl_setting_allowed(const struct kl_setting_row *row, struct kl_buf *out);

/* Splits text at commas, trims the items, and drops the empty ones. */
struct kl_str_list kl_list_split(struct kl_str text, struct kl_arena *arena);

/* Joins the items with commas, into a NUL-terminated string. */
struct kl_str kl_list_join(struct kl_str_list list, struct kl_arena *arena);

/* Ignores the case of ASCII letters. */
bool kl_list_has_nocase(struct kl_str_list list, const char *item);
