/* Greets the other controllers, and then follows, joins or creates the quorum. */
#include "libraft/bootstrap.h"

#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "libraft/disk_step.h"
#include "libraft/founding.h"
#include "libraft/raft_id.h"
#include "libraft/state_transfer.h"
#include "membership/greeting.h"

#define GREETING_INTERVAL_MS 50
#define OBSERVER_GREETING_INTERVAL_MS 250

/* The first is long, because an earlier release's response contains all the metadata. */
#define GREETING_TIMEOUT_MS 30000
#define OBSERVER_GREETING_TIMEOUT_MS 2000

#define FIRST_WARNING_MS 2000
#define WARNING_INTERVAL_MS 10000

#define MAX_CONTACTS (4 * KL_MAX_VOTERS)

enum bootstrap_state {
    BOOTSTRAP_STOPPED,
    BOOTSTRAP_GREETING,
    BOOTSTRAP_IDENTIFYING, /* Writing the cluster id, in order to copy a log of that cluster. */
    BOOTSTRAP_JOINING,     /* The quorum is chosen, and this node is creating its raft directory. */
};

enum contact_state {
    CONTACT_SILENT,     /* It has not answered, or its answer was of no use. */
    CONTACT_NOT_MEMBER, /* It expects the same voters as this node, and is no member either. */
    CONTACT_OTHER,      /* Its log can be followed. */
};

/* An address that this node greets. */
struct contact {
    struct kl_quorum_bootstrap *bootstrap;
    struct kl_voter voter; /* The id is -1 for a bootstrap server. */
    struct kl_client *client;
    struct kl_timer timer;
    int64_t listed_at_ms; /* When a response last named it; INT64_MAX if it is in the file. */

    enum contact_state state;
    struct kl_error last_error; /* Why it is not CONTACT_NOT_MEMBER. */
    struct kl_founder founder;  /* In CONTACT_NOT_MEMBER, with the voters that it expects. */
    struct kl_node_ids expected_ids;
};

struct kl_quorum_bootstrap {
    struct kl_quorum_bootstrap_options options;
    const struct kl_quorum_context *context;
    enum bootstrap_state state;
    struct contact contacts[MAX_CONTACTS];
    size_t contact_count;
    struct kl_timer warning_timer;

    /* The founders are ranked by where their logs ended at the start. If a log that is being copied
     * could draw level with its source, two voters might each create a quorum. */
    struct kl_position end_at_start;

    /* The controller whose log this node follows, or NULL. */
    struct contact *source;
    int32_t source_epoch;
    struct kl_uuid source_quorum_id; /* Zero unless the source is a member. */
    bool has_caught_up;
    int64_t admitted_at_offset; /* Where a member's log ended when it admitted this node, or -1. */

    bool is_identified;
    char *cluster_id;
    struct kl_bootstrap_config bootstrap_config;
    struct kl_bytes full_state; /* From an earlier release, or null. */
    struct kl_disk_step step;
};

static struct kl_quorum_bootstrap *bootstrap_of(struct kl_disk_step *step)
{
    return KL_CONTAINER_OF(step, struct kl_quorum_bootstrap, step);
}

static void fail(struct kl_quorum_bootstrap *bootstrap, const struct kl_error *error)
{
    kl_quorum_bootstrap_stop(bootstrap);
    kl_quorum_fail(bootstrap->context->quorum, error->message);
}

static enum kl_status create_raft_dir(struct kl_disk_step *step, struct kl_error *error)
{
    const struct kl_quorum_bootstrap *bootstrap = bootstrap_of(step);
    return kl_raft_dir_create(bootstrap->options.path, bootstrap->options.membership->raft_id,
                              &bootstrap->bootstrap_config, error);
}

static void on_raft_dir_created(struct kl_disk_step *step)
{
    struct kl_quorum_bootstrap *bootstrap = bootstrap_of(step);
    bootstrap->state = BOOTSTRAP_STOPPED;
    bootstrap->options.membership->bootstrap_config = bootstrap->bootstrap_config;
    bootstrap->options.membership->is_member = true;
    bootstrap->options.on_member(bootstrap->options.arg);
}

