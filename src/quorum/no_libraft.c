/* Replaces libraft/ in a build without libraft, and rejects a quorum of several voters. */
#include "backend.h"

enum kl_status kl_libraft_backend_open(const struct kl_quorum_context *context,
                                       struct kl_quorum_backend **backend, struct kl_error *error)
{
    (void)backend;
    return kl_fail(error, KL_UNSUPPORTED,
                   "controller.quorum.voters names %zu voters, but this build has no libraft. "
                   "Install libraft 0.22.1 or later (libraft-dev; on Debian 12, from "
                   "bookworm-backports) and build again",
                   context->voter_ids.count);
}
