/* Compares, splits, parses, validates and copies slices of text and bytes. */
#include "klamm/base/slice.h"

#include <strings.h>

#include "klamm/base/alloc.h"
#include "klamm/base/utf8.h"

bool kl_str_is_nocase(struct kl_str str, const char *text)
{
    return str.size == strlen(text) &&
           (str.size == 0 || strncasecmp(str.data, text, str.size) == 0);
}

int kl_str_compare(struct kl_str a, struct kl_str b)
{
    const size_t shared = KL_MIN(a.size, b.size);
    const int order = shared > 0 ? memcmp(a.data, b.data, shared) : 0;
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

bool kl_str_starts_with(struct kl_str str, struct kl_str prefix)
{
    return str.size >= prefix.size &&
           kl_str_equal((struct kl_str){ str.data, prefix.size }, prefix);
}

bool kl_str_ends_with(struct kl_str str, struct kl_str suffix)
{
    return suffix.size == 0 || (str.size >= suffix.size && memcmp(str.data + str.size - suffix.size,
                                                                  suffix.data, suffix.size) == 0);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

struct kl_str kl_str_trim(struct kl_str str)
{
    while (str.size > 0 && is_space(str.data[0])) {
        str.data++;
        str.size--;
    }
    while (str.size > 0 && is_space(str.data[str.size - 1])) {
        str.size--;
    }
    return str;
}

bool kl_str_split(struct kl_str *rest, char separator, struct kl_str *piece)
{
    if (!rest->data) {
        return false;
    }
    const char *found = memchr(rest->data, separator, rest->size);
    *piece = (struct kl_str){ rest->data, found ? (size_t)(found - rest->data) : rest->size };
    *rest = found ? (struct kl_str){ found + 1, rest->size - piece->size - 1 } : KL_STR_NULL;
    return true;
}

bool kl_str_to_i64(struct kl_str str, int64_t *value)
{
    const bool is_signed = str.size > 0 && (str.data[0] == '-' || str.data[0] == '+');
    if (str.size == (size_t)is_signed) {
        return false;
    }
    const int sign = str.data[0] == '-' ? -1 : 1;
    int64_t total = 0;
    for (size_t i = is_signed; i < str.size; i++) {
        const int digit = str.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(total, 10, &total) ||
            __builtin_add_overflow(total, sign * digit, &total)) {
            return false;
        }
    }
    *value = total;
    return true;
}

size_t kl_utf8_char_size(struct kl_str text)
{
    static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
    const unsigned char *at = (const unsigned char *)text.data;
    if (text.size == 0 || at[0] < 0x80) {
        return KL_MIN(text.size, 1);
    }
    const size_t size = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    if (at[0] < 0xc0 || at[0] >= 0xf8 || text.size < size) {
        return 0;
    }
    uint32_t point = at[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80) {
            return 0;
        }
        point = point << 6 | (at[i] & 0x3fU);
    }
    const bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[size] || point > 0x10ffff || is_surrogate ? 0 : size;
}

bool kl_str_is_utf8(struct kl_str str)
{
    while (str.size > 0) {
        /* Most text is ASCII, so eight bytes are checked at once where possible. */
        uint64_t word = UINT64_MAX;
        if (str.size >= sizeof(word)) {
            memcpy(&word, str.data, sizeof(word));
        }
        const size_t size = word & 0x8080808080808080 ? kl_utf8_char_size(str) : sizeof(word);
        if (size == 0) {
            return false;
        }
        str = (struct kl_str){ str.data + size, str.size - size };
    }
    return true;
}

struct kl_str kl_str_dup(struct kl_str str)
{
    if (!str.data) {
        return KL_STR_NULL;
    }
    char *copy = memcpy(kl_alloc(str.size + 1), str.data, str.size);
    copy[str.size] = '\0';
    return (struct kl_str){ copy, str.size };
}

struct kl_bytes kl_bytes_dup(struct kl_bytes bytes)
{
    return bytes.data ? (struct kl_bytes){ kl_memdup(bytes.data, bytes.size), bytes.size }
                      : KL_BYTES_NULL;
}

void kl_str_free(struct kl_str str)
{
    free((char *)str.data);
}

void kl_bytes_free(struct kl_bytes bytes)
{
    free((uint8_t *)bytes.data);
}
