/* Computes the high watermark bound, and decides when to expand or shrink the ISR. */
#include "klamm/replica/isr.h"

#include "klamm/base/macros.h"

void kl_isr_fini(struct kl_isr *isr)
{
    KL_VEC_FINI(&isr->followers);
    *isr = (struct kl_isr){ 0 };
}

void kl_isr_start_epoch(struct kl_isr *isr, int64_t log_end_offset, int32_t predecessor_id)
{
    kl_isr_fini(isr);
    isr->predecessor_id = predecessor_id;
    isr->epoch_start_offset = log_end_offset;
    isr->partition_epoch = -1;
}

struct kl_follower_state *kl_isr_follower(const struct kl_isr *isr, int32_t id)
{
    KL_EACH(follower, isr->followers) {
        if (follower->member.id == id) {
            return follower;
        }
    }
    return NULL;
}

size_t kl_isr_size(const struct kl_isr *isr)
{
    size_t size = 1;
    KL_EACH(follower, isr->followers) {
        size += follower->member.in_isr;
    }
    return size;
}

/* A set of replicas to check against min_replicas and min_racks: the ISR, adjusted by these
 * fields. */
struct selection {
    int32_t extra_id; /* A follower to count although it is outside the ISR, or -1. */
    bool without_leader;
    /* Excludes followers whose disks are full, or that have not fetched yet. */
    bool only_with_space;
};

static bool is_selected(const struct kl_follower_state *follower, struct selection selection)
{
    if (selection.only_with_space && (!follower->has_fetched || follower->is_disk_full)) {
        return false;
    }
    return follower->member.in_isr || follower->member.id == selection.extra_id;
}

static bool adds_a_rack(const struct kl_isr *isr, size_t position, struct selection selection)
{
    const uint64_t rack = isr->followers.items[position].member.broker.rack;
    for (size_t i = 0; i < position; i++) {
        const struct kl_follower_state *earlier = &isr->followers.items[i];
        if (is_selected(earlier, selection) && earlier->member.broker.rack == rack) {
            return false;
        }
    }
    return selection.without_leader || rack != isr->leader_rack;
}

/* The controller counts every replica, and relies on the high watermark to stop while there is an
 * ELR. So copying_count applies only without one. */
static size_t required_size(const struct kl_isr *isr)
{
    size_t copying_count = isr->copying_count;
    KL_EACH(follower, isr->followers) {
        copying_count = follower->member.in_elr ? 0 : copying_count;
    }
    return KL_MIN((size_t)isr->rules.min_replicas, isr->followers.count + 1 - copying_count);
}

static bool meets_minimums(const struct kl_isr *isr, struct selection selection)
{
    size_t size = !selection.without_leader;
    int32_t racks = !selection.without_leader;
    for (size_t i = 0; i < isr->followers.count; i++) {
        if (is_selected(&isr->followers.items[i], selection)) {
            size++;
            racks += adds_a_rack(isr, i, selection);
        }
    }
    return size >= required_size(isr) && racks >= isr->rules.min_racks;
}

static void update_sufficiency(struct kl_isr *isr)
{
    const struct selection with_predecessor = { .extra_id = isr->predecessor_id };
    isr->is_sufficient = meets_minimums(isr, (struct selection){ .extra_id = -1 });
    isr->may_commit_inherited = meets_minimums(isr, with_predecessor);
    /* Every electable replica must have all committed records, and an ELR member may lack the
     * inherited ones. */
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_elr && !is_selected(follower, with_predecessor)) {
            isr->may_commit_inherited = false;
        }
    }
}

static struct kl_follower_state new_follower(const struct kl_isr_member *member, int64_t now_ms)
{
    /* An ISR member has replica.lag.time.max.ms to send its first fetch. */
    return (struct kl_follower_state){
        .member = *member,
        .broker_epoch = -1,
        .start_offset = -1,
        .end_offset = -1,
        .caught_up_ms = member->in_isr ? now_ms : INT64_MIN,
        .fetched_ms = INT64_MIN,
        .leader_end_at_fetch = INT64_MAX,
    };
}

