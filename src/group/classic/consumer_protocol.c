/* Decodes the versioned messages of the consumer protocol. */
#include "classic/consumer_protocol.h"

int16_t kl_consumer_protocol_decode(const struct kl_schema *schema, int16_t max_version,
                                    struct kl_bytes bytes, struct kl_arena *arena, void *message)
{
    /* Limit the decoded size. Real topic names stay below the limit, but a long array of empty
     * names would exceed it. */
    struct kl_decoder decoder = {
        .rest = bytes,
        .arena = arena,
        .arena_limit = (64 * KL_KIB) + (bytes.size * 4),
    };
    int16_t version = 0;
    if (!kl_decode_i16(&decoder, &version) || version < 0) {
        return -1;
    }
    if (version > max_version) {
        version = max_version;
    }
    if (!kl_decode(&decoder, schema, version, message)) {
        return -1;
    }
    return version;
}
