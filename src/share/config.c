/* Resolves the settings of a share group. */
#include "klamm/share/config.h"

#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"

static struct kl_str stored(const struct kl_config_image *own, enum kl_group_setting setting)
{
    return kl_config_image_get(own, kl_str_from(kl_group_setting_name(setting)));
}

static int32_t number(const struct kl_config *config, const struct kl_config_image *own,
                      enum kl_group_setting setting)
{
    return kl_group_config_value(config, setting, stored(own, setting));
}

static struct kl_str text(const struct kl_config *config, const struct kl_config_image *own,
                          enum kl_group_setting setting)
{
    return kl_group_config_text(config, setting, stored(own, setting));
}

struct kl_share_config kl_share_config_of(const struct kl_config *config,
                                          const struct kl_image *image, struct kl_str group_id)
{
    const struct kl_config_image *own = kl_image_config(image, KL_GROUP_CONFIG, group_id);
    struct kl_share_config resolved = {
        .record_lock_duration_ms = number(config, own, KL_GROUP_SHARE_RECORD_LOCK_DURATION_MS),
        .delivery_count_limit = number(config, own, KL_GROUP_SHARE_DELIVERY_COUNT_LIMIT),
        .max_record_locks = number(config, own, KL_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS),
        /* A Kafka controller can store a signed duration, which Klamm does not parse. Starting at
         * the earliest record then loses nothing. */
        .offset_reset = { .strategy = KL_RESET_EARLIEST },
        .is_read_committed =
            kl_str_is(text(config, own, KL_GROUP_SHARE_ISOLATION_LEVEL), "read_committed"),
        .allows_renewal =
            kl_str_is_nocase(text(config, own, KL_GROUP_SHARE_RENEW_ACKNOWLEDGE_ENABLE), "true"),
        .dead_letter_topic = kl_image_feature_level(image, KL_FEATURE_SHARE) >= 2
                                 ? text(config, own, KL_GROUP_DEAD_LETTER_TOPIC)
                                 : KL_STR(""),
        .copies_dead_letters =
            kl_str_is_nocase(text(config, own, KL_GROUP_DEAD_LETTER_COPY_RECORD_ENABLE), "true"),
    };
    kl_offset_reset_parse(text(config, own, KL_GROUP_SHARE_AUTO_OFFSET_RESET),
                          &resolved.offset_reset);
    return resolved;
}
