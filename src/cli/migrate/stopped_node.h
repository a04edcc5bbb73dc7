/* The node on which an offline command such as `klamm migrate split` works: its settings, the locks
 * that show that it is stopped, and the user that owns its directories.
 * Threads: the main thread. */
#pragma once

#include <sys/types.h>

#include "command.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"

struct kl_stopped_node {
    struct kl_arena *arena;
    const char *file; /* The properties file. */
    struct kl_config *config;
    const struct kl_node_config *node;

    /* Set by kl_stopped_node_identify. */
    uid_t owner;
    gid_t group;

    KL_VEC(struct kl_file) locks;
};

/* Loads the file that is the command's operand, runs work on that node, and reports its failure. */
void kl_stopped_node_run(struct kl_cli *cli,
                         enum kl_status (*work)(struct kl_cli *, struct kl_stopped_node *,
                                                struct kl_error *));

/* Checks that the metadata directory is this node's, and that this process runs as root or as the
 * directory's owner. From then on the process acts as that owner, so that the node can use the
 * files that it creates. */
KL_MUST_USE enum kl_status kl_stopped_node_identify(struct kl_stopped_node *stopped,
                                                    struct kl_error *error);

/* Switches between the directories' owner and the user who ran the command. Only the latter may be
 * able to write beside the properties file. */
KL_MUST_USE enum kl_status kl_stopped_node_act_as_owner(const struct kl_stopped_node *stopped,
                                                        struct kl_error *error);
void kl_stopped_node_act_as_caller(void);

/* Takes the lock that Kafka and Klamm hold on a directory while they run, and keeps it until
 * kl_stopped_node_fini. A directory that does not exist is skipped. Returns KL_BUSY if the lock is
 * held. */
KL_MUST_USE enum kl_status kl_stopped_node_lock(struct kl_stopped_node *stopped, const char *dir,
                                                struct kl_error *error);

void kl_stopped_node_fini(struct kl_stopped_node *stopped);

/* Returns "<dir>/<name>", in the node's arena. */
const char *kl_stopped_node_path(const struct kl_stopped_node *stopped, const char *dir,
                                 const char *name);
