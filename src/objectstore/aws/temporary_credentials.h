/* Fetches temporary credentials over HTTP: from STS, from a container's agent, or from the EC2
 * instance metadata service. Each function reports as kl_aws_credentials_find does, and returns
 * KL_NOT_FOUND if the environment does not offer its source.
 * Threads: any that may block. */
#pragma once

#include "aws/credentials.h"

/* A role is assumed with the token in token_file if that is set, or else with caller's keys. */
struct kl_aws_role {
    const char *arn;
    const char *session_name; /* May be NULL. */
    const char *external_id;  /* May be NULL. */
    const char *token_file;
    struct kl_aws_credentials caller;
};

enum kl_status kl_aws_assume_role(const struct kl_aws_role *role, const char *region,
                                  struct kl_arena *arena, struct kl_aws_credentials *credentials,
                                  struct kl_error *error);

enum kl_status kl_aws_container_credentials(struct kl_arena *arena,
                                            struct kl_aws_credentials *credentials,
                                            struct kl_error *error);

enum kl_status kl_aws_instance_credentials(struct kl_arena *arena,
                                           struct kl_aws_credentials *credentials,
                                           struct kl_error *error);

/* These two parse the replies of STS, and of the other two sources. */
enum kl_status kl_aws_parse_sts_reply(struct kl_bytes reply, struct kl_arena *arena,
                                      struct kl_aws_credentials *credentials,
                                      struct kl_error *error);
enum kl_status kl_aws_parse_json_reply(struct kl_bytes reply, struct kl_arena *arena,
                                       struct kl_aws_credentials *credentials,
                                       struct kl_error *error);