static enum kl_status write_cluster_id(struct kl_disk_step *step, struct kl_error *error)
{
    const struct kl_quorum_bootstrap *bootstrap = bootstrap_of(step);
    return kl_log_manager_identify(bootstrap->context->log_manager, bootstrap->cluster_id, error);
}

/* The cluster id is written before any metadata, because a node with a metadata log but no cluster
 * id fails at its next startup. The metadata is durable before the voter is a member. */
static void on_cluster_id_written(struct kl_disk_step *step)
{
    struct kl_quorum_bootstrap *bootstrap = bootstrap_of(step);
    const struct kl_quorum_context *context = bootstrap->context;
    bootstrap->is_identified = true;
    if (bootstrap->state == BOOTSTRAP_IDENTIFYING) {
        bootstrap->state = BOOTSTRAP_GREETING;
    } else if (bootstrap->full_state.data &&
               !kl_state_import(context->metadata_log, bootstrap->full_state, true)) {
        kl_quorum_fail(context->quorum, "another voter sent metadata that cannot be decoded");
    } else if (bootstrap->state == BOOTSTRAP_JOINING) {
        *step = (struct kl_disk_step){ .work = create_raft_dir, .on_done = on_raft_dir_created };
        kl_disk_step_run(step, context);
    }
    kl_bytes_free(bootstrap->full_state);
    bootstrap->full_state = KL_BYTES_NULL;
}

static void identify(struct kl_quorum_bootstrap *bootstrap, struct kl_str cluster_id,
                     enum bootstrap_state state)
{
    bootstrap->state = state;
    free(bootstrap->cluster_id);
    bootstrap->cluster_id = kl_format("%.*s", KL_STR_ARG(cluster_id));
    bootstrap->step =
        (struct kl_disk_step){ .work = write_cluster_id, .on_done = on_cluster_id_written };
    kl_disk_step_run(&bootstrap->step, bootstrap->context);
}

static void join(struct kl_quorum_bootstrap *bootstrap, const struct kl_bootstrap_config *config,
                 struct kl_str cluster_id, struct kl_bytes full_state)
{
    kl_quorum_bootstrap_stop(bootstrap);
    bootstrap->bootstrap_config = *config;
    bootstrap->full_state = kl_bytes_dup(full_state);
    identify(bootstrap, cluster_id, BOOTSTRAP_JOINING);
}

static struct kl_founder founder_of(const struct kl_quorum_greeting_response *response,
                                    const struct kl_voter_address *address)
{
    struct kl_founder founder = {
        .raft_id = response->raft_id,
        .address = *address,
        .end = { response->end_offset, response->last_epoch },
        .highest_epoch = response->highest_epoch,
        .has_partitions = response->has_partitions,
    };
    (void)snprintf(founder.cluster_id, sizeof(founder.cluster_id), "%.*s",
                   KL_STR_ARG(response->cluster_id.data ? response->cluster_id : KL_STR("")));
    return founder;
}

static struct kl_quorum_greeting_response describe_self(const struct kl_quorum_bootstrap *bootstrap,
                                                        struct kl_arena *arena)
{
    struct kl_quorum_greeting_response own =
        kl_greeting_describe_self(bootstrap->context, -1, arena);
    kl_quorum_bootstrap_describe(bootstrap, &own);
    return own;
}

void kl_quorum_bootstrap_describe(const struct kl_quorum_bootstrap *bootstrap,
                                  struct kl_quorum_greeting_response *response)
{
    response->raft_id = bootstrap->options.membership->raft_id;
    response->end_offset = bootstrap->end_at_start.offset;
    response->last_epoch = bootstrap->end_at_start.epoch;
    if (bootstrap->state == BOOTSTRAP_JOINING || bootstrap->state == BOOTSTRAP_STOPPED) {
        response->error_code = KL_WIRE_BROKER_NOT_AVAILABLE;
    }
}