/* Forgets when a follower was last caught up, after it has left the ISR or restarted. Otherwise it
 * would still count as caught up, and the high watermark would wait while it fetched its whole
 * backlog. */
static void reset_caught_up(struct kl_follower_state *follower)
{
    follower->caught_up_ms = INT64_MIN;
    follower->leader_end_at_fetch = INT64_MAX;
}

static void set_membership(struct kl_follower_state *follower, bool in_isr)
{
    if (follower->member.in_isr && !in_isr) {
        reset_caught_up(follower);
        follower->member.in_elr = true; /* Assume so until the metadata says otherwise. */
    }
    follower->member.in_isr = in_isr;
}

static struct kl_follower_state updated_follower(const struct kl_isr *isr,
                                                 const struct kl_isr_member *member,
                                                 bool applies_membership, int64_t now_ms)
{
    const struct kl_follower_state *known = kl_isr_follower(isr, member->id);
    if (!known) {
        return new_follower(member, now_ms);
    }
    struct kl_follower_state follower = *known;
    follower.member.broker = member->broker;
    if (applies_membership) {
        set_membership(&follower, member->in_isr);
        follower.member.in_elr = member->in_elr;
    }
    return follower;
}

static size_t copying_count_of(const struct kl_isr_assignment *assignment)
{
    size_t count = 0;
    for (size_t i = 0; i < assignment->member_count; i++) {
        const struct kl_isr_member *member = &assignment->members[i];
        if (member->is_adding && member->in_isr) {
            return 0;
        }
        count += member->is_adding;
    }
    return count;
}

void kl_isr_assign(struct kl_isr *isr, const struct kl_isr_assignment *assignment,
                   struct kl_isr_rules rules, int64_t now_ms)
{
    const bool is_newer = assignment->partition_epoch > isr->partition_epoch;
    const bool is_current = assignment->partition_epoch >= isr->partition_epoch;
    __typeof__(isr->followers) followers = { 0 };

    for (size_t i = 0; i < assignment->member_count; i++) {
        const struct kl_isr_member *member = &assignment->members[i];
        if (member->id == assignment->leader_id) {
            isr->leader_rack = member->broker.rack;
        } else {
            KL_VEC_PUSH(&followers, updated_follower(isr, member, is_current, now_ms));
        }
    }
    KL_VEC_FINI(&isr->followers);
    isr->followers = followers;
    isr->rules = rules;
    isr->copying_count = copying_count_of(assignment);
    if (is_newer) {
        isr->partition_epoch = assignment->partition_epoch;
        isr->is_recovering = assignment->is_recovering;
        isr->is_proposing = false;
    }
    update_sufficiency(isr);
}

bool kl_follower_fetched(struct kl_follower_state *follower, struct kl_follower_fetch fetch,
                         int64_t leader_end_offset, int64_t now_ms)
{
    if (fetch.broker_epoch != -1 && fetch.broker_epoch < follower->member.broker.epoch) {
        return false;
    }
    if (!follower->member.in_isr && (fetch.broker_epoch != follower->broker_epoch ||
                                     fetch.fetch_offset < follower->end_offset)) {
        reset_caught_up(follower);
    }
    /* Under continuous writes, a follower never fetches at the log end. Once it reaches the log end
     * offset as of its previous fetch, it counts as caught up at the time of that fetch. */
    if (fetch.fetch_offset >= leader_end_offset) {
        follower->caught_up_ms = now_ms;
    } else if (fetch.fetch_offset >= follower->leader_end_at_fetch) {
        follower->caught_up_ms = KL_MAX(follower->caught_up_ms, follower->fetched_ms);
    }
    const bool is_stuck = fetch.fetch_offset == follower->end_offset &&
                          fetch.fetch_offset < follower->leader_end_at_fetch;
    follower->stuck_count = is_stuck ? follower->stuck_count + 1 : 0;
    follower->has_fetched = true;
    follower->is_disk_full = fetch.is_disk_full;
    follower->probe_pending_ms = 0;
    follower->broker_epoch = fetch.broker_epoch;
    follower->start_offset = fetch.start_offset;
    follower->end_offset = fetch.fetch_offset;
    follower->fetched_ms = now_ms;
    follower->leader_end_at_fetch = leader_end_offset;
    return true;
}

