/* Combines the VotersRecord, libraft's configuration and the properties file into one answer. */
#include "membership/voter_registry.h"

#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/vec.h"

struct noted_address {
    int32_t node_id;
    struct kl_voter_address address;
    int64_t end_offset; /* It takes precedence while this node's log ends before this offset. */
};

struct kl_voter_registry {
    const struct kl_node_config *node;
    struct kl_voter_set in_file;
    bool has_static_voters; /* controller.quorum.voters is set. */

    pthread_mutex_t mutex;
    const struct kl_image *image;
    struct kl_voter_set recorded;
    bool is_authoritative;
    bool is_member;
    struct kl_voter_set initial_voters;
    struct kl_raft_membership raft;

    /* Addresses from other voters' messages and from earlier records. The oldest is overwritten. */
    struct noted_address noted[KL_MAX_PEERS];
    size_t noted_total;
};

bool kl_node_ids_contain(const struct kl_node_ids *ids, int32_t id)
{
    return kl_broker_ids_contain((struct kl_broker_ids){ ids->items, ids->count }, id);
}

void kl_node_ids_add(struct kl_node_ids *ids, int32_t id)
{
    if (ids->count == KL_COUNT_OF(ids->items) || kl_node_ids_contain(ids, id)) {
        return;
    }
    size_t i = ids->count++;
    for (; i > 0 && ids->items[i - 1] > id; i--) {
        ids->items[i] = ids->items[i - 1];
    }
    ids->items[i] = id;
}

struct kl_voter_address kl_node_controller_address(const struct kl_node_config *node)
{
    struct kl_host_port address = { 0 };
    if (node->controller_listener_name) {
        address = kl_node_listener(node, node->controller_listener_name)->advertised;
    }
    KL_EACH(voter, node->voters) {
        address = voter->id == node->id ? voter->address : address;
    }
    return kl_voter_address_of(kl_str_from(address.host), address.port);
}

static void add_ids_of(struct kl_node_ids *ids, const struct kl_voter_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        kl_node_ids_add(ids, set->items[i].id);
    }
}

static void add_all(struct kl_node_ids *ids, const struct kl_node_ids *more)
{
    for (size_t i = 0; i < more->count; i++) {
        kl_node_ids_add(ids, more->items[i]);
    }
}

struct kl_voter_registry *kl_voter_registry_new(const struct kl_node_config *node)
{
    struct kl_voter_registry *registry = KL_NEW(struct kl_voter_registry);
    registry->node = node;
    registry->has_static_voters = node->has_static_voters;
    registry->image = kl_image_new_empty();
    pthread_mutex_init(&registry->mutex, NULL);
    KL_EACH(config, node->voters) {
        const struct kl_voter voter = {
            .id = config->id,
            .address = kl_voter_address_of(kl_str_from(config->address.host), config->address.port),
        };
        if (voter.id >= 0) {
            kl_voter_set_add(&registry->in_file, &voter);
        }
    }
    return registry;
}

void kl_voter_registry_free(struct kl_voter_registry *registry)
{
    kl_image_release(registry->image);
    pthread_mutex_destroy(&registry->mutex);
    free(registry);
}

/* The functions from here to the next comment like this need the mutex. */

static struct noted_address *find_noted(struct kl_voter_registry *registry, int32_t node_id)
{
    for (size_t i = 0; i < KL_MIN(registry->noted_total, KL_COUNT_OF(registry->noted)); i++) {
        if (registry->noted[i].node_id == node_id) {
            return &registry->noted[i];
        }
    }
    return NULL;
}

static void note(struct kl_voter_registry *registry, int32_t node_id,
                 const struct kl_voter_address *address, int64_t end_offset)
{
    struct noted_address *noted = find_noted(registry, node_id);
    if (noted && noted->end_offset > end_offset) {
        return;
    }
    noted =
        noted ? noted : &registry->noted[registry->noted_total++ % KL_COUNT_OF(registry->noted)];
    *noted = (struct noted_address){ node_id, *address, end_offset };
}

static bool is_ahead(const struct kl_voter_registry *registry, const struct noted_address *noted)
{
    return noted->end_offset > registry->image->offset + 1;
}