static bool are_equal(const struct kl_node_ids *a, const struct kl_node_ids *b)
{
    return a->count == b->count && memcmp(a->items, b->items, a->count * sizeof(*a->items)) == 0;
}

/* Collects the expected voters or, if this node expects none, its bootstrap servers. Returns false
 * unless all of them have answered that they are not members, and this node is one of them. */
static bool collect_founders(const struct kl_quorum_bootstrap *bootstrap,
                             const struct kl_node_ids *expected, struct kl_founders *founders)
{
    const struct kl_node_config *node = bootstrap->context->node;
    struct kl_node_ids found = { 0 };
    founders->count = 0;
    if (kl_node_ids_contain(expected, node->id)) {
        struct kl_arena arena = { 0 };
        const struct kl_quorum_greeting_response own = describe_self(bootstrap, &arena);
        founders->items[founders->count++] = founder_of(&own, &(struct kl_voter_address){ 0 });
        kl_node_ids_add(&found, node->id);
        kl_arena_fini(&arena);
    }
    for (size_t i = 0; i < bootstrap->contact_count && founders->count < KL_MAX_VOTERS; i++) {
        const struct contact *contact = &bootstrap->contacts[i];
        const int32_t id = kl_raft_id_node(contact->founder.raft_id);
        if (contact->state == CONTACT_NOT_MEMBER && are_equal(&contact->expected_ids, expected) &&
            (expected->count > 0 ? kl_node_ids_contain(expected, id) : contact->voter.id < 0) &&
            !kl_node_ids_contain(&found, id)) {
            founders->items[founders->count++] = contact->founder;
            kl_node_ids_add(&found, id);
        }
    }
    return kl_node_ids_contain(&found, node->id) &&
           (expected->count > 0 ? found.count == expected->count && found.count >= 2
                                : found.count == node->voters.count && found.count >= 3);
}

static int compare_founders(const void *a, const void *b)
{
    return kl_raft_id_node(((const struct kl_founder *)a)->raft_id) -
           kl_raft_id_node(((const struct kl_founder *)b)->raft_id);
}

static void try_to_create_quorum(struct kl_quorum_bootstrap *bootstrap)
{
    const struct kl_node_ids expected = kl_voter_registry_ids(bootstrap->context->voters);
    struct kl_founders founders;
    struct kl_founding founding;
    struct kl_error error;
    if (!collect_founders(bootstrap, &expected, &founders)) {
        return;
    }
    qsort(founders.items, founders.count, sizeof(*founders.items), compare_founders);
    if (kl_founding_plan(&founders, expected.count == 0, &founding, &error) != KL_OK) {
        fail(bootstrap, &error);
    } else if (founding.creator_id == bootstrap->context->node->id) {
        char *new_id = kl_config_new_cluster_id(bootstrap->context->config);
        const char *cluster_id = founding.cluster_id ? founding.cluster_id : new_id;
        KL_INFO(QUORUM, "bootstrapping a quorum of %zu voters for %s cluster %s", founders.count,
                founding.cluster_id ? "the existing" : "the new", cluster_id);
        join(bootstrap, &founding.bootstrap_config, kl_str_from(cluster_id), KL_BYTES_NULL);
        free(new_id);
    }
}

