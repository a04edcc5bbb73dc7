/* The error codes of Kafka's protocol, under Kafka's names: KL_WIRE_NONE, KL_WIRE_NOT_CONTROLLER.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum kl_wire_error {
#define KL_WIRE_ERROR(code, name, retriable, message) KL_WIRE_##name = (code),
#include "klamm/protocol/errors.def"
#undef KL_WIRE_ERROR
};

/* These take any code, since a peer may send one that is newer than we are. */

/* "NOT_CONTROLLER". An unknown code is named like UNKNOWN_SERVER_ERROR, as clients do. */
const char *kl_wire_error_name(int32_t code);

/* A sentence for a reply's error_message. NULL for KL_WIRE_NONE. */
const char *kl_wire_error_message(int32_t code);

/* Whether Kafka's clients send the request again after this error. */
bool kl_wire_error_is_retriable(int32_t code);
