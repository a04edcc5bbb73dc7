/* Reads a group's members and committed offsets, in one form for every group protocol.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"

struct kl_member_description {
    struct kl_str id;
    struct kl_str instance_id;
    struct kl_str client_id;
    struct kl_str host;
    struct kl_named_partition_array partitions;
};

KL_DEFINE_ARRAY(kl_member_description, struct kl_member_description, NULL)

struct kl_group_description {
    bool exists;
    const char *type;
    struct kl_str state;
    struct kl_str assignor;
    struct kl_member_description_array members;
    bool is_share;
};

struct kl_committed_offsets {
    struct kl_named_partition_array partitions;
    struct kl_i64_array offsets; /* One for each partition. */
    /* For a share group, one for each partition. Its offsets are start offsets, and may be -1. */
    struct kl_i64_array lags;
};

void kl_member_description_assign(struct kl_arena *arena, struct kl_member_description *member,
                                  struct kl_str topic, struct kl_i32_array indexes);

/* Both return false after reporting an error. A group that does not exist is not an error. */
bool kl_group_description_read(struct kl_cli *cli, struct kl_str name,
                               struct kl_group_description *group);
bool kl_committed_offsets_read(struct kl_cli *cli, struct kl_str name,
                               const struct kl_group_description *group,
                               struct kl_committed_offsets *offsets);
