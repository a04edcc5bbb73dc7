/* Chooses the controller to send requests to, from the known voters and from leader hints. */
#include "controller/locator.h"

#include "klamm/base/alloc.h"
#include "klamm/base/vec.h"

static void set_target(struct kl_locator *locator, int32_t id, struct kl_str host, uint16_t port)
{
    const bool is_local = locator->node->is_controller && id == locator->node->id;
    locator->id = id;
    if (is_local == locator->is_local && port == locator->port &&
        kl_str_equal(host, kl_str_from(locator->host))) {
        return;
    }
    free(locator->host);
    locator->host = host.data ? kl_format("%.*s", KL_STR_ARG(host)) : NULL;
    locator->port = port;
    locator->is_local = is_local;
    locator->generation++;
}

static void set_target_voter(struct kl_locator *locator, const struct kl_voter_config *voter)
{
    locator->cursor = (size_t)(voter - locator->node->voters.items);
    set_target(locator, voter->id, kl_str_from(voter->address.host), voter->address.port);
}

static const struct kl_voter_config *find_voter(const struct kl_locator *locator, int32_t id)
{
    for (size_t i = 0; i < locator->node->voters.count; i++) {
        if (locator->node->voters.items[i].id == id) {
            return &locator->node->voters.items[i];
        }
    }
    return NULL;
}

void kl_locator_init(struct kl_locator *locator, const struct kl_node_config *node, int64_t now_ms)
{
    *locator = (struct kl_locator){ .node = node, .lost_at_ms = now_ms };
    const struct kl_voter_config *own = find_voter(locator, node->id);
    set_target_voter(locator, own ? own : &node->voters.items[0]);
}

void kl_locator_fini(struct kl_locator *locator)
{
    free(locator->host);
    locator->host = NULL;
}

void kl_locator_set_image(struct kl_locator *locator, const struct kl_image *image)
{
    locator->is_record_authoritative =
        kl_image_voter_set(image, locator->node->controller_listener_name, &locator->recorded) &&
        kl_image_voters_record(image)->klamm_is_authoritative;
}

void kl_locator_confirm(struct kl_locator *locator, int32_t leader_id)
{
    locator->hint_count = 0;
    locator->is_confirmed = true;
    if (leader_id >= 0) {
        locator->id = leader_id;
    }
}

static void mark_unconfirmed(struct kl_locator *locator, int64_t now_ms)
{
    if (locator->is_confirmed) {
        locator->is_confirmed = false;
        locator->lost_at_ms = now_ms;
    }
}

void kl_locator_try_next(struct kl_locator *locator, int64_t now_ms)
{
    const size_t in_file = locator->node->voters.count;
    locator->cursor = (locator->cursor + 1) % (in_file + locator->recorded.count);
    mark_unconfirmed(locator, now_ms);
    if (locator->cursor < in_file) {
        set_target_voter(locator, &locator->node->voters.items[locator->cursor]);
    } else {
        const struct kl_voter *voter = &locator->recorded.items[locator->cursor - in_file];
        set_target(locator, voter->id, kl_str_from(voter->address.host), voter->address.port);
    }
}

bool kl_locator_apply_hint(struct kl_locator *locator, const struct kl_controller_hint *hint,
                           int64_t now_ms)
{
    const bool is_stale = hint->epoch < locator->epoch;
    const bool is_new_epoch = hint->epoch > locator->epoch;

    /* An epoch without a leader is not remembered. A controller that cannot win an election may be
     * in a higher epoch than the real leader, which would then look stale. */
    if (hint->id < 0 || is_stale) {
        kl_locator_try_next(locator, now_ms);
        return false;
    }
    locator->epoch = hint->epoch;
    mark_unconfirmed(locator, now_ms);

    const struct kl_voter *recorded = kl_voter_set_find(&locator->recorded, hint->id);
    struct kl_voter_address address = kl_voter_address_of(hint->host, hint->port);
    address = address.host[0] || !recorded ? address : recorded->address;

    /* The quorum's address for the leader may be on a network that only the controllers can reach,
     * and the address in the file may be from before the voter was replaced. The second is likelier
     * once the voters have changed. If one address fails, the next hint tries the other. */
    locator->hint_count = is_new_epoch ? 0 : locator->hint_count + 1;
    const bool prefers_file = locator->is_record_authoritative == (locator->hint_count % 2 == 1);
    const struct kl_voter_config *voter = find_voter(locator, hint->id);
    const bool is_own = locator->node->is_controller && hint->id == locator->node->id;
    if (voter && (prefers_file || is_own || !address.host[0])) {
        set_target_voter(locator, voter);
    } else if (address.host[0] || is_own) {
        set_target(locator, hint->id, kl_str_from(address.host), address.port);
    } else if (!is_new_epoch) {
        kl_locator_try_next(locator, now_ms);
    }
    return is_new_epoch;
}
