/* `klamm cluster features`: shows and changes the cluster's feature levels (KIP-584). */
#include "client/admin_client.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/update_features.h"
#include "output.h"

enum upgrade_type {
    UPGRADE = 1,
    SAFE_DOWNGRADE,
};

static const struct kl_api_versions_response *read_features(struct kl_cli *cli)
{
    struct kl_api_versions_request request = kl_api_versions_request_defaults;
    request.client_software_name = KL_STR("klamm");
    request.client_software_version = KL_STR(KL_VERSION);
    const struct kl_api_versions_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_api_versions_schema, &request);
    if (!kl_cli_succeeded(cli, response->error_code, KL_STR_NULL, "cannot read the features")) {
        kl_cli_exit(cli);
    }
    return response;
}

static int16_t level_of(const struct kl_api_versions_response *features, struct kl_str name)
{
    KL_EACH(feature, features->finalized_features) {
        if (kl_str_equal(feature->name, name)) {
            return feature->max_version_level;
        }
    }
    return 0;
}

static void show(struct kl_cli *cli)
{
    const struct kl_api_versions_response *features = read_features(cli);
    json_t *rows = json_array();
    KL_EACH(feature, features->supported_features) {
        KL_JSON_PUSH(rows, { "feature", kl_json_text(feature->name) },
                     { "level", json_integer(level_of(features, feature->name)) },
                     { "min_supported", json_integer(feature->min_version) },
                     { "max_supported", json_integer(feature->max_version) });
    }
    kl_output_table(cli, "features", rows, 1, "The broker has no features.");
}

static struct kl_update_features_request plan(struct kl_cli *cli,
                                              const struct kl_api_versions_response *before)
{
    struct kl_update_features_request request = kl_update_features_request_defaults;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    request.validate_only = !kl_cli_has(cli, "execute");
    KL_EACH(operand, cli->operands) {
        struct kl_update_features_request_update *update =
            kl_update_features_request_update_push(cli->arena, &request.feature_updates);
        struct kl_str level;
        kl_cli_split_setting(cli, *operand, &update->feature, &level);
        update->max_version_level = (int16_t)kl_cli_number(cli, "a level", level, 0, INT16_MAX);
        const int16_t current = level_of(before, update->feature);
        if (update->max_version_level < current && !kl_cli_has(cli, "downgrade")) {
            kl_cli_die(cli, KL_EXIT_USAGE, "%.*s is at %d, and a lower level needs --downgrade",
                       KL_STR_ARG(update->feature), current);
        }
        update->upgrade_type = update->max_version_level < current ? SAFE_DOWNGRADE : UPGRADE;
    }
    return request;
}

/* The controller answers before the brokers have seen the change. */
static void await_levels(struct kl_cli *cli, const struct kl_update_features_request *request)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    KL_EACH(update, request->feature_updates) {
        while (level_of(read_features(cli), update->feature) != update->max_version_level &&
               kl_admin_may_retry(cli->admin, deadline_ms)) {
        }
    }
}

static void change(struct kl_cli *cli)
{
    const struct kl_api_versions_response *before = read_features(cli);
    const struct kl_update_features_request request = plan(cli, before);
    const struct kl_update_features_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_update_features_schema, &request);
    kl_cli_succeeded(cli, response->error_code, response->error_message,
                     "cannot change the features");
    KL_EACH(result, response->results) {
        kl_cli_succeeded(cli, result->error_code, result->error_message, "cannot change %.*s",
                         KL_STR_ARG(result->feature));
    }
    if (cli->status != KL_EXIT_OK) {
        return;
    }
    json_t *rows = json_array();
    KL_EACH(update, request.feature_updates) {
        KL_JSON_PUSH(rows, { "feature", kl_json_text(update->feature) },
                     { "old_level", json_integer(level_of(before, update->feature)) },
                     { "new_level", json_integer(update->max_version_level) });
    }
    kl_output_table(cli, "features", rows, 1, NULL);
    if (request.validate_only) {
        kl_output_note(cli, "The controller would accept this. Add --execute to apply it.");
    } else {
        await_levels(cli, &request);
    }
    if (cli->document) {
        kl_output_key_values(cli,
                             KL_JSON_OBJECT({ "executed", json_boolean(!request.validate_only) }));
    }
}

static void run(struct kl_cli *cli)
{
    if (cli->operands.count > 0) {
        change(cli);
    } else if (kl_cli_has(cli, "execute") || kl_cli_has(cli, "downgrade")) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected FEATURE=LEVEL");
    } else {
        show(cli);
    }
}

const struct kl_command kl_feature_commands[] = {
    {
        .name = "cluster features",
        .operands = "[FEATURE=LEVEL]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Shows or changes the feature levels, such as metadata.version.",
        .details = "The supported range is that of the broker that answers. Without --execute, a "
                   "change is only checked. A higher metadata.version often cannot be undone.",
        .options = {
            { "downgrade", NULL, "Allow a lower level, if no metadata would be lost. Level 0 turns a feature off." },
            { "execute", NULL, "Apply the change." },
        },
        .examples = { "cluster features", "cluster features streams.version=1 --execute" },
        .run = run,
    },
    { 0 },
};
