/* One version of a node's settings, parsed and cross-checked. Its layers, from the top: this
 * broker's dynamic values, the cluster's dynamic defaults, the file with the overrides, and the
 * built-in defaults. The server publishes each version in a kl_rcu_pointer.
 * Threads: immutable. Everything returned lives as long as the version. */
#pragma once

#include "klamm/base/rcu.h"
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

/* Like kl_config_load, for the process that will run the node: the KAFKA_* variables of its
 * environment lie between the file and the overrides, and its logging is set up as they say. */
KL_MUST_USE enum kl_status
kl_config_load_for_process(const char *path, const char *const *overrides, size_t override_count,
                           struct kl_config **config, struct kl_error *error);

/* For tests: a version from the text of a file. Aborts if it is invalid. */
struct kl_config *kl_config_from_text(const char *text);

struct kl_config *kl_config_retain(struct kl_config *config);

/* Harmless on NULL. */
void kl_config_release(struct kl_config *config);

/* A cell of versions. Consumes config. */
struct kl_rcu_pointer *kl_config_rcu_new(struct kl_config *config);

/* The value in force, synonyms applied, in constant time. Never NULL. */
const struct kl_value *kl_config_value(const struct kl_config *config, enum kl_setting id);

/* The same in one form, which must suit the row's type. */
bool kl_config_bool(const struct kl_config *config, enum kl_setting id);
int32_t kl_config_int(const struct kl_config *config, enum kl_setting id);  /* INT or SHORT. */
int64_t kl_config_long(const struct kl_config *config, enum kl_setting id); /* Any whole number. */
double kl_config_double(const struct kl_config *config, enum kl_setting id);
const char *kl_config_text(const struct kl_config *config, enum kl_setting id); /* May be NULL. */
struct kl_str_list kl_config_list(const struct kl_config *config, enum kl_setting id);

/* Whether an operator gave the value, even one that equals the default. */
bool kl_config_is_set(const struct kl_config *config, enum kl_setting id);

/* The value under "listener.name.<listener>.", from whichever layer, or else the plain one. Case
 * is ignored in listener and mechanism. These search, so keep them off the request path. */
const struct kl_value *kl_config_for_listener(const struct kl_config *config, enum kl_setting id,
                                              const char *listener);

/* The value under "listener.name.<listener>.<mechanism>.", or else the listener's. */
const struct kl_value *kl_config_for_mechanism(const struct kl_config *config, enum kl_setting id,
                                               const char *listener, const char *mechanism);

/* Whether the value differs between two versions, plainly or for any listener. */
bool kl_config_differs(const struct kl_config *a, const struct kl_config *b, enum kl_setting id);
