/* Looks up the name, default message and retriability of a Kafka error code. */
#include "klamm/protocol/errors.h"

#include <stddef.h>

#include "klamm/base/macros.h"

struct error {
    const char *name;
    const char *message;
    bool retriable;
};

/* Indexed by code + 1, because the codes start at -1. */
static const struct error errors[] = {
#define KL_WIRE_ERROR(code, name, retriable, message) [(code) + 1] = { #name, message, retriable },
#include "klamm/protocol/errors.def"
#undef KL_WIRE_ERROR
};

static const struct error *find(int32_t code)
{
    const bool known = code >= -1 && code < (int32_t)KL_COUNT_OF(errors) - 1;
    return &errors[(known ? code : KL_WIRE_UNKNOWN_SERVER_ERROR) + 1];
}

const char *kl_wire_error_name(int32_t code)
{
    return find(code)->name;
}

const char *kl_wire_error_message(int32_t code)
{
    return find(code)->message;
}

bool kl_wire_error_is_retriable(int32_t code)
{
    return find(code)->retriable;
}