void kl_isr_appended(struct kl_isr *isr, int64_t old_end_offset, int64_t now_ms)
{
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr && follower->end_offset == old_end_offset) {
            follower->caught_up_ms = now_ms;
        }
    }
}

static bool is_caught_up(const struct kl_isr *isr, const struct kl_follower_state *follower,
                         int64_t leader_end_offset, int64_t now_ms)
{
    /* On an idle partition, only an unanswered leadership probe shows that a follower has stopped
     * fetching. */
    if (follower->probe_pending_ms != 0 &&
        follower->probe_pending_ms < now_ms - isr->rules.max_lag_ms) {
        return false;
    }
    return follower->end_offset == leader_end_offset ||
           follower->caught_up_ms >= now_ms - isr->rules.max_lag_ms;
}

static bool is_eligible(const struct kl_follower_state *follower)
{
    const struct kl_broker_state *broker = &follower->member.broker;
    return follower->has_fetched && broker->is_unfenced && !broker->is_shutting_down &&
           (follower->broker_epoch == -1 || follower->broker_epoch == broker->epoch);
}

int64_t kl_isr_commit_bound(const struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms)
{
    if (!isr->is_sufficient && !isr->may_commit_inherited) {
        return -1;
    }
    int64_t bound = isr->is_sufficient ? leader_end_offset : isr->epoch_start_offset;
    KL_EACH(follower, isr->followers) {
        /* Also wait for a caught-up follower outside the ISR, so that it can reach the high
         * watermark and join. */
        if (follower->member.in_isr || (isr->is_proposing && follower->in_proposal) ||
            (is_eligible(follower) && !follower->is_disk_full &&
             is_caught_up(isr, follower, leader_end_offset, now_ms))) {
            bound = KL_MIN(bound, follower->end_offset);
        }
    }
    return bound;
}

/* Whether the followers outside the ISR are enough to commit records among themselves. */
static bool others_could_commit(const struct kl_isr *isr)
{
    const size_t replica_count = isr->followers.count + 1;
    return replica_count - kl_isr_size(isr) >= (size_t)isr->rules.min_replicas;
}

int64_t kl_isr_confirmed_ns(const struct kl_isr *isr, bool may_be_fenced)
{
    const bool awaits_elr = !isr->is_sufficient && (may_be_fenced || others_could_commit(isr));
    int64_t confirmed_ns = INT64_MAX;
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr || (isr->is_proposing && follower->in_proposal) ||
            (follower->member.in_elr && awaits_elr)) {
            confirmed_ns = KL_MIN(confirmed_ns, follower->confirmed_ns);
        }
    }
    return confirmed_ns;
}

static void start_proposal(struct kl_isr *isr)
{
    KL_EACH(follower, isr->followers) {
        follower->in_proposal = follower->member.in_isr;
        follower->proposed_epoch = follower->broker_epoch;
    }
    isr->is_proposing = true;
}

bool kl_isr_propose_expansion(struct kl_isr *isr, int32_t follower_id, int64_t high_watermark)
{
    struct kl_follower_state *follower = kl_isr_follower(isr, follower_id);
    /* The follower must also have reached the start of this epoch, because a new leader's high
     * watermark may be below what the previous leader committed. */
    if (isr->is_proposing || isr->is_recovering || !follower || follower->member.in_isr ||
        !is_eligible(follower) || (follower->is_disk_full && isr->is_sufficient) ||
        follower->end_offset < KL_MAX(high_watermark, isr->epoch_start_offset)) {
        return false;
    }
    start_proposal(isr);
    follower->in_proposal = true;
    /* Without this, a follower that joins at the high watermark but below the log end would count
     * as lagging immediately. */
    follower->caught_up_ms = KL_MAX(follower->caught_up_ms, follower->fetched_ms);
    return true;
}

