/* Merges the client metrics subscriptions that match a client. */
#include "klamm/telemetry/subscription.h"

#include "klamm/base/endian.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/image.h"
#include "klamm/metadata/properties.h"
#include "klamm/record/batch.h"

#define ALL_METRICS "*"

static const struct kl_config_image first_subscription = {
    .resource_type = KL_CLIENT_METRICS_CONFIG,
    .resource_name = { "", 0 },
};

bool kl_telemetry_has_subscriptions(const struct kl_image *image)
{
    struct kl_tree_cursor cursor;
    const struct kl_config_image *first =
        kl_tree_seek(&cursor, &image->configs, &first_subscription);
    return first && first->resource_type == KL_CLIENT_METRICS_CONFIG;
}

static int compare_prefixes(const void *a, const void *b)
{
    return kl_str_compare(*(const struct kl_str *)a, *(const struct kl_str *)b);
}

static void sort_and_remove_repeats(struct kl_str_array *prefixes)
{
    if (prefixes->count < 2) {
        return;
    }
    qsort(prefixes->items, prefixes->count, sizeof(*prefixes->items), compare_prefixes);
    size_t kept = 1;
    KL_EACH(prefix, *prefixes) {
        if (!kl_str_equal(*prefix, prefixes->items[kept - 1])) {
            prefixes->items[kept++] = *prefix;
        }
    }
    prefixes->count = kept;
}

static int32_t id_of(const struct kl_telemetry_subscription *subscription)
{
    uint8_t interval[sizeof(int32_t)];
    kl_store_i32(interval, subscription->interval_ms);
    uint32_t crc = kl_crc32c(0, KL_BYTES_OF(interval));
    KL_EACH(prefix, subscription->prefixes) {
        crc = kl_crc32c(kl_crc32c(crc, kl_str_bytes(*prefix)), kl_str_bytes(KL_STR(",")));
    }
    return (int32_t)crc;
}

struct kl_telemetry_subscription
kl_telemetry_subscription_of(const struct kl_image *image,
                             const struct kl_str client[KL_CLIENT_PROPERTY_COUNT],
                             struct kl_arena *arena)
{
    struct kl_telemetry_subscription merged = { .interval_ms = INT32_MAX };
    bool wants_all = false;
    KL_TREE_EACH_FROM(struct kl_config_image, stored, &image->configs, &first_subscription) {
        if (stored->resource_type != KL_CLIENT_METRICS_CONFIG) {
            break;
        }
        /* A Kafka controller may have stored a pattern that Klamm cannot compile. */
        struct kl_client_metrics_config config;
        struct kl_error error;
        if (kl_client_metrics_config_parse(kl_config_image_properties(stored, arena), arena,
                                           &config, &error) != KL_OK) {
            KL_LOG_LIMITED(CONFIG, WARN, "ignoring the client metrics subscription %.*s: %s",
                           KL_STR_ARG(stored->resource_name), error.message);
        } else if (kl_client_metrics_config_matches(&config, client)) {
            merged.interval_ms = KL_MIN(merged.interval_ms, config.interval_ms);
            KL_EACH(prefix, config.metrics) {
                wants_all |= kl_str_is(*prefix, ALL_METRICS);
                *kl_str_push(arena, &merged.prefixes) = kl_arena_str(arena, *prefix);
            }
        }
    }
    if (merged.interval_ms == INT32_MAX) {
        merged.interval_ms = KL_CLIENT_METRICS_DEFAULT_INTERVAL_MS;
    }
    if (wants_all) {
        merged.prefixes.items[0] = KL_STR(ALL_METRICS);
        merged.prefixes.count = 1;
    }
    sort_and_remove_repeats(&merged.prefixes);
    merged.id = id_of(&merged);
    return merged;
}

bool kl_telemetry_subscription_wants(const struct kl_telemetry_subscription *subscription,
                                     struct kl_str metric_name)
{
    KL_EACH(prefix, subscription->prefixes) {
        if (kl_str_is(*prefix, ALL_METRICS) || kl_str_starts_with(metric_name, *prefix)) {
            return true;
        }
    }
    return false;
}
