/* Checks that a quorum has really lost its majority, and then writes a VotersRecord with one voter
 * into that voter's log.
 *
 * The record is written in a far later epoch. Brokers follow the highest epoch, and a former voter
 * that comes back learns from it that its quorum was replaced, and becomes an observer. */
#include "klamm/quorum/recovery.h"

#include <inttypes.h>

#include "context.h"
#include "handover/stopped_log.h"
#include "klamm/base/clock.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/snapshot.h"
#include "membership/greeting.h"
#include "membership/voters_record.h"
#include "raft_path.h"

#define SURVEY_TIMEOUT_MS 5000

struct question {
    const struct kl_stopped_log *log;
    struct kl_surveyed_controller *controller;
    struct kl_client *client;
    bool is_done;
};

static void on_answer(void *arg, struct kl_reply *reply)
{
    struct question *question = arg;
    struct kl_surveyed_controller *controller = question->controller;
    const struct kl_quorum_greeting_response *response = reply->body;
    const char *cluster_id = kl_log_manager_cluster_id(question->log->log_manager);
    question->is_done = true;
    if (reply->outcome != KL_REPLY_OK) {
        controller->has_refused = reply->outcome == KL_REPLY_DENIED;
        kl_fail(&controller->cause, KL_IO, "%s", reply->cause);
    } else if (response->error_code != KL_WIRE_NONE) {
        controller->has_refused = true;
        kl_fail(&controller->cause, KL_IO, "it answers %s",
                kl_wire_error_name(response->error_code));
    } else if (response->cluster_id.data && cluster_id &&
               !kl_str_is(response->cluster_id, cluster_id)) {
        kl_fail(&controller->cause, KL_IO, "it belongs to another cluster");
    } else {
        controller->voter.id = response->node_id;
        controller->has_answered = true;
        controller->is_voter = response->is_sole_voter || response->bootstrap_config.data;
        controller->has_leader = controller->is_voter && response->leader_id >= 0;
        controller->voter_count = response->voter_ids.count;

        /* An observer's end_offset is from its start, and an earlier release sends only that. */
        controller->end =
            response->protocol_level < KL_QUORUM_PROTOCOL_LEVEL
                ? (struct kl_position){ response->end_offset, response->last_epoch }
                : (struct kl_position){ response->committed_offset, response->committed_epoch };
    }
}

/* Greets all the others at once, with this node's own credentials. */
static void survey(struct kl_config *config, const struct kl_stopped_log *log,
                   struct kl_quorum_recovery *recovery)
{
    struct kl_loop *loop = kl_loop_new("survey");
    struct kl_executors *executors = kl_executors_new();
    struct kl_rcu_pointer *configs = kl_config_rcu_new(kl_config_retain(config));
    struct question questions[KL_COUNT_OF(recovery->others)];
    struct kl_quorum_greeting_request greeting = kl_quorum_greeting_request_defaults;
    greeting.node_id = log->node->id;
    greeting.protocol_level = KL_QUORUM_PROTOCOL_LEVEL;
    kl_loop_step(loop, 0);
    for (size_t i = 0; i < recovery->other_count; i++) {
        const struct kl_voter_address *address = &recovery->others[i].voter.address;
        questions[i] = (struct question){ log, &recovery->others[i] };
        questions[i].client = kl_client_new(&(struct kl_client_options){
            .loop = loop,
            .executors = executors,
            .config = configs,
            .target = KL_TO_CONTROLLER,
            .host = address->host,
            .port = address->port,
            .client_id = "recover",
        });
        kl_client_send(questions[i].client, &(struct kl_client_request){
                                                .api = &kl_quorum_greeting_schema,
                                                .versions = { 0, 0 },
                                                .body = &greeting,
                                                .is_unadvertised = true,
                                                .timeout_ms = SURVEY_TIMEOUT_MS,
                                                .on_reply = on_answer,
                                                .arg = &questions[i],
                                            });
    }
    for (size_t i = 0; i < recovery->other_count; i++) {
        while (!questions[i].is_done) {
            kl_loop_step(loop, SURVEY_TIMEOUT_MS);
        }
        kl_client_close(questions[i].client);
    }
    kl_executors_drain(executors);
    kl_loop_step(loop, 0);
    kl_executors_free(executors);
    kl_loop_free(loop);
    kl_rcu_free(configs);
}

static void add_other(struct kl_quorum_recovery *recovery, const struct kl_node_config *node,
                      const struct kl_voter *voter)
{
    bool is_new = voter->id != node->id && voter->address.host[0];
    for (size_t i = 0; i < recovery->other_count; i++) {
        is_new &= !kl_voter_address_equal(&recovery->others[i].voter.address, &voter->address);
    }
    if (is_new && recovery->other_count < KL_COUNT_OF(recovery->others)) {
        recovery->others[recovery->other_count++] =
            (struct kl_surveyed_controller){ .voter = *voter };
    }
}