static bool is_recorded(const struct kl_voter_registry *registry)
{
    return registry->is_authoritative ||
           (!registry->is_member && !registry->has_static_voters && registry->recorded.count > 0);
}

static struct kl_node_ids voter_ids(const struct kl_voter_registry *registry)
{
    struct kl_node_ids ids = { 0 };
    if (is_recorded(registry)) {
        add_ids_of(&ids, &registry->recorded);
        return ids;
    }
    /* Voters can be removed only by a live change, so an initial voter is still a voter, even while
     * its raft id is being replaced. */
    if (registry->is_member) {
        add_ids_of(&ids, &registry->initial_voters);
        add_all(&ids, &registry->raft.nodes);
    }
    if (!registry->is_member || registry->raft.nodes.count == 0) {
        add_ids_of(&ids, &registry->in_file);
    }
    return ids;
}

static struct kl_voter_address address_in(const struct kl_voter_set *set, int32_t node_id)
{
    const struct kl_voter *voter = kl_voter_set_find(set, node_id);
    return voter ? voter->address : (struct kl_voter_address){ 0 };
}

static struct kl_voter_address registered_address(const struct kl_voter_registry *registry,
                                                  int32_t node_id)
{
    const struct kl_node_image *controller = kl_image_controller(registry->image, node_id);
    const struct kl_str listener = kl_str_from(registry->node->controller_listener_name);
    const struct kl_node_endpoint *endpoint =
        controller ? kl_node_image_endpoint(controller, listener) : NULL;
    return endpoint ? kl_voter_address_of(endpoint->host, endpoint->port)
                    : (struct kl_voter_address){ 0 };
}

static struct kl_voter_address find_address(struct kl_voter_registry *registry, int32_t node_id,
                                            bool prefers_file)
{
    const struct kl_voter_address none = { 0 };
    const struct noted_address *noted = find_noted(registry, node_id);
    const struct kl_voter_address in_file = address_in(&registry->in_file, node_id);
    const struct kl_voter_address by_preference[] = {
        prefers_file ? in_file : none,
        noted && is_ahead(registry, noted) ? noted->address : none,
        is_recorded(registry) ? none : in_file,
        address_in(&registry->recorded, node_id),
        noted ? noted->address : none,
        in_file,
        address_in(&registry->initial_voters, node_id),
        registered_address(registry, node_id),
    };
    for (size_t i = 0; i < KL_COUNT_OF(by_preference); i++) {
        if (by_preference[i].host[0]) {
            return by_preference[i];
        }
    }
    return none;
}

/* The functions below take the mutex. */

void kl_voter_registry_set_image(struct kl_voter_registry *registry, const struct kl_image *image)
{
    pthread_mutex_lock(&registry->mutex);
    const struct kl_image *old_image = registry->image;
    const struct kl_voters_record *record = kl_image_voters_record(image);
    registry->image = kl_image_retain(image);
    if (record != kl_image_voters_record(old_image)) {
        /* A voter that leaves the record must stay reachable until libraft has removed it too. */
        for (size_t i = 0; i < registry->recorded.count; i++) {
            const struct kl_voter *voter = &registry->recorded.items[i];
            note(registry, voter->id, &voter->address, old_image->offset + 1);
        }
        kl_image_voter_set(image, registry->node->controller_listener_name, &registry->recorded);
        registry->is_authoritative = record && record->klamm_is_authoritative;
    }
    pthread_mutex_unlock(&registry->mutex);
    kl_image_release(old_image);
}

void kl_voter_registry_set_member(struct kl_voter_registry *registry,
                                  const struct kl_voter_set *initial_voters)
{
    pthread_mutex_lock(&registry->mutex);
    registry->is_member = initial_voters != NULL;
    registry->initial_voters.count = 0;
    if (initial_voters) {
        registry->initial_voters = *initial_voters;
    }
    memset(&registry->raft, 0, sizeof(registry->raft));
    pthread_mutex_unlock(&registry->mutex);
}

void kl_voter_registry_set_raft_membership(struct kl_voter_registry *registry,
                                           const struct kl_raft_membership *membership)
{
    pthread_mutex_lock(&registry->mutex);
    registry->raft = *membership;
    pthread_mutex_unlock(&registry->mutex);
}

