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

/* The functions below accept any code, because a newer peer may send one that Klamm does not
 * know. */

/* Returns a name such as "NOT_CONTROLLER". An unknown code is treated as UNKNOWN_SERVER_ERROR, as
 * in Kafka's clients. */
const char *kl_wire_error_name(int32_t code);

/* Returns the default text for a response's error_message, or NULL for KL_WIRE_NONE. */
const char *kl_wire_error_message(int32_t code);

/* Whether Kafka's clients retry a request after this error. */
bool kl_wire_error_is_retriable(int32_t code);
