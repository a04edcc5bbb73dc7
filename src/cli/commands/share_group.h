/* Reads and moves what `klamm group` shows of a share group, which has APIs of its own.
 * Threads: the main thread. */
#pragma once

#include "commands/group_state.h"

/* Each returns false after reporting an error. */

/* Leaves group unchanged if there is no share group of that name. */
bool kl_share_group_read(struct kl_cli *cli, struct kl_str name,
                         struct kl_group_description *group);

/* Reads the start offsets, and the lag that the broker computes. */
bool kl_share_offsets_read(struct kl_cli *cli, struct kl_str name,
                           struct kl_committed_offsets *offsets);

/* Sets the start offsets, and creates the group if necessary. */
bool kl_share_offsets_write(struct kl_cli *cli, struct kl_str name,
                            struct kl_named_partition_array partitions, const int64_t *offsets);
