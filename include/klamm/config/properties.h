/* Parses Java properties files. It accepts '=', ':' or a space as the separator, backslash
 * continuations and escapes, '#' and '!' comments, any line ending, and UTF-8, Latin-1 or (with
 * a byte order mark) UTF-16.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_property {
    struct kl_str key;
    struct kl_str value;
    /* The line on which the key starts, counted from one. Not positive if it came from no file. */
    int line;
};

struct kl_properties {
    const struct kl_property *items;
    size_t count;
};

/* Gives every entry in order, duplicates included, as terminated UTF-8 in arena and without
 * white space at either end. A failure's message starts with "line N". */
KL_MUST_USE enum kl_status kl_properties_parse(struct kl_bytes text, struct kl_arena *arena,
                                               struct kl_properties *properties,
                                               struct kl_error *error);

/* Reads and parses a file. A failure's message names it; a missing one is KL_NOT_FOUND. */
KL_MUST_USE enum kl_status kl_properties_read(const char *path, struct kl_arena *arena,
                                              struct kl_properties *properties,
                                              struct kl_error *error);

/* Reads text as the value of one entry: joins continued lines, and decodes the escapes. Other line
 * breaks are kept. */
KL_MUST_USE enum kl_status kl_properties_unescape(struct kl_str text, struct kl_arena *arena,
                                                  struct kl_str *value, struct kl_error *error);

/* Reads a file that holds one value and no escapes, such as a mounted secret. The encodings are
 * those of a properties file, and white space at either end is dropped. */
KL_MUST_USE enum kl_status kl_properties_read_value(const char *path, struct kl_arena *arena,
                                                    struct kl_str *value, struct kl_error *error);

/* The last entry for key, which overrides earlier ones, or NULL. */
const struct kl_property *kl_properties_find(struct kl_properties properties, struct kl_str key);

/* Appends a file's text without its entries for the given keys. The rest is copied byte for byte,
 * so that Java and Klamm each read it as before. Only UTF-16 is converted, to UTF-8. */
KL_MUST_USE enum kl_status kl_properties_copy_without(struct kl_bytes text,
                                                      const struct kl_str *keys, size_t key_count,
                                                      struct kl_buf *out, struct kl_error *error);

/* Appends an entry in ASCII, which reads the same in any encoding. value is UTF-8. */
void kl_properties_append(struct kl_buf *out, const char *key, struct kl_str value);
