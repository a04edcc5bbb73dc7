/* The part of managing libraft's directory that a build without libraft needs too.
 * Threads: any that may block. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"

/* Durably deletes the raft directory at path, and what is left of earlier attempts to create or
 * delete it. The voter is then no member of a libraft quorum. */
KL_MUST_USE enum kl_status kl_raft_dir_delete(const char *path, struct kl_error *error);

/* Whether the node has neither that directory nor raft.new, which an observer has. */
bool kl_raft_dir_is_absent(const char *path);
