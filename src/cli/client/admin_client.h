/* Blocking requests to a cluster, Klamm or Kafka. Responses live in the command's arena.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/protocol/messages/metadata.h"

/* In place of a broker's id: the first bootstrap server that answers. */
#define KL_ANY_BROKER (-1)

/* Reads the shared options and the client file. It connects only when asked something. */
struct kl_admin *kl_admin_new(struct kl_cli *cli);

/* Harmless on NULL. */
void kl_admin_free(struct kl_admin *admin);

/* For a request's timeout_ms field: the broker gives up a little before we do. */
int32_t kl_admin_timeout_ms(const struct kl_admin *admin);

/* When a series of attempts that starts now should end. */
int64_t kl_admin_deadline_ms(const struct kl_admin *admin);

/* Pauses and returns true, unless the deadline has passed. */
bool kl_admin_may_retry(struct kl_admin *admin, int64_t deadline_ms);
void kl_admin_pause(struct kl_admin *admin, int64_t delay_ms);

/* Ends the process if there is no answer. */
void *kl_admin_ask(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request);

/* Reports a broker that does not answer, the first time, and returns NULL. */
void *kl_admin_try(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request);

/* Follows a group's coordinator while it moves or loads. NULL after a problem was reported. */
void *kl_admin_ask_coordinator(struct kl_admin *admin, struct kl_str group,
                               const struct kl_api_schema *api, const void *request);

/* Whether the bootstrap server knows this request. */
bool kl_admin_supports(struct kl_admin *admin, const struct kl_api_schema *api);

/* The brokers and these topics, or all for NULL. It creates none. */
struct kl_metadata_response *kl_admin_metadata(struct kl_admin *admin,
                                               const struct kl_str_array *topics);
