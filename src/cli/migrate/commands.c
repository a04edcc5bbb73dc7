/* `klamm migrate`: declares the commands, and runs the three that work on a stopped node. */
#include <sys/stat.h>

#include "klamm/base/logging.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/voters.h"
#include "klamm/quorum/handover.h"
#include "klamm/quorum/inspect.h"
#include "klamm/server/preflight.h"
#include "migrate/split.h"
#include "migrate/status.h"
#include "output.h"

static void report(struct kl_cli *cli, const struct kl_stopped_node *stopped, const char *result,
                   const char *next)
{
    kl_output_done(cli, "done",
                   KL_JSON_OBJECT({ "node", json_integer(stopped->node->id) },
                                  { "result", kl_json_text(kl_str_from(result)) },
                                  { "next", kl_json_text(kl_str_from(next)) }),
                   "Node %d %s", stopped->node->id, result);
    kl_output_note(cli, "Next: %s", next);
}

/* The software that can run a controller on that directory. */
static const char *controller_software(const struct kl_stopped_node *stopped,
                                       const char *metadata_dir)
{
    if (kl_handover_is_held_by_klamm(metadata_dir)) {
        return "Klamm";
    }
    const struct kl_image *image = NULL;
    bool is_alone = stopped->node->is_sole_voter;
    if (kl_inspect_metadata_image(metadata_dir, &image, &(struct kl_error){ 0 }) == KL_OK &&
        kl_image_voters_record(image)) {
        is_alone = kl_image_voters_record(image)->voters.count == 1;
    }
    kl_image_release(image);
    return is_alone ? "Kafka or Klamm" : "Kafka";
}

/* Only Klamm can run the broker of a split node, so a split is useless if Klamm would refuse. */
static enum kl_status check_klamm_can_start(struct kl_config *config, const char *metadata_dir,
                                            struct kl_error *error)
{
    const struct kl_host_port *controller = &kl_config_node(config)->voters.items[0].address;
    const struct kl_image *image = NULL;
    enum kl_status status = kl_preflight_security(config, error);
    if (status == KL_OK) {
        status = kl_inspect_metadata_image(metadata_dir, &image, error);
    }
    if (status == KL_OK) {
        status = kl_admission_check(image, config, controller->host, controller->port, error);
    }
    if (status == KL_OK) {
        status = kl_preflight_dynamic(config, image, error);
    }
    kl_image_release(image);
    return status;
}

static enum kl_status split_node(struct kl_cli *cli, struct kl_stopped_node *stopped,
                                 struct kl_error *error)
{
    struct kl_split split;
    enum kl_status status = kl_split_open(&split, stopped, error);
    const bool was_split = split.is_split;
    if (status == KL_OK && !was_split) {
        /* As the caller, who may reach the key stores through a group that the owner is in. */
        kl_stopped_node_act_as_caller();
        status = check_klamm_can_start(stopped->config, kl_split_metadata_dir(&split), error);
    }
    if (status == KL_OK) {
        status = kl_split_apply(&split, error);
    }
    if (status == KL_OK) {
        report(cli, stopped,
               kl_arena_format(cli->arena, "%s split. Its metadata log is in %s.",
                               was_split ? "was already" : "is", split.controller_dir)
                   .data,
               kl_arena_format(cli->arena,
                               "start %s with %s, and Klamm with %s. Then see `klamm migrate "
                               "status`.",
                               controller_software(stopped, split.controller_dir),
                               split.files[KL_ROLE_CONTROLLER].path,
                               split.files[KL_ROLE_BROKER].path)
                   .data);
    }
    return status;
}