bool kl_isr_propose_shrink(struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms)
{
    if (isr->is_proposing) {
        return false;
    }
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr && !is_caught_up(isr, follower, leader_end_offset, now_ms)) {
            if (!isr->is_proposing) {
                start_proposal(isr);
            }
            follower->in_proposal = false;
        }
    }
    return isr->is_proposing;
}

bool kl_isr_propose_dropping_full(struct kl_isr *isr, bool is_leader_full)
{
    const struct selection rest = { .extra_id = -1,
                                    .without_leader = is_leader_full,
                                    .only_with_space = true };
    if (isr->is_proposing || !meets_minimums(isr, rest)) {
        return false;
    }
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr && follower->is_disk_full) {
            if (!isr->is_proposing) {
                start_proposal(isr);
            }
            follower->in_proposal = false;
        }
    }
    return isr->is_proposing;
}

bool kl_isr_can_replace_leader(const struct kl_isr *isr, int64_t leader_end_offset)
{
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr && (follower->is_disk_full || !is_eligible(follower) ||
                                        follower->end_offset != leader_end_offset)) {
            return false;
        }
    }
    return !isr->is_proposing &&
           meets_minimums(isr, (struct selection){ .extra_id = -1, .without_leader = true });
}

bool kl_isr_propose_recovered(struct kl_isr *isr)
{
    if (isr->is_proposing || !isr->is_recovering) {
        return false;
    }
    start_proposal(isr);
    return true;
}

void kl_isr_proposal_accepted(struct kl_isr *isr, int32_t partition_epoch, const int32_t *ids,
                              size_t id_count)
{
    if (partition_epoch < isr->partition_epoch) {
        return;
    }
    KL_EACH(follower, isr->followers) {
        bool in_isr = false;
        for (size_t i = 0; i < id_count; i++) {
            in_isr |= ids[i] == follower->member.id;
        }
        set_membership(follower, in_isr);
    }
    isr->partition_epoch = partition_epoch;
    isr->is_recovering = false;
    isr->is_proposing = false;
    update_sufficiency(isr);
}

void kl_isr_proposal_refused(struct kl_isr *isr)
{
    isr->is_proposing = false;
}

int64_t kl_isr_low_watermark(const struct kl_isr *isr, int64_t leader_start_offset)
{
    int64_t lowest = leader_start_offset;
    KL_EACH(follower, isr->followers) {
        if (follower->member.broker.is_unfenced) {
            lowest = KL_MIN(lowest, follower->start_offset);
        }
    }
    return lowest;
}

static bool is_better_source(const struct kl_follower_state *a, const struct kl_follower_state *b)
{
    if (a->end_offset != b->end_offset) {
        return a->end_offset > b->end_offset;
    }
    if (a->caught_up_ms != b->caught_up_ms) {
        return a->caught_up_ms > b->caught_up_ms;
    }
    return a->member.id > b->member.id;
}

int32_t kl_isr_nearest_follower(const struct kl_isr *isr, uint64_t rack, int64_t fetch_offset)
{
    if (rack == 0 || rack == isr->leader_rack) {
        return -1;
    }
    const struct kl_follower_state *best = NULL;
    KL_EACH(follower, isr->followers) {
        if (follower->member.in_isr && follower->member.broker.rack == rack &&
            is_eligible(follower) && follower->start_offset <= fetch_offset &&
            fetch_offset <= follower->end_offset && (!best || is_better_source(follower, best))) {
            best = follower;
        }
    }
    return best ? best->member.id : -1;
}
