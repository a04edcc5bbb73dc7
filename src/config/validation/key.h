/* Parses a setting's key, and looks it up in our table and in the list of Kafka's keys.
 * Threads: any. */
#pragma once

#include "klamm/config/settings.h"

struct kl_kafka_key {
    const char *name;
    bool is_dynamic;
    /* NULL unless the key concerns security. Then, the values that may safely be ignored, with
     * bars between, or "*" for any. */
    const char *harmless;
};

/* "listener.name.<listener>.<mechanism>.<name>", where each prefix is optional. The slices
 * point into the key's text. */
struct kl_key {
    struct kl_str listener;
    struct kl_str mechanism;
    struct kl_str name;
    /* For the file of an encryption key pair, its id. name is then the row's, with "<id>". */
    struct kl_str key_pair;
    enum kl_setting id;               /* KL_SET_NONE if the key has no effect in this form. */
    const struct kl_kafka_key *kafka; /* NULL if Kafka does not know the name. */
    bool is_provider_option;          /* It starts with "config.providers.". */
};

struct kl_key kl_key_parse(struct kl_str text);

/* For a key that has no effect in Klamm: fails if ignoring it would be unsafe. That includes a
 * slight misspelling of a security key, since the operator believes that key to be in force. */
KL_MUST_USE enum kl_status kl_key_check_ignorable(const struct kl_key *key, struct kl_str value,
                                                  struct kl_error *error);

/* The known name that is most like name, or NULL if none is at all close. */
const char *kl_key_nearest(struct kl_str name);
const char *kl_key_nearest_topic(struct kl_str name);
