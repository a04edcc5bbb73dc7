/* The requests through which a client learns what the cluster is and what it speaks.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/schema.h"

void kl_api_api_versions(struct kl_request *request);
void kl_api_metadata(struct kl_request *request);
void kl_api_describe_cluster(struct kl_request *request);
void kl_api_describe_topic_partitions(struct kl_request *request);

/* Answers an ApiVersions that is newer than we are, whose body cannot be read. */
void kl_api_versions_refuse_version(struct kl_request *request, struct kl_versions served);

/* NULL while a new node has yet to learn it. */
const char *kl_request_cluster_id(const struct kl_request *request);

/* What the client may do to the cluster, or nothing if it may not describe it. */
int32_t kl_request_cluster_operations(const struct kl_request *request);