/* Follows the contact's log if it is the leader, or if there is no better source. */
static void consider_as_source(struct contact *contact,
                               const struct kl_quorum_greeting_response *response)
{
    struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    const bool is_better = !bootstrap->source || bootstrap->source->state == CONTACT_SILENT ||
                           response->highest_epoch > bootstrap->source_epoch ||
                           (response->leader_id == response->node_id &&
                            response->highest_epoch == bootstrap->source_epoch);
    if (!bootstrap->is_identified) {
        identify(bootstrap, response->cluster_id, BOOTSTRAP_IDENTIFYING);
    } else if (is_better &&
               kl_log_fetcher_source_id(bootstrap->options.fetcher) != response->node_id) {
        KL_INFO(QUORUM, "copying the metadata of cluster %.*s from node %d",
                KL_STR_ARG(response->cluster_id), response->node_id);
        bootstrap->source = contact;
        bootstrap->source_quorum_id = (struct kl_uuid){ 0 };
        bootstrap->has_caught_up = false;
        bootstrap->admitted_at_offset = -1;
        const struct kl_voter source = { .id = response->node_id,
                                         .address = contact->voter.address };
        kl_log_fetcher_follow(bootstrap->options.fetcher, &source, true);
    } else if (bootstrap->source && bootstrap->source->state == CONTACT_SILENT) {
        /* The same node answers at another address. */
        kl_log_fetcher_stop(bootstrap->options.fetcher);
    }
    if (bootstrap->source == contact) {
        bootstrap->source_epoch = response->highest_epoch;
    }
}

static void on_member_response(struct contact *contact,
                               const struct kl_quorum_greeting_response *response,
                               const struct kl_bootstrap_config *config)
{
    struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    const struct kl_quorum_context *context = bootstrap->context;
    const struct kl_position own_end = kl_metadata_log_committed(context->metadata_log);
    const bool has_full_state = response->protocol_level < KL_QUORUM_PROTOCOL_LEVEL;
    if (has_full_state) {
        const struct kl_position end = { response->end_offset, response->last_epoch };
        if (response->state.size == 0 || kl_position_precedes(end, own_end)) {
            kl_fail(&contact->last_error, KL_INVALID, "its log is older than this node's");
            contact->state = CONTACT_SILENT;
            return;
        }
    } else {
        consider_as_source(contact, response);
        if (bootstrap->source == contact) {
            bootstrap->source_quorum_id = config->quorum_id;
        }
        if (!response->admits_greeter ||
            !kl_uuid_equal(config->quorum_id, bootstrap->source_quorum_id)) {
            return;
        }
        if (bootstrap->admitted_at_offset < 0) {
            bootstrap->admitted_at_offset = response->committed_offset;
        }
        if (!bootstrap->has_caught_up || own_end.offset < bootstrap->admitted_at_offset) {
            return;
        }
        if (kl_voter_registry_is_authoritative(context->voters) &&
            !kl_voter_registry_is_voter(context->voters, context->node->id)) {
            bootstrap->admitted_at_offset = -1;
            return;
        }
    }
    KL_INFO(QUORUM, "joining the quorum of cluster %.*s through voter %d",
            KL_STR_ARG(response->cluster_id), response->node_id);
    join(bootstrap, config, response->cluster_id, has_full_state ? response->state : KL_BYTES_NULL);
}

static void on_non_member_response(struct contact *contact,
                                   const struct kl_quorum_greeting_response *response)
{
    struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    const struct kl_quorum_context *context = bootstrap->context;
    const struct kl_node_ids expected = kl_voter_registry_ids(context->voters);
    struct kl_arena arena = { 0 };
    const int32_t own_checksum = describe_self(bootstrap, &arena).bootstrap_servers_checksum;
    kl_arena_fini(&arena);
    contact->expected_ids.count = 0;
    KL_EACH(id, response->voter_ids) {
        kl_node_ids_add(&contact->expected_ids, *id);
    }
    if (are_equal(&contact->expected_ids, &expected) &&
        response->bootstrap_servers_checksum == own_checksum) {
        contact->state = CONTACT_NOT_MEMBER;
        contact->founder = founder_of(response, &contact->voter.address);
        try_to_create_quorum(bootstrap);
        return;
    }
    kl_fail(&contact->last_error, KL_INVALID, "its %s differs from ours",
            response->has_recorded_voters ? "record of the voters"
            : expected.count > 0          ? "controller.quorum.voters"
                                          : "controller.quorum.bootstrap.servers");

    /* A newer log has a newer VotersRecord, which this node gets by copying that log. */
    const struct kl_position end = { response->end_offset, response->last_epoch };
    if (response->has_recorded_voters && response->cluster_id.size > 0 &&
        kl_quorum_check_cluster(context->quorum, response->cluster_id) == KL_WIRE_NONE &&
        kl_position_precedes(kl_metadata_log_committed(context->metadata_log), end)) {
        consider_as_source(contact, response);
    }
}

