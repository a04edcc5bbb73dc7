/* Checks the settings whose values have a syntax of their own, such as address limits and
 * principals. */
#include "validation/value_checks.h"

#include <ctype.h>

#include "klamm/base/address.h"
#include "klamm/config/address_limit.h"

enum kl_status kl_check_not_zero(struct kl_str text, struct kl_error *error)
{
    int64_t number;
    if (kl_str_to_i64(text, &number) && number == 0) {
        return kl_fail(error, KL_INVALID, "must not be 0");
    }
    return KL_OK;
}

enum kl_status kl_check_not_empty(struct kl_str text, struct kl_error *error)
{
    return kl_str_trim(text).size > 0 ? KL_OK : kl_fail(error, KL_INVALID, "must not be empty");
}

enum kl_status kl_check_passphrase(struct kl_str text, struct kl_error *error)
{
    return text.size >= 16 ? KL_OK : kl_fail(error, KL_INVALID, "must have at least 16 characters");
}

enum kl_status kl_check_folder_name(struct kl_str text, struct kl_error *error)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) && text.data[i] != '-' && text.data[i] != '_') {
            return kl_fail(error, KL_INVALID, "may hold only letters, digits, '-' and '_'");
        }
    }
    return kl_check_not_empty(text, error);
}

bool kl_config_split_address_limit(struct kl_str entry, struct kl_str *host, int32_t *count)
{
    const char *colon = memrchr(entry.data, ':', entry.size);
    if (!colon) {
        return false;
    }
    const size_t host_size = (size_t)(colon - entry.data);
    const struct kl_str digits = { colon + 1, entry.size - host_size - 1 };
    int64_t number = -1;
    *host = kl_str_trim((struct kl_str){ entry.data, host_size });
    if (!kl_str_to_i64(kl_str_trim(digits), &number) || number < 0 || number > INT32_MAX) {
        return false;
    }
    *count = (int32_t)number;
    return host->size > 0;
}

/* Checks only the syntax. A host name is resolved later, when the limit is applied. */
static bool is_host_or_range(struct kl_str host)
{
    const bool is_name = !memchr(host.data, '/', host.size) && !memchr(host.data, ':', host.size);
    struct kl_ip_range range;
    return is_name || kl_ip_range_parse(host, &range);
}

enum kl_status kl_check_address_limits(struct kl_str text, struct kl_error *error)
{
    for (struct kl_str entry; kl_str_split(&text, ',', &entry);) {
        entry = kl_str_trim(entry);
        struct kl_str host;
        int32_t count = 0;
        if (entry.size > 0 &&
            !(kl_config_split_address_limit(entry, &host, &count) && is_host_or_range(host))) {
            return kl_fail(error, KL_INVALID,
                           "'%.*s' must be a host name, an address or a CIDR range, then a colon "
                           "and a count",
                           KL_STR_ARG(entry));
        }
    }
    return KL_OK;
}

static bool is_index(struct kl_str text)
{
    int64_t number;
    return kl_str_to_i64(text, &number) && number >= 0 && number <= INT32_MAX;
}

enum kl_status kl_check_replica_list(struct kl_str text, struct kl_error *error)
{
    if (kl_str_is(kl_str_trim(text), "*")) {
        return KL_OK;
    }
    for (struct kl_str item; kl_str_split(&text, ',', &item);) {
        struct kl_str broker = kl_str_trim(item);
        struct kl_str partition;
        if (broker.size > 0 &&
            !(kl_str_split(&broker, ':', &partition) && is_index(partition) && is_index(broker))) {
            return kl_fail(error, KL_INVALID, "must be * or a list of partition:broker");
        }
    }
    return KL_OK;
}

/* A distinguished name may contain commas. A comma that is followed by another principal,
 * though, was meant as a semicolon. */
static bool is_one_principal(struct kl_str text)
{
    return memchr(text.data, ':', text.size) && !memmem(text.data, text.size, ",User:", 6) &&
           !memmem(text.data, text.size, ", User:", 7);
}

enum kl_status kl_check_principals(struct kl_str text, struct kl_error *error)
{
    for (struct kl_str principal; kl_str_split(&text, ';', &principal);) {
        principal = kl_str_trim(principal);
        if (principal.size > 0 && !is_one_principal(principal)) {
            return kl_fail(error, KL_INVALID,
                           "must be principals with semicolons between, as in User:a;User:b, not "
                           "\"%.*s\"",
                           KL_STR_ARG(principal));
        }
    }
    return KL_OK;
}

enum kl_status kl_check_cluster_id(struct kl_str text, struct kl_error *error)
{
    bool is_valid = text.size <= UINT8_MAX;
    for (size_t i = 0; i < text.size; i++) {
        is_valid &= isalnum((unsigned char)text.data[i]) || strchr("-_.+/=", text.data[i]);
    }
    return is_valid ? KL_OK
                    : kl_fail(error, KL_INVALID,
                              "must be at most 255 letters, digits and the characters -_.+/=");
}
