/* Slices: pointer-and-length views of text or bytes, which do not own their memory. A slice
 * whose data is NULL is Kafka's null, which differs from empty. Text is not NUL-terminated.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct kl_str {
    const char *data;
    size_t size;
};

struct kl_bytes {
    const uint8_t *data;
    size_t size;
};

/* A string literal as a slice. */
#define KL_STR(literal) ((struct kl_str){ "" literal, sizeof(literal) - 1 })
#define KL_STR_NULL ((struct kl_str){ NULL, 0 })
#define KL_BYTES_NULL ((struct kl_bytes){ NULL, 0 })
#define KL_BYTES_EMPTY ((struct kl_bytes){ (const uint8_t *)"", 0 })

/* An object's bytes as a slice, for use as a map key. The object must have no padding. */
#define KL_BYTES_OF(object) ((struct kl_bytes){ (const uint8_t *)&(object), sizeof(object) })

/* The arguments for "%.*s". */
#define KL_STR_ARG(str) (int)(str).size, ((str).data ? (str).data : "")

/* NULL gives the null slice. */
static inline struct kl_str kl_str_from(const char *text)
{
    return (struct kl_str){ text, text ? strlen(text) : 0 };
}

static inline struct kl_bytes kl_str_bytes(struct kl_str str)
{
    return (struct kl_bytes){ (const uint8_t *)str.data, str.size };
}

static inline struct kl_str kl_bytes_str(struct kl_bytes bytes)
{
    return (struct kl_str){ (const char *)bytes.data, bytes.size };
}

/* Compares contents, so null equals empty. */
static inline bool kl_bytes_equal(struct kl_bytes a, struct kl_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool kl_str_equal(struct kl_str a, struct kl_str b)
{
    return kl_bytes_equal(kl_str_bytes(a), kl_str_bytes(b));
}

static inline bool kl_str_is(struct kl_str str, const char *text)
{
    return kl_str_equal(str, kl_str_from(text));
}

/* Like kl_str_is, ignoring the case of ASCII letters. */
bool kl_str_is_nocase(struct kl_str str, const char *text);

/* Orders bytewise, like strcmp. */
int kl_str_compare(struct kl_str a, struct kl_str b);

bool kl_str_starts_with(struct kl_str str, struct kl_str prefix);
bool kl_str_ends_with(struct kl_str str, struct kl_str suffix);

/* Removes ASCII white space from both ends. */
struct kl_str kl_str_trim(struct kl_str str);

/* Moves the text before the next separator from *rest to *piece. Returns false when no piece is
 * left. "a,,b" gives three pieces, "" gives one, and null gives none. */
bool kl_str_split(struct kl_str *rest, char separator, struct kl_str *piece);

/* Parses the whole slice as a decimal integer with an optional sign. */
bool kl_str_to_i64(struct kl_str str, int64_t *value);

bool kl_str_is_utf8(struct kl_str str);

/* These copy a slice to the heap; release the copy with the matching free function. Text gets a
 * terminating NUL. A null slice stays null. */
struct kl_str kl_str_dup(struct kl_str str);
struct kl_bytes kl_bytes_dup(struct kl_bytes bytes);
void kl_str_free(struct kl_str str);
void kl_bytes_free(struct kl_bytes bytes);
