/* Formats, validates and parses the names of logs. */
#include "klamm/log/name.h"

#include <inttypes.h>
#include <stdio.h>

#include "dir/dir.h"
#include "klamm/protocol/topic_name.h"

struct kl_log_name_text kl_log_name_format(struct kl_str topic, int32_t partition)
{
    struct kl_log_name_text name;
    (void)snprintf(name.text, sizeof(name.text), "%.*s-%" PRId32, KL_STR_ARG(topic), partition);
    return name;
}

bool kl_log_name_is_valid(struct kl_str topic, int32_t partition)
{
    return !kl_topic_name_fault(topic) && !kl_str_is(topic, KL_METADATA_TOPIC) && partition >= 0 &&
           strlen(kl_log_name_format(topic, partition).text) <= KL_MAX_LOG_NAME_BYTES;
}

bool kl_log_name_parse(struct kl_str name, struct kl_str *topic, int32_t *partition)
{
    const char *dash = memrchr(name.data, '-', name.size);
    if (!dash) {
        return false;
    }
    *topic = (struct kl_str){ name.data, (size_t)(dash - name.data) };
    const struct kl_str digits = { dash + 1, name.size - topic->size - 1 };
    int64_t number;
    if (!kl_str_to_i64(digits, &number) || number > INT32_MAX) {
        return false;
    }
    *partition = (int32_t)number;
    /* Accept only the canonical spelling of the partition number, because the log's path is rebuilt
     * from the topic and the number. */
    return kl_log_name_is_valid(*topic, *partition) &&
           kl_str_is(name, kl_log_name_format(*topic, *partition).text);
}