static void send_greeting(struct kl_timer *timer);

/* When the table is full, the address that has gone unnamed for longest makes room. */
static void add_contact(struct kl_quorum_bootstrap *bootstrap, const struct kl_voter *voter,
                        int64_t listed_at_ms)
{
    if (voter->id == bootstrap->context->node->id || !voter->address.host[0]) {
        return;
    }
    struct contact *slot = NULL;
    for (size_t i = 0; i < bootstrap->contact_count; i++) {
        struct contact *contact = &bootstrap->contacts[i];
        if (kl_voter_address_equal(&contact->voter.address, &voter->address)) {
            contact->listed_at_ms = KL_MAX(contact->listed_at_ms, listed_at_ms);
            contact->voter.id = contact->voter.id < 0 ? -1 : voter->id;
            return;
        }
        /* While its timer is active, a contact has no request in flight. */
        if (kl_timer_is_active(&contact->timer) && contact != bootstrap->source &&
            contact->listed_at_ms < (slot ? slot->listed_at_ms : listed_at_ms)) {
            slot = contact;
        }
    }
    if (bootstrap->contact_count < MAX_CONTACTS) {
        slot = &bootstrap->contacts[bootstrap->contact_count++];
    } else if (slot) {
        kl_timer_stop(&slot->timer);
        kl_client_close(slot->client);
    } else {
        return;
    }
    const struct kl_quorum_context *context = bootstrap->context;
    *slot = (struct contact){
        .bootstrap = bootstrap,
        .voter = *voter,
        .client = kl_quorum_connect(context, context->loop, voter->id, &voter->address),
        .listed_at_ms = listed_at_ms,
        .last_error = { "it has not answered" },
    };
    kl_timer_init(&slot->timer, context->loop, send_greeting);
    kl_timer_start(&slot->timer, 0);
}

static void add_expected_voters(struct kl_quorum_bootstrap *bootstrap)
{
    struct kl_voter_set voters;
    kl_voter_registry_voters(bootstrap->context->voters, &voters);
    KL_EACH(voter, voters) {
        add_contact(bootstrap, voter, kl_loop_now_ms(bootstrap->context->loop));
    }
}

/* The contact is a member or a sole voter. */
static void on_running_response(struct contact *contact,
                                const struct kl_quorum_greeting_response *response)
{
    struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    const struct kl_quorum_context *context = bootstrap->context;
    struct kl_bootstrap_config config;
    if (kl_quorum_check_cluster(context->quorum, response->cluster_id) != KL_WIRE_NONE) {
        kl_fail(&contact->last_error, KL_INVALID,
                "the data directories belong to cluster %s, but voter %d is a member of cluster "
                "%.*s; check log.dirs and the controllers' addresses",
                kl_quorum_cluster_id(context->quorum), response->node_id,
                KL_STR_ARG(response->cluster_id));
        /* A sole voter of another cluster may be a former voter that was started without its disk.
         */
        if (!bootstrap->source && !(response->is_sole_voter && bootstrap->contact_count > 1)) {
            fail(bootstrap, &contact->last_error);
        }
        return;
    }
    if (response->cluster_id.size == 0 ||
        (!response->is_sole_voter &&
         kl_bootstrap_config_parse(response->bootstrap_config, &config, NULL) != KL_OK)) {
        kl_fail(&contact->last_error, KL_INVALID, "its answer is malformed");
        return;
    }
    contact->state = CONTACT_OTHER;
    for (size_t i = 0; i < KL_MIN(response->voters.count, KL_MAX_VOTERS); i++) {
        const struct kl_quorum_greeting_response_voter *named = &response->voters.items[i];
        const struct kl_voter voter = { .id = named->node_id,
                                        .address = kl_voter_address_of(named->host, named->port) };
        add_contact(bootstrap, &voter, kl_loop_now_ms(context->loop));
    }
    if (response->is_sole_voter) {
        consider_as_source(contact, response);
    } else {
        on_member_response(contact, response, &config);
    }
}

