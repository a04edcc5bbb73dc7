/* Copies, compares and searches the protocol lists of classic members. */
#include "classic/protocols.h"

struct kl_protocols kl_protocols_of_request(const struct kl_join_group_request *request,
                                            struct kl_arena *arena)
{
    struct kl_protocols protocols = {
        .items = KL_ARENA_ARRAY(arena, struct kl_protocol, request->protocols.count),
    };
    KL_EACH(protocol, request->protocols) {
        if (!kl_protocols_find(protocols, protocol->name)) {
            protocols.items[protocols.count++] =
                (struct kl_protocol){ .name = protocol->name, .metadata = protocol->metadata };
        }
    }
    return protocols;
}

static struct kl_bytes place(uint8_t **next, struct kl_bytes bytes)
{
    const struct kl_bytes placed = { *next, bytes.size };
    if (bytes.size > 0) {
        memcpy(*next, bytes.data, bytes.size);
    }
    *next += bytes.size;
    return placed;
}

/* Copies the list, with its names and metadata, into a single allocation. */
static struct kl_protocols copy_of(struct kl_protocols value)
{
    struct kl_protocols copy = { .count = value.count };
    if (value.count == 0) {
        return copy;
    }
    copy.items = kl_alloc(kl_protocols_size(value));
    uint8_t *next = (uint8_t *)(copy.items + value.count);
    for (size_t i = 0; i < value.count; i++) {
        copy.items[i].name = kl_bytes_str(place(&next, kl_str_bytes(value.items[i].name)));
        copy.items[i].metadata = place(&next, value.items[i].metadata);
    }
    return copy;
}

void kl_protocols_set(struct kl_protocols *field, struct kl_protocols value,
                      struct kl_name_counts *counts)
{
    const struct kl_protocols copy = copy_of(value);
    KL_EACH(protocol, copy) {
        kl_name_counts_add(counts, protocol->name);
    }
    KL_EACH(protocol, *field) {
        kl_name_counts_remove(counts, protocol->name);
    }
    free(field->items);
    *field = copy;
}

const struct kl_protocol *kl_protocols_find(struct kl_protocols protocols, struct kl_str name)
{
    KL_EACH(protocol, protocols) {
        if (kl_str_equal(protocol->name, name)) {
            return protocol;
        }
    }
    return NULL;
}

const struct kl_protocol *kl_protocols_first_common(struct kl_protocols protocols,
                                                    const struct kl_name_counts *counts,
                                                    size_t member_count)
{
    KL_EACH(protocol, protocols) {
        if (kl_name_counts_get(counts, protocol->name) == member_count) {
            return protocol;
        }
    }
    return NULL;
}

bool kl_protocols_equal(struct kl_protocols a, struct kl_protocols b)
{
    if (a.count != b.count) {
        return false;
    }
    for (size_t i = 0; i < a.count; i++) {
        if (!kl_str_equal(a.items[i].name, b.items[i].name) ||
            !kl_bytes_equal(a.items[i].metadata, b.items[i].metadata)) {
            return false;
        }
    }
    return true;
}

size_t kl_protocols_size(struct kl_protocols protocols)
{
    size_t size = 0;
    KL_EACH(protocol, protocols) {
        size += sizeof(*protocol) + protocol->name.size + protocol->metadata.size;
    }
    return size;
}
