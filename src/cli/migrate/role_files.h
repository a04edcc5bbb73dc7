/* The properties files of a split node, FILE.controller and FILE.broker. Each is a copy of FILE in
 * which the settings that depend on the role are replaced.
 * Threads: the main thread. */
#pragma once

#include "migrate/stopped_node.h"

enum kl_role {
    KL_ROLE_CONTROLLER,
    KL_ROLE_BROKER,
    KL_ROLE_COUNT,
};

enum kl_role_file_state {
    KL_ROLE_FILE_MISSING,
    KL_ROLE_FILE_AS_GENERATED,
    KL_ROLE_FILE_DIFFERENT, /* It has been edited, or FILE has. */
};

struct kl_role_file {
    enum kl_role role;
    const char *path;
    const char *metadata_dir;
    struct kl_bytes text;          /* What FILE gives for this role. */
    enum kl_role_file_state state; /* What is at path. */
    const char *kept_as;           /* Set if kl_role_file_retire renamed it. */
};

/* Generates the text in the node's arena, and compares it with the file. Writes nothing. */
KL_MUST_USE enum kl_status kl_role_file_init(struct kl_role_file *file,
                                             const struct kl_stopped_node *stopped,
                                             enum kl_role role, const char *metadata_dir,
                                             struct kl_error *error);

/* Fails if Klamm would refuse the text, or if an environment variable would override the role. */
KL_MUST_USE enum kl_status kl_role_file_check(const struct kl_role_file *file,
                                              struct kl_error *error);

/* Durably writes the file, unless it is different. It gets FILE's owner and permissions, because it
 * has the same secrets. */
KL_MUST_USE enum kl_status kl_role_file_write(struct kl_role_file *file,
                                              const struct kl_stopped_node *stopped,
                                              struct kl_error *error);

/* Durably deletes the file or, if it is different, renames it. */
KL_MUST_USE enum kl_status kl_role_file_retire(struct kl_role_file *file,
                                               const struct kl_stopped_node *stopped,
                                               struct kl_error *error);
