/* Reports errors to the user, and chooses the exit status for each. */
#include <stdio.h>
#include <unistd.h>

#include "output.h"

struct advice {
    enum kl_wire_error error;
    enum kl_exit status;
    const char *text;
};

#define ASK_FOR_ACL \
    "Log in with --command-config as a permitted user, or see `klamm acl add --help`."

static const struct advice advices[] = {
    { KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION, KL_EXIT_NOT_FOUND,
      "`klamm topic list` shows what exists." },
    { KL_WIRE_GROUP_ID_NOT_FOUND, KL_EXIT_NOT_FOUND, "`klamm group list` shows what exists." },
    { KL_WIRE_RESOURCE_NOT_FOUND, KL_EXIT_NOT_FOUND, "`klamm user list` shows who exists." },
    { KL_WIRE_BROKER_ID_NOT_REGISTERED, KL_EXIT_NOT_FOUND,
      "`klamm cluster status` lists the brokers." },
    { KL_WIRE_REASSIGNMENT_IN_PROGRESS, KL_EXIT_FAILED,
      "`klamm cluster progress` follows it, and `klamm cluster cancel` stops it." },
    { KL_WIRE_TOPIC_AUTHORIZATION_FAILED, KL_EXIT_DENIED, ASK_FOR_ACL },
    { KL_WIRE_GROUP_AUTHORIZATION_FAILED, KL_EXIT_DENIED, ASK_FOR_ACL },
    { KL_WIRE_CLUSTER_AUTHORIZATION_FAILED, KL_EXIT_DENIED, ASK_FOR_ACL },
    { KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, KL_EXIT_DENIED, ASK_FOR_ACL },
    { KL_WIRE_TRANSACTIONAL_ID_NOT_FOUND, KL_EXIT_NOT_FOUND,
      "`klamm txn list` shows what exists." },
    { KL_WIRE_MESSAGE_TOO_LARGE, KL_EXIT_FAILED, "The topic's max.message.bytes is the limit." },
    { KL_WIRE_TOPIC_ALREADY_EXISTS, KL_EXIT_FAILED, "With --if-absent this is no error." },
    { KL_WIRE_INVALID_REPLICATION_FACTOR, KL_EXIT_FAILED,
      "`klamm cluster status` lists the brokers." },
    { KL_WIRE_INVALID_REPLICA_ASSIGNMENT, KL_EXIT_FAILED,
      "`klamm cluster status` lists the brokers." },
    { KL_WIRE_INVALID_CONFIG, KL_EXIT_FAILED, "`klamm config get --all` lists the settings." },
    { KL_WIRE_NON_EMPTY_GROUP, KL_EXIT_FAILED,
      "Stop its consumers; `klamm group describe` lists them." },
    { KL_WIRE_SECURITY_DISABLED, KL_EXIT_FAILED,
      "Set authorizer.class.name on every node to use ACLs." },
    { KL_WIRE_PREFERRED_LEADER_NOT_AVAILABLE, KL_EXIT_FAILED,
      "Try again when the first replica is in sync; see `klamm topic describe`." },
    { KL_WIRE_REQUEST_TIMED_OUT, KL_EXIT_UNREACHABLE,
      "It may still take effect. Check `klamm cluster status`, or raise --timeout." },
    { KL_WIRE_COORDINATOR_NOT_AVAILABLE, KL_EXIT_UNREACHABLE,
      "Groups need the topic __consumer_offsets; check `klamm cluster status`." },
};

/* Some of the text comes from brokers and other clients, so control characters are escaped
 * before it reaches the terminal. cli is not used if status is KL_EXIT_OK. */
static void report(struct kl_cli *cli, enum kl_exit status, struct kl_str text)
{
    struct kl_buf line = { 0 };
    kl_buf_printf(&line, "klamm: ");
    kl_output_escape(&line, text);
    if (status == KL_EXIT_USAGE) {
        kl_buf_printf(&line, "; see klamm %s%s--help", cli->command->name,
                      *cli->command->name ? " " : "");
    }
    (void)fflush(stdout);
    (void)fprintf(stderr, "%.*s\n", KL_STR_ARG(kl_buf_str(&line)));
    kl_buf_fini(&line);
    if (status != KL_EXIT_OK && cli->status == KL_EXIT_OK) {
        cli->status = status;
    }
}

static void report_formatted(struct kl_cli *cli, enum kl_exit status, const char *format,
                             va_list args) KL_PRINTF(3, 0);

static void report_formatted(struct kl_cli *cli, enum kl_exit status, const char *format,
                             va_list args)
{
    struct kl_buf text = { 0 };
    kl_buf_vprintf(&text, format, args);
    report(cli, status, kl_buf_str(&text));
    kl_buf_fini(&text);
}

void kl_cli_problem(struct kl_cli *cli, enum kl_exit status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report_formatted(cli, status, format, args);
    va_end(args);
}

void kl_cli_die(struct kl_cli *cli, enum kl_exit status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report_formatted(cli, status, format, args);
    va_end(args);
    kl_cli_exit(cli);
}

void kl_cli_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report_formatted(NULL, KL_EXIT_OK, format, args);
    va_end(args);
}

void kl_cli_exit(struct kl_cli *cli)
{
    /* What was done before the failure is still reported. */
    if (json_object_size(cli->document) > 0) {
        kl_output_finish(cli);
    }
    (void)fflush(stdout);
    /* A worker may be in the middle of a name look-up, so no exit handlers run. */
    _exit(cli->status);
}

bool kl_cli_succeeded(struct kl_cli *cli, int16_t error_code, struct kl_str message,
                      const char *format, ...)
{
    if (error_code == KL_WIRE_NONE) {
        return true;
    }
    struct advice advice = { .status = KL_EXIT_FAILED };
    for (size_t i = 0; i < KL_COUNT_OF(advices); i++) {
        if (advices[i].error == error_code) {
            advice = advices[i];
        }
    }
    if (message.size == 0) {
        message = kl_str_from(kl_wire_error_message(error_code));
    }
    struct kl_buf text = { 0 };
    va_list args;
    va_start(args, format);
    kl_buf_vprintf(&text, format, args);
    va_end(args);
    kl_buf_printf(&text, ": %.*s [%s]", KL_STR_ARG(message), kl_wire_error_name(error_code));
    report(cli, advice.status, kl_buf_str(&text));
    kl_buf_fini(&text);
    if (advice.text) {
        (void)fprintf(stderr, "       %s\n", advice.text);
    }
    return false;
}
