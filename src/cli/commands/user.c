/* `klamm user`: lists, sets and deletes SCRAM credentials. */
#include <stdio.h>
#include <unistd.h>

#include "client/admin_client.h"
#include "klamm/base/random.h"
#include "klamm/protocol/messages/alter_user_scram_credentials.h"
#include "klamm/protocol/messages/describe_user_scram_credentials.h"
#include "klamm/security/scram.h"
#include "output.h"

#define SALT_BYTES 32

static const char *mechanism_name(int8_t hash)
{
    return hash == KL_SCRAM_SHA_256   ? "SCRAM-SHA-256"
           : hash == KL_SCRAM_SHA_512 ? "SCRAM-SHA-512"
                                      : "unknown";
}

static struct kl_describe_user_scram_credentials_response_result_array describe(struct kl_cli *cli)
{
    struct kl_describe_user_scram_credentials_request request =
        kl_describe_user_scram_credentials_request_defaults;
    request.users.is_null = true;
    KL_EACH(name, cli->operands) {
        kl_describe_user_scram_credentials_request_user_push(cli->arena, &request.users)->name =
            *name;
    }
    const struct kl_describe_user_scram_credentials_response *response = kl_admin_ask(
        cli->admin, KL_ANY_BROKER, &kl_describe_user_scram_credentials_schema, &request);
    if (kl_cli_succeeded(cli, response->error_code, response->error_message, "cannot list users")) {
        KL_EACH(user, response->results) {
            kl_cli_succeeded(cli, user->error_code, user->error_message, "user %.*s",
                             KL_STR_ARG(user->user));
        }
    }
    return response->results;
}

static void list(struct kl_cli *cli)
{
    const struct kl_describe_user_scram_credentials_response_result_array users = describe(cli);
    json_t *rows = json_array();
    KL_EACH(user, users) {
        KL_EACH(credential, user->credential_infos) {
            KL_JSON_PUSH(rows, { "user", kl_json_text(user->user) },
                         { "mechanism", json_string(mechanism_name(credential->mechanism)) },
                         { "iterations", json_integer(credential->iterations) });
        }
    }
    kl_output_table(cli, "users", rows, 2, "There are no SCRAM users. Try `klamm user set NAME`.");
}

static struct kl_str read_line(struct kl_cli *cli, const char *prompt)
{
    if (isatty(STDIN_FILENO)) {
        return kl_arena_str(cli->arena, kl_str_from(getpass(prompt)));
    }
    char *line = NULL;
    size_t capacity = 0;
    const bool has_line = getline(&line, &capacity, stdin) > 0;
    const struct kl_str text = { line, has_line ? strcspn(line, "\r\n") : 0 };
    const struct kl_str copy = kl_arena_str(cli->arena, text);
    free(line);
    return copy;
}

static struct kl_str read_password(struct kl_cli *cli)
{
    const struct kl_str password = read_line(cli, "New password: ");
    if (password.size == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected a password on standard input");
    }
    if (isatty(STDIN_FILENO) && !kl_str_equal(password, read_line(cli, "Once more: "))) {
        kl_cli_die(cli, KL_EXIT_FAILED, "the passwords differ; nothing was changed");
    }
    return password;
}

/* A request may name a user only once, so each credential is sent in a request of its own. */
static void alter(struct kl_cli *cli, const struct kl_alter_user_scram_credentials_request *request,
                  int8_t hash)
{
    const bool is_set = request->upsertions.count > 0;
    const struct kl_alter_user_scram_credentials_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_alter_user_scram_credentials_schema, request);
    KL_EACH(result, response->results) {
        if (kl_cli_succeeded(cli, result->error_code, result->error_message,
                             "cannot change user %.*s", KL_STR_ARG(result->user))) {
            kl_output_done(cli, is_set ? "set" : "deleted",
                           KL_JSON_OBJECT({ "user", kl_json_text(result->user) },
                                          { "mechanism", json_string(mechanism_name(hash)) }),
                           "%s the %s password of %.*s.", is_set ? "Set" : "Deleted",
                           mechanism_name(hash), KL_STR_ARG(result->user));
        }
    }
}

