/* The handlers of the APIs from which a client learns the cluster's nodes, topics and API versions.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/schema.h"

void kl_api_api_versions(struct kl_request *request);
void kl_api_metadata(struct kl_request *request);
void kl_api_describe_cluster(struct kl_request *request);
void kl_api_describe_topic_partitions(struct kl_request *request);

/* Answers an ApiVersions request of an unsupported version, whose body cannot be decoded, with
 * UNSUPPORTED_VERSION and the range of versions served (KIP-511). */
void kl_api_versions_refuse_version(struct kl_request *request, struct kl_versions served);

/* Returns the cluster id, or NULL if this node is new and has not learned it yet. */
const char *kl_request_cluster_id(const struct kl_request *request);

/* Returns the client's authorised operations on the cluster as a bit field, or 0 if the client
 * lacks Describe on the cluster. */
int32_t kl_request_cluster_operations(const struct kl_request *request);
