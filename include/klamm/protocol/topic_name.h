/* Topic name validation, and the names of Kafka's internal topics.
 * Threads: any. */
#pragma once

#include <ctype.h>
#include <stdbool.h>

#include "klamm/base/slice.h"

/* Kafka's limit, which keeps a partition's directory name within a file system's 255 bytes. */
#define KL_TOPIC_NAME_MAX 249

/* Returns a message that says why the name is invalid, or NULL if it is valid. */
static inline const char *kl_topic_name_fault(struct kl_str name)
{
    if (name.size == 0 || kl_str_is(name, ".") || kl_str_is(name, "..")) {
        return "A topic name cannot be empty, '.' or '..'.";
    }
    if (name.size > KL_TOPIC_NAME_MAX) {
        return "A topic name cannot be longer than 249 characters.";
    }
    for (size_t i = 0; i < name.size; i++) {
        const char c = name.data[i];
        if (!isalnum((unsigned char)c) && c != '.' && c != '_' && c != '-') {
            return "A topic name can hold only ASCII letters and digits, '.', '_' and '-'.";
        }
    }
    return NULL;
}

/* The topic that lists the remote segments of tiered topics. Kafka's brokers write to it as
 * ordinary producers, so it does not count as internal. */
#define KL_REMOTE_METADATA_TOPIC "__remote_log_metadata"

/* Whether the topic is one in which a coordinator stores its state. */
static inline bool kl_topic_is_internal(struct kl_str name)
{
    return kl_str_is(name, "__consumer_offsets") || kl_str_is(name, "__transaction_state") ||
           kl_str_is(name, "__share_group_state");
}