static void handle_response(struct contact *contact,
                            const struct kl_quorum_greeting_response *response)
{
    const struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    const bool has_valid_raft_id = kl_raft_id_is_valid(response->raft_id) &&
                                   kl_raft_id_node(response->raft_id) == response->node_id;
    if (response->error_code == KL_WIRE_INCONSISTENT_VOTER_SET) {
        kl_fail(&contact->last_error, KL_INVALID, "its controller.quorum.voters differs from ours");
    } else if (response->error_code != KL_WIRE_NONE) {
        kl_fail(&contact->last_error, KL_INVALID, "it answers %s",
                kl_wire_error_name(response->error_code));
    } else if ((contact->voter.id >= 0 && response->node_id != contact->voter.id) ||
               response->node_id < 0 || !(has_valid_raft_id || response->is_sole_voter) ||
               (response->node_id == bootstrap->context->node->id &&
                response->raft_id != bootstrap->options.membership->raft_id)) {
        kl_fail(&contact->last_error, KL_INVALID, "node %d answers at its address",
                response->node_id);
    } else if (response->is_sole_voter || response->bootstrap_config.data) {
        on_running_response(contact, response);
    } else {
        on_non_member_response(contact, response);
    }
}

static bool is_observing(const struct kl_quorum_bootstrap *bootstrap)
{
    return bootstrap->has_caught_up && bootstrap->admitted_at_offset < 0 &&
           kl_quorum_leader_id(bootstrap->context->quorum) >= 0;
}

static void on_greeting_response(void *arg, struct kl_reply *reply)
{
    struct contact *contact = arg;
    struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    struct kl_quorum *quorum = bootstrap->context->quorum;
    if (reply->outcome != KL_REPLY_CANCELLED && contact->client) {
        kl_timer_start(&contact->timer, is_observing(bootstrap) ? OBSERVER_GREETING_INTERVAL_MS
                                                                : GREETING_INTERVAL_MS);
    }
    if (reply->outcome != KL_REPLY_CANCELLED && bootstrap->state == BOOTSTRAP_GREETING) {
        contact->state = CONTACT_SILENT;
        add_expected_voters(bootstrap);
        if (reply->outcome == KL_REPLY_OK) {
            handle_response(contact, reply->body);
        } else {
            kl_fail(&contact->last_error, KL_IO, "%s", reply->cause);
        }
        if (contact->client && contact->state == CONTACT_SILENT) {
            /* The address may now belong to another node. Reconnecting resolves the name again. */
            kl_client_reset(contact->client);
            if (contact == bootstrap->source) {
                kl_quorum_become_follower(quorum, -1, kl_quorum_epoch(quorum));
            }
        }
    }
    kl_quorum_end_work(quorum);
}

static void send_greeting(struct kl_timer *timer)
{
    struct contact *contact = KL_CONTAINER_OF(timer, struct contact, timer);
    const struct kl_quorum_bootstrap *bootstrap = contact->bootstrap;
    kl_greeting_send(bootstrap->context, contact->client,
                     bootstrap->source ? OBSERVER_GREETING_TIMEOUT_MS : GREETING_TIMEOUT_MS,
                     on_greeting_response, contact);
}

void kl_quorum_bootstrap_on_fetched(struct kl_quorum_bootstrap *bootstrap, int32_t leader_id,
                                    int32_t epoch)
{
    const struct kl_quorum_context *context = bootstrap->context;
    if (!kl_log_fetcher_is_caught_up(bootstrap->options.fetcher)) {
        return;
    }
    bootstrap->has_caught_up = true;
    leader_id = leader_id == context->node->id ? -1 : leader_id;
    if (epoch >= kl_quorum_epoch(context->quorum) &&
        (epoch > kl_quorum_epoch(context->quorum) ||
         leader_id != kl_quorum_leader_id(context->quorum))) {
        kl_quorum_become_follower(context->quorum, leader_id, epoch);
    }
}