struct kl_raft_membership kl_voter_registry_raft_membership(struct kl_voter_registry *registry)
{
    pthread_mutex_lock(&registry->mutex);
    const struct kl_raft_membership membership = registry->raft;
    pthread_mutex_unlock(&registry->mutex);
    return membership;
}

void kl_voter_registry_note_address(struct kl_voter_registry *registry, int32_t node_id,
                                    const struct kl_voter_address *address, int64_t end_offset)
{
    pthread_mutex_lock(&registry->mutex);
    if (address->host[0] && end_offset > registry->image->offset + 1) {
        note(registry, node_id, address, end_offset);
    }
    pthread_mutex_unlock(&registry->mutex);
}

bool kl_voter_registry_is_authoritative(struct kl_voter_registry *registry)
{
    pthread_mutex_lock(&registry->mutex);
    const bool is_authoritative = registry->is_authoritative;
    pthread_mutex_unlock(&registry->mutex);
    return is_authoritative;
}

bool kl_voter_registry_is_recorded(struct kl_voter_registry *registry)
{
    pthread_mutex_lock(&registry->mutex);
    const bool result = is_recorded(registry);
    pthread_mutex_unlock(&registry->mutex);
    return result;
}

void kl_voter_registry_voters(struct kl_voter_registry *registry, struct kl_voter_set *voters)
{
    pthread_mutex_lock(&registry->mutex);
    const struct kl_node_ids ids = voter_ids(registry);
    voters->count = 0;
    for (size_t i = 0; i < ids.count; i++) {
        const struct kl_voter *recorded = kl_voter_set_find(&registry->recorded, ids.items[i]);
        const struct kl_voter voter = {
            .id = ids.items[i],
            .directory_id = recorded ? recorded->directory_id : (struct kl_uuid){ { 0 } },
            .address = find_address(registry, ids.items[i], false),
        };
        kl_voter_set_add(voters, &voter);
    }
    pthread_mutex_unlock(&registry->mutex);
}

struct kl_node_ids kl_voter_registry_ids(struct kl_voter_registry *registry)
{
    pthread_mutex_lock(&registry->mutex);
    const struct kl_node_ids ids = voter_ids(registry);
    pthread_mutex_unlock(&registry->mutex);
    return ids;
}

bool kl_voter_registry_is_voter(struct kl_voter_registry *registry, int32_t node_id)
{
    const struct kl_node_ids ids = kl_voter_registry_ids(registry);
    return kl_node_ids_contain(&ids, node_id);
}

bool kl_voter_registry_admits(struct kl_voter_registry *registry, int32_t node_id)
{
    return kl_voter_registry_is_voter(registry, node_id) ||
           (kl_voter_set_find(&registry->in_file, node_id) &&
            !kl_voter_registry_is_authoritative(registry));
}

struct kl_node_ids kl_voter_registry_peers(struct kl_voter_registry *registry)
{
    pthread_mutex_lock(&registry->mutex);
    struct kl_node_ids all = voter_ids(registry);
    add_all(&all, &registry->raft.nodes);
    if (!registry->is_authoritative) {
        add_ids_of(&all, &registry->in_file);
    }
    for (size_t i = 0; i < KL_MIN(registry->noted_total, KL_COUNT_OF(registry->noted)); i++) {
        if (is_ahead(registry, &registry->noted[i])) {
            kl_node_ids_add(&all, registry->noted[i].node_id);
        }
    }
    pthread_mutex_unlock(&registry->mutex);

    struct kl_node_ids peers = { 0 };
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i] != registry->node->id) {
            kl_node_ids_add(&peers, all.items[i]);
        }
    }
    return peers;
}

bool kl_voter_registry_address(struct kl_voter_registry *registry, int32_t node_id,
                               unsigned failure_count, struct kl_voter_address *address)
{
    pthread_mutex_lock(&registry->mutex);
    *address = find_address(registry, node_id, failure_count % 2 == 1);
    pthread_mutex_unlock(&registry->mutex);
    return address->host[0] != '\0';
}
