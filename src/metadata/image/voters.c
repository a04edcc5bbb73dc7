/* Keeps an image's VotersRecord, and turns it into a set of voters with their addresses. */
#include "image/voters.h"

#include <strings.h>

#include "klamm/base/alloc.h"
#include "klamm/metadata/image.h"

struct kl_voters_image *kl_voters_image_new(const struct kl_voters_record *record)
{
    struct kl_voters_image *voters = KL_NEW(struct kl_voters_image);
    kl_ref_init(&voters->ref);
    voters->record = kl_message_copy(&kl_voters_record_schema, record, &voters->arena);
    return voters;
}

struct kl_voters_image *kl_voters_image_retain(struct kl_voters_image *voters)
{
    if (voters) {
        kl_ref_acquire(&voters->ref);
    }
    return voters;
}

void kl_voters_image_release(struct kl_voters_image *voters)
{
    if (voters && kl_ref_release(&voters->ref)) {
        kl_arena_fini(&voters->arena);
        free(voters);
    }
}

struct kl_voter_address kl_voter_address_of(struct kl_str host, int32_t port)
{
    struct kl_voter_address address = { 0 };
    if (host.size > 0 && host.size < KL_HOST_SIZE && !memchr(host.data, '\0', host.size) &&
        port > 0 && port <= UINT16_MAX) {
        memcpy(address.host, host.data, host.size);
        address.port = (uint16_t)port;
    }
    return address;
}

bool kl_voter_address_equal(const struct kl_voter_address *a, const struct kl_voter_address *b)
{
    return a->port == b->port && strcasecmp(a->host, b->host) == 0;
}

const struct kl_voter *kl_voter_set_find(const struct kl_voter_set *set, int32_t id)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i].id == id) {
            return &set->items[i];
        }
    }
    return NULL;
}

void kl_voter_set_add(struct kl_voter_set *set, const struct kl_voter *voter)
{
    if (set->count == KL_MAX_VOTERS || kl_voter_set_find(set, voter->id)) {
        return;
    }
    size_t i = set->count++;
    for (; i > 0 && set->items[i - 1].id > voter->id; i--) {
        set->items[i] = set->items[i - 1];
    }
    set->items[i] = *voter;
}

const struct kl_voters_record *kl_image_voters_record(const struct kl_image *image)
{
    return image->voters && image->voters->record->voters.count > 0 ? image->voters->record : NULL;
}

static struct kl_voter_address address_for(const struct kl_voters_record_voter *voter,
                                           struct kl_str listener_name)
{
    struct kl_voter_address address = { 0 };
    KL_EACH(endpoint, voter->endpoints) {
        if (endpoint == voter->endpoints.items || kl_str_equal(endpoint->name, listener_name)) {
            address = kl_voter_address_of(endpoint->host, endpoint->port);
        }
    }
    return address;
}

bool kl_image_voter_set(const struct kl_image *image, const char *listener_name,
                        struct kl_voter_set *set)
{
    const struct kl_voters_record *record = kl_image_voters_record(image);
    set->count = 0;
    for (size_t i = 0; record && i < record->voters.count; i++) {
        const struct kl_voters_record_voter *recorded = &record->voters.items[i];
        const struct kl_voter voter = { recorded->voter_id, recorded->voter_directory_id,
                                        address_for(recorded, kl_str_from(listener_name)) };
        kl_voter_set_add(set, &voter);
    }
    return record != NULL;
}
