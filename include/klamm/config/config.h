/* An immutable snapshot of a node's settings, parsed and cross-checked. In order of precedence,
 * its values come from this broker's dynamic settings, the cluster's dynamic defaults, the file
 * with its overrides, and the built-in defaults. The server publishes each new snapshot through
 * a kl_rcu_pointer. Threads: immutable. Everything returned lives as long as the snapshot. */
#pragma once

#include "klamm/base/rcu.h"
#include "klamm/config/findings.h"
#include "klamm/config/node.h"
#include "klamm/config/properties.h"
#include "klamm/config/settings.h"

struct kl_config;

/* Reads path, which may be NULL, and lays overrides ("key=value") over it. Logs a warning for
 * each key that is unknown or has no effect. A failure's message names the file, the line, the
 * key and what is allowed. */
KL_MUST_USE enum kl_status kl_config_load(const char *path, const char *const *overrides,
                                          size_t override_count, struct kl_config **config,
                                          struct kl_error *error);

/* Like kl_config_load, for the process that will run the node. It also reads the KAFKA_*
 * environment variables, which beat the file and lose to the overrides, and it sets up the
 * process's logging. */
KL_MUST_USE enum kl_status
kl_config_load_for_process(const char *path, const char *const *overrides, size_t override_count,
                           struct kl_config **config, struct kl_error *error);

/* Like kl_config_load_for_process, but adds every problem to findings. If there are blockers, the
 * result lacks the refused settings, and serves only for further checks. It is NULL if the node's
 * roles, listeners or directories are unknown. */
struct kl_config *kl_config_load_with_findings(const char *path, const char *const *overrides,
                                               size_t override_count, struct kl_findings *findings);

/* For tests: builds a snapshot from the text of a file. Aborts if the text is invalid. */
struct kl_config *kl_config_from_text(const char *text);

struct kl_config *kl_config_retain(struct kl_config *config);

/* Harmless on NULL. */
void kl_config_release(struct kl_config *config);

/* An RCU pointer that publishes snapshots. Consumes config. */
struct kl_rcu_pointer *kl_config_rcu_new(struct kl_config *config);

/* The setting's effective value, with synonyms applied, in constant time. Never NULL. */
const struct kl_value *kl_config_value(const struct kl_config *config, enum kl_setting id);

/* The effective value as one C type, which must match the setting's type. */
bool kl_config_bool(const struct kl_config *config, enum kl_setting id);
/* For KL_TYPE_INT and KL_TYPE_SHORT. */
int32_t kl_config_int(const struct kl_config *config, enum kl_setting id);
/* For any integer type. */
int64_t kl_config_long(const struct kl_config *config, enum kl_setting id);
double kl_config_double(const struct kl_config *config, enum kl_setting id);
const char *kl_config_text(const struct kl_config *config, enum kl_setting id); /* May be NULL. */
struct kl_str_list kl_config_list(const struct kl_config *config, enum kl_setting id);

/* Whether an operator gave the value, even one that equals the default. */
bool kl_config_is_set(const struct kl_config *config, enum kl_setting id);

/* The value that is set with the prefix "listener.name.<listener>.", in any layer, or else the
 * value without a prefix. Case is ignored in listener and mechanism. This and the next function
 * do a linear search, so keep them off the request path. */
const struct kl_value *kl_config_for_listener(const struct kl_config *config, enum kl_setting id,
                                              const char *listener);

/* The value under "listener.name.<listener>.<mechanism>.", or else the listener's. */
const struct kl_value *kl_config_for_mechanism(const struct kl_config *config, enum kl_setting id,
                                               const char *listener, const char *mechanism);

/* The value of a setting whose name contains "<id>", for that encryption key pair. May be NULL. */
const char *kl_config_for_key_pair(const struct kl_config *config, enum kl_setting id,
                                   struct kl_str key_pair);

/* Whether the settings name an object store for tiered storage. */
bool kl_config_has_object_store(const struct kl_config *config);

/* The id for a cluster that this node creates: klamm.cluster.id, or else a random one. The caller
 * frees it. */
char *kl_config_new_cluster_id(const struct kl_config *config);

/* Whether the setting differs between two snapshots, without a prefix or for any listener. */
bool kl_config_differs(const struct kl_config *a, const struct kl_config *b, enum kl_setting id);
