/* Joins the families of commands into one table, with the options that they share. */
#include "command.h"

static const struct kl_command *const families[] = {
    kl_broker_commands,   kl_topic_commands,   kl_replicate_commands, kl_record_commands,
    kl_group_commands,    kl_reset_commands,   kl_txn_commands,       kl_config_commands,
    kl_acl_commands,      kl_quota_commands,   kl_user_commands,      kl_cluster_commands,
    kl_disk_commands,     kl_feature_commands, kl_top_commands,       kl_balance_commands,
    kl_reassign_commands, kl_quorum_commands,  kl_dump_commands,      kl_check_commands,
    kl_debug_commands,    kl_migrate_commands, kl_restore_commands,   kl_store_commands,
};

/* The indexes in kl_shared_options at which the options of offline commands, and those of the
 * broker itself, begin. */
#define FIRST_FOR_OFFLINE 3
#define FIRST_FOR_BROKER 4

const struct kl_option kl_shared_options[] = {
    { "bootstrap-server", "HOST:PORT,...",
      "Brokers to ask. The default is $KLAMM_BOOTSTRAP_SERVER, then the client file's "
      "bootstrap.servers, then 127.0.0.1:9092.",
      .letter = 'b' },
    { "command-config", "FILE",
      "A Kafka client properties file, for TLS and SASL. The default is $KLAMM_COMMAND_CONFIG.",
      .letter = 'c' },
    { "timeout", "SECONDS", "How long to wait for each answer. The default is 15." },
    [FIRST_FOR_OFFLINE] = { "json", NULL, "Print JSON." },
    [FIRST_FOR_BROKER] = { "help", NULL, "Print help.", .letter = 'h' },
    { 0 },
};

const struct kl_command *kl_command_at(size_t index)
{
    for (size_t i = 0; i < KL_COUNT_OF(families); i++) {
        for (const struct kl_command *command = families[i]; command->name; command++) {
            if (index-- == 0) {
                return command;
            }
        }
    }
    return NULL;
}

const struct kl_option *kl_command_option(const struct kl_command *command, size_t index)
{
    for (size_t i = 0; i < KL_MAX_OPTIONS && command->options[i].name; i++) {
        if (index-- == 0) {
            return &command->options[i];
        }
    }
    if (command->is_offline) {
        index += command == kl_broker_commands ? FIRST_FOR_BROKER : FIRST_FOR_OFFLINE;
    }
    return index < KL_COUNT_OF(kl_shared_options) - 1 ? &kl_shared_options[index] : NULL;
}

const char *kl_exit_meaning(enum kl_exit status)
{
    static const char *const meanings[KL_EXIT_COUNT] = {
        [KL_EXIT_OK] = "Success, or a broker that stopped cleanly.",
        [KL_EXIT_FAILED] = "The cluster refused, or something else failed.",
        [KL_EXIT_USAGE] = "A mistake on the command line or in the client file.",
        [KL_EXIT_UNREACHABLE] = "A broker could not be reached, or did not answer in time.",
        [KL_EXIT_DENIED] = "TLS, authentication or authorization failed.",
        [KL_EXIT_NOT_FOUND] = "The topic, group or other resource does not exist.",
        [KL_EXIT_UNHEALTHY] = "The command ran, and found a problem in the cluster or in a file.",
    };
    return meanings[status];
}