static void set_credential(struct kl_cli *cli, struct kl_scram_credential credential,
                           struct kl_str password)
{
    uint8_t salt[SALT_BYTES];
    kl_random_fill(salt, sizeof(salt));
    credential.salt = KL_BYTES_OF(salt);
    struct kl_alter_user_scram_credentials_request request =
        kl_alter_user_scram_credentials_request_defaults;
    *kl_alter_user_scram_credentials_request_upsertion_push(cli->arena, &request.upsertions) =
        (struct kl_alter_user_scram_credentials_request_upsertion){
            .name = credential.user,
            .mechanism = (int8_t)credential.hash,
            .iterations = credential.iterations,
            .salt = credential.salt,
            .salted_password = kl_scram_salt_password(&credential, password, cli->arena),
        };
    alter(cli, &request, (int8_t)credential.hash);
}

static bool is_chosen(struct kl_cli *cli, int8_t hash)
{
    const struct kl_str name = kl_str_from(kl_cli_value(cli, "mechanism"));
    return !name.data || kl_str_is_nocase(name, mechanism_name(hash));
}

static void check_mechanism(struct kl_cli *cli)
{
    if (!is_chosen(cli, KL_SCRAM_SHA_256) && !is_chosen(cli, KL_SCRAM_SHA_512)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512");
    }
}

static void set(struct kl_cli *cli)
{
    check_mechanism(cli);
    struct kl_scram_credential credential = {
        .user = cli->operands.items[0],
        .iterations =
            (int32_t)kl_cli_number_option(cli, "iterations", KL_SCRAM_MIN_ITERATIONS,
                                          KL_SCRAM_MAX_ITERATIONS, KL_SCRAM_MIN_ITERATIONS),
    };
    const struct kl_str password = read_password(cli);
    for (credential.hash = KL_SCRAM_SHA_256; credential.hash <= KL_SCRAM_SHA_512;
         credential.hash++) {
        if (is_chosen(cli, (int8_t)credential.hash) && cli->status == KL_EXIT_OK) {
            set_credential(cli, credential, password);
        }
    }
}

static void delete_user(struct kl_cli *cli)
{
    check_mechanism(cli);
    const struct kl_describe_user_scram_credentials_response_result_array users = describe(cli);
    size_t count = 0;
    KL_EACH(user, users) {
        KL_EACH(credential, user->credential_infos) {
            struct kl_alter_user_scram_credentials_request request =
                kl_alter_user_scram_credentials_request_defaults;
            *kl_alter_user_scram_credentials_request_deletion_push(cli->arena, &request.deletions) =
                (struct kl_alter_user_scram_credentials_request_deletion){ user->user,
                                                                           credential->mechanism };
            if (is_chosen(cli, credential->mechanism)) {
                alter(cli, &request, credential->mechanism);
                count++;
            }
        }
    }
    if (count == 0 && cli->status == KL_EXIT_OK) {
        kl_cli_succeeded(cli, KL_WIRE_RESOURCE_NOT_FOUND, KL_STR("no password for that mechanism"),
                         "user %s", cli->operands.items[0].data);
    }
}

#define MECHANISM_OPTION                                                            \
    {                                                                               \
        "mechanism", "NAME", "SCRAM-SHA-256 or SCRAM-SHA-512. The default is both." \
    }

const struct kl_command kl_user_commands[] = {
    {
        .name = "user list",
        .operands = "[USER]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Lists the SCRAM users.",
        .examples = { "user list" },
        .run = list,
    },
    {
        .name = "user set",
        .operands = "USER",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Creates a SCRAM user, or changes a password.",
        .details =
            "It asks for the password on a terminal, and otherwise reads one line of standard "
            "input. Only a salted hash is sent.",
        .options = { MECHANISM_OPTION, { "iterations", "N", "From 4096, the default, to 16384." } },
        .examples = { "user set ann", "user set shop --mechanism SCRAM-SHA-512 < password.txt" },
        .run = set,
    },
    {
        .name = "user delete",
        .operands = "USER",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Deletes a user's SCRAM passwords.",
        .details = "The user's ACLs and open connections stay.",
        .options = { MECHANISM_OPTION },
        .examples = { "user delete shop" },
        .run = delete_user,
    },
    { 0 },
};