/* Lists the voters and the controllers in the file. */
static void list_others(const struct kl_stopped_log *log, struct kl_quorum_recovery *recovery)
{
    struct kl_voter_registry *registry = kl_voter_registry_new(log->node);
    struct kl_voter_set voters;
    kl_voter_registry_set_image(registry, log->image);
    kl_voter_registry_voters(registry, &voters);
    recovery->was_sole_voter = kl_voter_registry_is_authoritative(registry) && voters.count == 1 &&
                               voters.items[0].id == log->node->id &&
                               kl_raft_dir_is_absent(log->raft_path);

    /* Until the first live change, the file may list fewer voters than the quorum has. */
    KL_TREE_EACH(struct kl_node_image, controller, &log->image->controllers) {
        struct kl_voter voter = { .id = controller->id };
        if (!kl_voter_registry_is_authoritative(registry) &&
            kl_voter_registry_address(registry, voter.id, 0, &voter.address)) {
            kl_voter_set_add(&voters, &voter);
        }
    }
    kl_voter_registry_free(registry);
    KL_EACH(voter, voters) {
        add_other(recovery, log->node, voter);
    }
    const struct kl_voter_address own = kl_node_controller_address(log->node);
    KL_EACH(config, log->node->voters) {
        const struct kl_voter voter = {
            .id = config->id,
            .address = kl_voter_address_of(kl_str_from(config->address.host), config->address.port),
        };
        if (!kl_voter_address_equal(&voter.address, &own)) {
            add_other(recovery, log->node, &voter);
        }
    }
}

static enum kl_status check(const struct kl_quorum_recovery *recovery, struct kl_error *error)
{
    struct kl_node_ids running = { 0 };
    size_t voter_count = 0;
    const struct kl_surveyed_controller *newest = NULL;
    for (size_t i = 0; i < recovery->other_count; i++) {
        const struct kl_surveyed_controller *other = &recovery->others[i];
        if (other->has_leader) {
            return kl_fail(error, KL_INVALID,
                           "the quorum has a leader, as voter %d reports. Start this node, and use "
                           "`klamm quorum remove` for voters that are gone",
                           other->voter.id);
        }
        if (other->has_refused) {
            return kl_fail(error, KL_INVALID,
                           "a controller runs at %s:%u, and may have a leader, but it refuses this "
                           "node: %.200s. Correct this node's settings, or stop that controller",
                           other->voter.address.host, other->voter.address.port,
                           other->cause.message);
        }
        if (other->is_voter) {
            kl_node_ids_add(&running, other->voter.id);
            voter_count = KL_MAX(voter_count, other->voter_count);
        }
        if (other->has_answered &&
            kl_position_precedes(newest ? newest->end : recovery->end, other->end)) {
            newest = other;
        }
    }
    if (running.count > 0 && running.count + 1 > voter_count / 2) {
        return kl_fail(
            error, KL_INVALID,
            "with this node, %zu of the %zu voters are left, which is a majority. Start this "
            "node. If they elect no leader because some have lost their data, stop those too, "
            "and run this again",
            running.count + 1, voter_count);
    }
    if (newest) {
        return kl_fail(error, KL_INVALID,
                       "node %d has newer metadata, up to offset %" PRId64
                       ". Stop that node, and run "
                       "this there",
                       newest->voter.id, newest->end.offset);
    }
    return KL_OK;
}

/* The raft directory goes last. Until then, another run finds the same entries, and skips them. */
static enum kl_status become_only_voter(struct kl_stopped_log *log, struct kl_error *error)
{
    const struct kl_node_config *node = log->node;
    const struct kl_voter_address address = kl_node_controller_address(node);
    struct kl_voters_record record = kl_voters_record_defaults;
    record.klamm_is_authoritative = true;
    struct kl_voters_record_voter *voter = kl_voters_record_add(
        &record, node->id, kl_log_manager_metadata_dir(log->log_manager).id, &log->arena);
    if (address.host[0]) {
        *kl_voters_record_endpoint_push(&log->arena, &voter->endpoints) =
            (struct kl_voters_record_endpoint){ kl_str_from(node->controller_listener_name),
                                                kl_str_from(address.host), address.port };
    }
    struct kl_position at = { log->tail_end.offset, kl_skip_epochs(log->epoch) };
    kl_metadata_write_leader_change(&log->tail, at, kl_wall_ms(), node->id,
                                    (struct kl_broker_ids){ &node->id, 1 });
    at.offset++;
    kl_metadata_write_voters(&log->tail, at, kl_wall_ms(), &record, true);
    const enum kl_status status = kl_stopped_log_append_tail(log, error);
    return status == KL_OK ? kl_raft_dir_delete(log->raft_path, error) : status;
}

static enum kl_status recover(struct kl_config *config, struct kl_stopped_log *log, bool is_dry_run,
                              struct kl_quorum_recovery *recovery, struct kl_error *error)
{
    if (log->image->metadata_version == 0) {
        return kl_fail(error, KL_INVALID,
                       "%s holds no metadata. Run this on a voter that has kept its disk",
                       log->node->metadata_log_dir);
    }
    recovery->end = log->tail_end;
    list_others(log, recovery);
    if (recovery->was_sole_voter) {
        recovery->other_count = 0;
        return is_dry_run ? KL_OK : kl_raft_dir_delete(log->raft_path, error);
    }
    if (log->node->controller_listener_name) {
        survey(config, log, recovery);
    }
    const enum kl_status status = check(recovery, error);
    return status == KL_OK && !is_dry_run ? become_only_voter(log, error) : status;
}

enum kl_status kl_quorum_recover(struct kl_config *config, bool is_dry_run,
                                 struct kl_quorum_recovery *recovery, struct kl_error *error)
{
    struct kl_stopped_log log;
    memset(recovery, 0, sizeof(*recovery));
    enum kl_status status = kl_stopped_log_open(&log, config, error);
    status = status == KL_OK ? kl_stopped_log_read(&log, error) : status;
    status = status == KL_OK ? recover(config, &log, is_dry_run, recovery, error) : status;
    kl_stopped_log_close(&log);
    return status;
}
