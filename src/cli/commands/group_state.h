/* What a coordinator says about a group, in one form for both group protocols.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"

struct kl_seen_member {
    struct kl_str id;
    struct kl_str instance_id;
    struct kl_str client_id;
    struct kl_str host;
    struct kl_named_partition_array partitions;
};

KL_DEFINE_ARRAY(kl_seen_member, struct kl_seen_member, NULL)

struct kl_seen_group {
    bool exists;
    const char *type;
    struct kl_str state;
    struct kl_str assignor;
    struct kl_seen_member_array members;
};

struct kl_seen_offsets {
    struct kl_named_partition_array partitions;
    struct kl_i64_array offsets; /* One for each partition. */
};

/* Both return false after they have reported a problem. That no such group exists is none. */
bool kl_seen_group_read(struct kl_cli *cli, struct kl_str name, struct kl_seen_group *group);
bool kl_seen_offsets_read(struct kl_cli *cli, struct kl_str name, struct kl_seen_offsets *offsets);
