/* Declares the table of commands. One row gives a command's options, its help, its shell
 * completion and its part of the man page.
 * Threads: the main thread. */
#pragma once

#include <jansson.h>

#include "klamm/base/status.h"
#include "klamm/protocol/errors.h"
#include "klamm/protocol/types.h"

#define KL_MAX_OPTIONS 12
#define KL_MAX_EXAMPLES 4
#define KL_ANY_NUMBER SIZE_MAX

enum kl_exit {
    KL_EXIT_OK,
    KL_EXIT_FAILED,
    KL_EXIT_USAGE,
    KL_EXIT_UNREACHABLE,
    KL_EXIT_DENIED,
    KL_EXIT_NOT_FOUND,
    KL_EXIT_UNHEALTHY,
    KL_EXIT_COUNT,
};

struct kl_option {
    const char *name; /* Without its dashes. */
    /* The value's name in the help, or NULL for a flag. The name FILE makes the shell complete
     * paths. */
    const char *value;
    const char *help;
    char letter; /* A short form, or zero. */
    bool is_repeatable;
    bool is_required;
};

struct kl_cli;
struct kl_config;

struct kl_command {
    const char *name; /* "topic create", "dump", or "" for the broker itself. */
    /* The operands as the help shows them, or NULL. FILE makes the shell complete paths. */
    const char *operands;
    size_t min_operands;
    size_t max_operands;
    const char *summary;
    const char *details; /* May be NULL. */
    struct kl_option options[KL_MAX_OPTIONS];
    const char *examples[KL_MAX_EXAMPLES]; /* Each without the leading "klamm ". */
    bool is_offline;                       /* It talks to no broker. */
    void (*run)(struct kl_cli *cli);
};

/* The rows of each family of commands. A zeroed row ends each array. */
extern const struct kl_command kl_broker_commands[], kl_topic_commands[], kl_record_commands[],
    kl_group_commands[], kl_reset_commands[], kl_txn_commands[], kl_config_commands[],
    kl_acl_commands[], kl_quota_commands[], kl_user_commands[], kl_cluster_commands[],
    kl_disk_commands[], kl_feature_commands[], kl_top_commands[], kl_balance_commands[],
    kl_replicate_commands[], kl_reassign_commands[], kl_quorum_commands[], kl_dump_commands[],
    kl_check_commands[], kl_debug_commands[], kl_migrate_commands[], kl_restore_commands[],
    kl_store_commands[];

/* The command at index, in the order of the help, or NULL past the last. Index 0 is the broker
 * itself. */
const struct kl_command *kl_command_at(size_t index);

/* The command's option at index, counting its own options and then the shared ones, or NULL past
 * the last. */
const struct kl_option *kl_command_option(const struct kl_command *command, size_t index);

/* The shared options: first those of commands that connect to a broker, and then those that
 * every command takes. */
extern const struct kl_option kl_shared_options[];

const char *kl_exit_meaning(enum kl_exit status);

#define KL_COMMAND_EACH(command)                                                             \
    for (size_t command##_index = 0, command##_once = 1; command##_once; command##_once = 0) \
        for (const struct kl_command *command; (command = kl_command_at(command##_index++));)

#define KL_OPTION_EACH(option, command)                                                  \
    for (size_t option##_index = 0, option##_once = 1; option##_once; option##_once = 0) \
        for (const struct kl_option *option;                                             \
             (option = kl_command_option((command), option##_index++));)

struct kl_given_option {
    const struct kl_option *option;
    const char *value; /* "" for a flag. */
};

/* One run of a command. */
struct kl_cli {
    const struct kl_command *command;
    struct kl_str_array operands; /* Each is NUL-terminated. */
    KL_VEC(struct kl_given_option) options;
    struct kl_arena *arena; /* A command that polls may point this elsewhere for a while. */
    struct kl_admin *admin; /* NULL if the command is offline. */
    json_t *document;       /* What --json will print; NULL without that option. */
    bool has_printed;
    enum kl_exit status; /* The exit status of the first error. */
};

/* Fills in the options and operands of cli->command from words, which is a tail of main's argv. */
void kl_cli_parse(struct kl_cli *cli, char **words);

/* The value of an option of this command, or NULL if it was not given. */
const char *kl_cli_value(const struct kl_cli *cli, const char *name);
struct kl_str_array kl_cli_values(const struct kl_cli *cli, const char *name);

static inline bool kl_cli_has(const struct kl_cli *cli, const char *name)
{
    return kl_cli_value(cli, name) != NULL;
}

/* The settings that the broker would start with, given the FILE operand and each --override. */
KL_MUST_USE enum kl_status kl_cli_load_config(struct kl_cli *cli, struct kl_config **config,
                                              struct kl_error *error);

/* These parse an argument, and exit with a usage error if it is malformed. what names the
 * argument in the message. */
int64_t kl_cli_number(struct kl_cli *cli, const char *what, struct kl_str text, int64_t min,
                      int64_t max);
int64_t kl_cli_number_option(struct kl_cli *cli, const char *name, int64_t min, int64_t max,
                             int64_t otherwise);
struct kl_i32_array kl_cli_ids(struct kl_cli *cli, const char *what, struct kl_str list);
void kl_cli_split_setting(struct kl_cli *cli, struct kl_str text, struct kl_str *key,
                          struct kl_str *value);

/* Exits with a usage error if both options are given. */
void kl_cli_exclude(struct kl_cli *cli, const char *name, const char *other_name);

/* Replaces the escapes \t, \n, \r, \0, \xNN and \\ in an option's text. Exits with a usage error at
 * any other. */
struct kl_str kl_cli_unescape(struct kl_cli *cli, const char *option, struct kl_str text);

/* Prints a remark on standard error, which does not change the exit status. */
void kl_cli_warn(const char *format, ...) KL_PRINTF(1, 2);

/* Ends the process, after a problem has been reported. */
_Noreturn void kl_cli_exit(struct kl_cli *cli);

/* Parses a number that is not negative, which KiB, MiB or GiB may follow. */
bool kl_cli_parse_bytes(const char *text, double *bytes);

/* Reports a problem on standard error, and goes on. */
void kl_cli_problem(struct kl_cli *cli, enum kl_exit status, const char *format, ...)
    KL_PRINTF(3, 4);

/* Reports a problem, and ends the process. */
_Noreturn void kl_cli_die(struct kl_cli *cli, enum kl_exit status, const char *format, ...)
    KL_PRINTF(3, 4);

/* Whether a broker's error code is KL_WIRE_NONE. If not, reports what failed, as in "cannot
 * create topic orders", with the broker's message, which may be null, and advice. */
bool kl_cli_succeeded(struct kl_cli *cli, int16_t error_code, struct kl_str message,
                      const char *format, ...) KL_PRINTF(4, 5);
