/* The voters of the controller quorum. From kraft.version 1, the metadata log records them in a
 * VotersRecord (KIP-853).
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/protocol/messages/control_records.h"

#define KL_MAX_VOTERS 9

/* The longest name that DNS allows, and a NUL. */
#define KL_HOST_SIZE 254

struct kl_image;

/* The address of a controller listener. The host is empty if the address is unknown. */
struct kl_voter_address {
    char host[KL_HOST_SIZE];
    uint16_t port;
};

/* Returns an unknown address if the host or the port cannot be connected to. */
struct kl_voter_address kl_voter_address_of(struct kl_str host, int32_t port);

bool kl_voter_address_equal(const struct kl_voter_address *a, const struct kl_voter_address *b);

struct kl_voter {
    int32_t id;
    struct kl_uuid directory_id; /* Zero if unknown. */
    struct kl_voter_address address;
};

/* Sorted by id. */
struct kl_voter_set {
    struct kl_voter items[KL_MAX_VOTERS];
    size_t count;
};

/* Returns NULL if the node is not in the set. */
const struct kl_voter *kl_voter_set_find(const struct kl_voter_set *set, int32_t id);

/* Does nothing if the set is full, or already has that id. */
void kl_voter_set_add(struct kl_voter_set *set, const struct kl_voter *voter);

/* The newest VotersRecord, which lives as long as the image. NULL at kraft.version 0. */
const struct kl_voters_record *kl_image_voters_record(const struct kl_image *image);

/* Fills set from the newest VotersRecord. Each voter gets its address for the named listener, or
 * its first address if it has no such listener. Returns false, and an empty set, at
 * kraft.version 0. */
bool kl_image_voter_set(const struct kl_image *image, const char *listener_name,
                        struct kl_voter_set *set);
