/* Converts one record to JSON for `klamm dump`. */
#include "dump/record.h"

#include "klamm/base/json.h"
#include "klamm/record/control.h"
#include "output.h"
#include "records/record_json.h"

static const char *const control_names[] = {
    [KL_CONTROL_ABORT] = "abort",
    [KL_CONTROL_COMMIT] = "commit",
    [KL_CONTROL_LEADER_CHANGE] = "leader_change",
    [KL_CONTROL_SNAPSHOT_HEADER] = "snapshot_header",
    [KL_CONTROL_SNAPSHOT_FOOTER] = "snapshot_footer",
    [KL_CONTROL_KRAFT_VERSION] = "kraft_version",
    [KL_CONTROL_KRAFT_VOTERS] = "kraft_voters",
};

static json_t *contents_of(struct kl_bytes bytes, enum kl_record_view view)
{
    if (!bytes.data || view == KL_VIEW_TEXT) {
        return kl_json_text(kl_bytes_str(bytes));
    }
    struct kl_buf digits = { 0 };
    kl_output_hex(&digits, bytes);
    json_t *text = kl_json_text(kl_buf_str(&digits));
    kl_buf_fini(&digits);
    return text;
}

static json_t *headers_of(const struct kl_record *record, enum kl_record_view view)
{
    struct kl_arena arena = { 0 };
    const struct kl_record_header_array headers = kl_record_headers_decode(&arena, record);
    json_t *list = headers.count > 0 ? json_array() : json_null();
    KL_EACH(header, headers) {
        KL_JSON_PUSH(list, { "key", kl_json_text(header->key) },
                     { "value", contents_of(kl_str_bytes(header->value), view) });
    }
    kl_arena_fini(&arena);
    return list;
}

json_t *kl_dump_record(const struct kl_record *record, bool is_control, enum kl_record_view view,
                       const struct kl_internal_topic *topic)
{
    json_t *line = KL_JSON_OBJECT({ "offset", json_integer(record->offset) },
                                  { "timestamp", kl_json_integer_or_null(record->timestamp) });
    int16_t type;
    if (is_control && kl_control_key_parse(record->key, &type)) {
        const bool is_known = (size_t)type < KL_COUNT_OF(control_names);
        json_object_set_new(line, "control",
                            json_string(is_known ? control_names[type] : "unknown"));
    } else if (!topic || !kl_internal_record_decode(topic, record, line)) {
        json_object_set_new(line, "headers", headers_of(record, view));
        json_object_set_new(line, "key", contents_of(record->key, view));
        json_object_set_new(line, "value", contents_of(record->value, view));
    }
    return line;
}