static enum kl_status merge_node(struct kl_cli *cli, struct kl_stopped_node *stopped,
                                 struct kl_error *error)
{
    struct kl_split split;
    enum kl_status status = kl_split_open(&split, stopped, error);
    const bool was_split = split.is_split;
    if (status == KL_OK) {
        status = kl_split_undo(&split, error);
    }
    if (status != KL_OK) {
        return status;
    }
    const char *result = was_split ? "is combined again." : "was already combined.";
    for (size_t i = 0; i < KL_ROLE_COUNT; i++) {
        const struct kl_role_file *file = &split.files[i];
        if (file->kept_as) {
            result = kl_arena_format(cli->arena,
                                     "%s %s had been changed, and is kept as %s. Copy the changes "
                                     "that you need to %s.",
                                     result, file->path, file->kept_as, stopped->file)
                         .data;
        }
    }
    report(cli, stopped, result,
           kl_arena_format(cli->arena, "start %s with %s. Then see `klamm migrate status`.",
                           controller_software(stopped, kl_split_metadata_dir(&split)),
                           stopped->file)
               .data);
    return KL_OK;
}

static enum kl_status hand_back_node(struct kl_cli *cli, struct kl_stopped_node *stopped,
                                     struct kl_error *error)
{
    const struct kl_node_config *node = stopped->node;
    const bool was_held = kl_handover_is_held_by_klamm(node->metadata_log_dir);
    /* A broker's directory is held if the node was once a voter. */
    if (!node->is_controller && !was_held) {
        return kl_fail(error, KL_INVALID,
                       "%s is a broker's file, and only a controller has anything to hand back",
                       stopped->file);
    }
    enum kl_status status = kl_handover_check_not_split(node, error);
    if (status == KL_OK) {
        status = kl_stopped_node_identify(stopped, error);
    }
    if (status != KL_OK) {
        return status;
    }
    status = kl_handover_hand_back(stopped->config, error);
    if (status == KL_OK) {
        report(cli, stopped, was_held ? "is ready for Kafka." : "was already ready for Kafka.",
               kl_arena_format(cli->arena,
                               "stop and hand back any other Klamm controller, and start Kafka "
                               "with %s. Then see `klamm migrate status --to kafka`.",
                               stopped->file)
                   .data);
    }
    return status;
}

static void run_split(struct kl_cli *cli)
{
    kl_stopped_node_run(cli, split_node);
}

static void run_merge(struct kl_cli *cli)
{
    kl_stopped_node_run(cli, merge_node);
}

static void run_hand_back(struct kl_cli *cli)
{
    kl_stopped_node_run(cli, hand_back_node);
}

#define ON_STOPPED_NODE .operands = "FILE", .min_operands = 1, .max_operands = 1, .is_offline = true

const struct kl_command kl_migrate_commands[] = {
    {
        .name = "migrate status",
        .summary = "Shows which nodes run Kafka and which Klamm, and the next step of a migration.",
        .details = "The exit status is 6 while it is not safe to stop a node.",
        .options = { { "to", "klamm|kafka", "The direction. The default is klamm." } },
        .examples = { "migrate status -b one:9092", "migrate status -b one:9092 --to kafka" },
        .run = kl_migrate_status,
    },
    {
        .name = "migrate split",
        ON_STOPPED_NODE,
        .summary = "Splits a stopped combined node into a controller and a broker.",
        .details = "FILE is the node's properties file. This gives the metadata log a directory "
                   "of its own, and writes FILE.controller and FILE.broker. Kafka or Klamm runs "
                   "the first, and Klamm the second, under the same node id. If it is "
                   "interrupted, run it again.",
        .examples = { "migrate split /etc/kafka/server.properties" },
        .run = run_split,
    },
    {
        .name = "migrate merge",
        ON_STOPPED_NODE,
        .summary = "Makes a stopped, split node a combined node again.",
        .details = "FILE is the file that was split. Afterwards it starts a combined node of "
                   "whichever kind ran the controller last. If it is interrupted, run it again.",
        .examples = { "migrate merge /etc/kafka/server.properties" },
        .run = run_merge,
    },
    {
        .name = "migrate hand-back",
        ON_STOPPED_NODE,
        .summary = "Prepares a stopped Klamm controller's directory for Kafka.",
        .details = "FILE is the file with which the controller ran. Run this on every voter, so "
                   "that Kafka's controllers find every committed change. If it is interrupted, "
                   "run it again.",
        .examples = { "migrate hand-back /etc/kafka/server.properties.controller" },
        .run = run_hand_back,
    },
    { 0 },
};
