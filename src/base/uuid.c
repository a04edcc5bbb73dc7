/* Generates random UUIDs, and converts them to and from Kafka's base64 form. */
#include "klamm/base/uuid.h"

#include "klamm/base/random.h"

#define TEXT_SIZE 22

static const char alphabet[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

struct kl_uuid kl_uuid_random(void)
{
    struct kl_uuid id;
    do {
        kl_random_fill(id.bytes, sizeof(id.bytes));
        /* Set the version 4 and variant bits. The version bit also rules out Kafka's reserved
         * ids, whose upper 64 bits are zero. */
        id.bytes[6] = (id.bytes[6] & 0x0f) | 0x40;
        id.bytes[8] = (id.bytes[8] & 0x3f) | 0x80;
    } while (alphabet[id.bytes[0] >> 2] == '-');
    return id;
}

struct kl_uuid_text kl_uuid_format(struct kl_uuid id)
{
    struct kl_uuid_text result = { 0 };
    for (size_t i = 0; i < TEXT_SIZE; i++) {
        const size_t byte = i * 6 / 8;
        const unsigned next = byte + 1 < sizeof(id.bytes) ? id.bytes[byte + 1] : 0;
        const unsigned pair = (unsigned)id.bytes[byte] << 8 | next;
        result.text[i] = alphabet[pair >> (10 - i * 6 % 8) & 0x3f];
    }
    return result;
}

bool kl_uuid_parse(struct kl_str text, struct kl_uuid *id)
{
    if (text.size == TEXT_SIZE + 2 && kl_str_ends_with(text, KL_STR("=="))) {
        text.size = TEXT_SIZE;
    }
    if (text.size != TEXT_SIZE) {
        return false;
    }
    uint8_t bytes[sizeof(id->bytes) + 1] = { 0 };
    for (size_t i = 0; i < TEXT_SIZE; i++) {
        const char *found = memchr(alphabet, text.data[i], sizeof(alphabet));
        if (!found) {
            return false;
        }
        const unsigned pair = (unsigned)(found - alphabet) << (10 - i * 6 % 8);
        bytes[i * 6 / 8] |= (uint8_t)(pair >> 8);
        bytes[i * 6 / 8 + 1] |= (uint8_t)pair;
    }
    memcpy(id->bytes, bytes, sizeof(id->bytes));
    return true;
}
