/* Copies the description of a remote segment, and formats and parses the keys of its objects. */
#include "klamm/remote/segment.h"

#include <inttypes.h>

#include "klamm/protocol/topic_name.h"

#define UUID_CHARS (sizeof(struct kl_uuid_text) - 1)

static const char *const suffixes[KL_REMOTE_OBJECT_COUNT] = {
    [KL_REMOTE_LOG] = "log",
    [KL_REMOTE_INDEXES] = "indexes",
    [KL_REMOTE_MANIFEST] = "rsm-manifest",
};

const char *kl_remote_object_suffix(enum kl_remote_object object)
{
    return suffixes[object];
}

struct kl_remote_segment kl_remote_segment_copy(const struct kl_remote_segment *segment,
                                                struct kl_arena *arena)
{
    struct kl_remote_segment copy = *segment;
    struct kl_epoch_offset *epochs =
        KL_ARENA_ARRAY(arena, struct kl_epoch_offset, segment->epochs.count);
    for (size_t i = 0; i < segment->epochs.count; i++) {
        epochs[i] = segment->epochs.items[i];
    }
    copy.epochs.items = epochs;
    copy.topic = kl_arena_str(arena, segment->topic);
    copy.custom_metadata = kl_arena_bytes(arena, segment->custom_metadata);
    return copy;
}

void kl_remote_key_format_directory(struct kl_str topic, struct kl_uuid topic_id, int32_t partition,
                                    struct kl_buf *out)
{
    kl_buf_printf(out, "%.*s-%s/", KL_STR_ARG(topic), kl_uuid_format(topic_id).text);
    if (partition >= 0) {
        kl_buf_printf(out, "%" PRId32 "/", partition);
    }
}

void kl_remote_key_format_stem(const struct kl_remote_segment *segment, struct kl_buf *out)
{
    kl_remote_key_format_directory(segment->topic, segment->topic_id, segment->partition, out);
    kl_buf_printf(out, "%020" PRId64 "-%s", segment->start_offset,
                  kl_uuid_format(segment->id).text);
}

void kl_remote_key_format(const struct kl_remote_segment *segment, enum kl_remote_object object,
                          struct kl_buf *out)
{
    kl_remote_key_format_stem(segment, out);
    kl_buf_printf(out, ".%s", suffixes[object]);
}

/* Splits "<name>-<UUID>". A UUID may itself contain dashes, so it is found by its length. */
static bool split_id(struct kl_str text, struct kl_str *name, struct kl_uuid *id)
{
    if (text.size <= UUID_CHARS + 1) {
        return false;
    }
    *name = (struct kl_str){ text.data, text.size - UUID_CHARS - 1 };
    return kl_uuid_parse((struct kl_str){ text.data + name->size + 1, UUID_CHARS }, id);
}

bool kl_remote_key_parse(struct kl_str key, struct kl_remote_segment *segment,
                         enum kl_remote_object *object)
{
    *segment = (struct kl_remote_segment){ 0 };
    struct kl_str rest = key;
    struct kl_str directory;
    struct kl_str partition_text;
    struct kl_str file;
    struct kl_str offset_text;
    int64_t partition;
    if (!kl_str_split(&rest, '/', &directory) || !kl_str_split(&rest, '/', &partition_text) ||
        !kl_str_split(&rest, '.', &file) ||
        !split_id(directory, &segment->topic, &segment->topic_id) ||
        kl_topic_name_fault(segment->topic) || !kl_str_to_i64(partition_text, &partition) ||
        partition < 0 || partition > INT32_MAX || !split_id(file, &offset_text, &segment->id) ||
        !kl_str_to_i64(offset_text, &segment->start_offset) || segment->start_offset < 0) {
        return false;
    }
    segment->partition = (int32_t)partition;

    bool is_match = false;
    struct kl_buf formatted = { 0 };
    for (enum kl_remote_object each = 0; each < KL_REMOTE_OBJECT_COUNT && !is_match; each++) {
        formatted.size = 0;
        kl_remote_key_format(segment, each, &formatted);
        is_match = kl_str_equal(kl_buf_str(&formatted), key);
        *object = each;
    }
    kl_buf_fini(&formatted);
    return is_match;
}