static void log_what_is_awaited(struct kl_timer *timer)
{
    struct kl_quorum_bootstrap *bootstrap =
        KL_CONTAINER_OF(timer, struct kl_quorum_bootstrap, warning_timer);
    const struct kl_quorum_context *context = bootstrap->context;
    if (is_observing(bootstrap)) {
        KL_INFO(QUORUM, "this controller is not a voter. To make it one, run `klamm quorum add %d`",
                context->node->id);
        return;
    }
    const bool is_founding = kl_voter_registry_is_voter(context->voters, context->node->id);
    const bool is_copying = bootstrap->source && bootstrap->source->state == CONTACT_OTHER;
    for (size_t i = 0; i < bootstrap->contact_count && !is_copying; i++) {
        const struct contact *contact = &bootstrap->contacts[i];
        if (contact->state == CONTACT_SILENT && contact->voter.id >= 0 && is_founding) {
            KL_WARN(QUORUM,
                    "bootstrapping the quorum needs every voter, and voter %d is missing: %s",
                    contact->voter.id, contact->last_error.message);
        } else if (contact->state != CONTACT_OTHER) {
            KL_WARN(
                QUORUM, "found no quorum at %s:%u: %s", contact->voter.address.host,
                contact->voter.address.port,
                contact->state == CONTACT_SILENT
                    ? contact->last_error.message
                    : "it is in none yet. A new quorum needs three or more controllers that all "
                      "list each other, or one that lists only itself");
        }
    }
    kl_timer_start(timer, WARNING_INTERVAL_MS);
}

struct kl_quorum_bootstrap *
kl_quorum_bootstrap_new(const struct kl_quorum_bootstrap_options *options)
{
    struct kl_quorum_bootstrap *bootstrap = KL_NEW(struct kl_quorum_bootstrap);
    bootstrap->options = *options;
    bootstrap->context = options->context;
    kl_timer_init(&bootstrap->warning_timer, options->context->loop, log_what_is_awaited);
    return bootstrap;
}

void kl_quorum_bootstrap_start(struct kl_quorum_bootstrap *bootstrap)
{
    const struct kl_quorum_context *context = bootstrap->context;
    bootstrap->state = BOOTSTRAP_GREETING;
    bootstrap->contact_count = 0;
    bootstrap->end_at_start = kl_metadata_log_committed(context->metadata_log);
    bootstrap->has_caught_up = false;
    bootstrap->admitted_at_offset = -1;
    KL_EACH(config, context->node->voters) {
        const struct kl_voter voter = {
            .id = config->id,
            .address = kl_voter_address_of(kl_str_from(config->address.host), config->address.port),
        };
        add_contact(bootstrap, &voter, INT64_MAX);
    }
    add_expected_voters(bootstrap);
    kl_timer_start(&bootstrap->warning_timer, FIRST_WARNING_MS);
}

void kl_quorum_bootstrap_stop(struct kl_quorum_bootstrap *bootstrap)
{
    bootstrap->state = BOOTSTRAP_STOPPED;
    bootstrap->source = NULL;
    bootstrap->source_quorum_id = (struct kl_uuid){ 0 };
    kl_log_fetcher_stop(bootstrap->options.fetcher);
    kl_timer_stop(&bootstrap->warning_timer);
    for (size_t i = 0; i < bootstrap->contact_count; i++) {
        struct contact *contact = &bootstrap->contacts[i];
        kl_timer_stop(&contact->timer);
        if (contact->client) {
            kl_client_close(contact->client);
            contact->client = NULL;
        }
    }
}

void kl_quorum_bootstrap_free(struct kl_quorum_bootstrap *bootstrap)
{
    kl_bytes_free(bootstrap->full_state);
    free(bootstrap->cluster_id);
    free(bootstrap);
}
