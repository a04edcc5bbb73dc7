/* Walks the few fields of OpenTelemetry's protocol buffers that hold numbers and their labels. */
#include "klamm/telemetry/otlp.h"

#include <endian.h>
#include <inttypes.h>

#include "klamm/base/buf.h"

enum wire_type {
    VARINT = 0,
    FIXED64 = 1,
    BYTES = 2,
    FIXED32 = 5,
};

#define TAG(number, wire_type) ((number) << 3 | (wire_type))

/* The fields that are read, from opentelemetry/proto/metrics/v1/metrics.proto. */
enum tag {
    DATA_RESOURCE_METRICS = TAG(1, BYTES),
    RESOURCE_METRICS_RESOURCE = TAG(1, BYTES),
    RESOURCE_METRICS_SCOPE_METRICS = TAG(2, BYTES),
    RESOURCE_ATTRIBUTES = TAG(1, BYTES),
    SCOPE_METRICS_METRICS = TAG(2, BYTES),
    METRIC_NAME = TAG(1, BYTES),
    METRIC_GAUGE = TAG(5, BYTES),
    METRIC_SUM = TAG(7, BYTES),
    DATA_POINTS = TAG(1, BYTES), /* Of a gauge or a sum. */
    SUM_IS_MONOTONIC = TAG(3, VARINT),
    POINT_AS_DOUBLE = TAG(4, FIXED64),
    POINT_AS_INT = TAG(6, FIXED64),
    POINT_ATTRIBUTES = TAG(7, BYTES),
    ATTRIBUTE_KEY = TAG(1, BYTES),
    ATTRIBUTE_VALUE = TAG(2, BYTES),
    VALUE_STRING = TAG(1, BYTES),
    VALUE_BOOL = TAG(2, VARINT),
    VALUE_INT = TAG(3, VARINT),
    VALUE_DOUBLE = TAG(4, FIXED64),
};

struct field {
    bool is_present;
    uint64_t number;       /* Unless the wire type is BYTES. */
    struct kl_bytes bytes; /* If it is. */
};

struct reader {
    void (*on_point)(void *arg, const struct kl_otlp_point *point);
    void *arg;
    bool is_malformed;
    struct kl_buf resource_attributes;
    struct kl_buf attributes;
};

static struct kl_bytes take(struct reader *reader, struct kl_bytes *rest, uint64_t size)
{
    if (size > rest->size) {
        reader->is_malformed = true;
        return KL_BYTES_EMPTY;
    }
    const struct kl_bytes taken = { rest->data, size };
    *rest = (struct kl_bytes){ rest->data + size, rest->size - size };
    return taken;
}

static uint64_t take_varint(struct reader *reader, struct kl_bytes *rest)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        const uint8_t byte = take(reader, rest, 1).data[0];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return value;
        }
    }
    reader->is_malformed = true;
    return 0;
}

/* Skips to the next field with that tag. Returns false at the end of rest, or of the valid input.
 */
static bool next_field(struct reader *reader, struct kl_bytes *rest, enum tag wanted,
                       struct field *found)
{
    while (rest->size > 0 && !reader->is_malformed) {
        struct field field = { .is_present = true, .bytes = KL_BYTES_EMPTY };
        const uint64_t tag = take_varint(reader, rest);
        const unsigned wire_type = tag & 7;
        if (wire_type == VARINT) {
            field.number = take_varint(reader, rest);
        } else if (wire_type == BYTES) {
            field.bytes = take(reader, rest, take_varint(reader, rest));
        } else if (wire_type == FIXED64 || wire_type == FIXED32) {
            const struct kl_bytes bytes = take(reader, rest, wire_type == FIXED64 ? 8 : 4);
            memcpy(&field.number, bytes.data, bytes.size);
            field.number = le64toh(field.number);
        } else {
            reader->is_malformed = true;
        }
        if (tag == (uint64_t)wanted && !reader->is_malformed) {
            *found = field;
            return true;
        }
    }
    return false;
}

/* A field that is not repeated. If it occurs more than once, the last one counts. */
static struct field field_of(struct reader *reader, struct kl_bytes message, enum tag tag)
{
    struct field field = { .bytes = KL_BYTES_EMPTY };
    while (next_field(reader, &message, tag, &field)) {
    }
    return field;
}

static double as_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static void append_value(struct reader *reader, struct kl_bytes value, struct kl_buf *out)
{
    const struct field flag = field_of(reader, value, VALUE_BOOL);
    const struct field integer = field_of(reader, value, VALUE_INT);
    const struct field real = field_of(reader, value, VALUE_DOUBLE);
    if (flag.is_present) {
        kl_buf_printf(out, "%s", flag.number ? "true" : "false");
    } else if (integer.is_present) {
        kl_buf_printf(out, "%" PRId64, (int64_t)integer.number);
    } else if (real.is_present) {
        kl_buf_printf(out, "%.15g", as_double(real.number));
    } else {
        kl_buf_append_str(out, kl_bytes_str(field_of(reader, value, VALUE_STRING).bytes));
    }
}

/* Returns false if it left out an attribute for lack of room. */
static bool list_attributes(struct reader *reader, struct kl_bytes message, enum tag tag,
                            struct kl_buf *out)
{
    bool is_complete = true;
    out->size = 0;
    for (struct field attribute; next_field(reader, &message, tag, &attribute);) {
        const size_t size_before = out->size;
        kl_buf_append_str(out, out->size > 0 ? KL_STR(",") : KL_STR(""));
        kl_buf_append_str(out,
                          kl_bytes_str(field_of(reader, attribute.bytes, ATTRIBUTE_KEY).bytes));
        kl_buf_append_str(out, KL_STR("="));
        append_value(reader, field_of(reader, attribute.bytes, ATTRIBUTE_VALUE).bytes, out);
        if (out->size > KL_OTLP_MAX_ATTRIBUTES_BYTES) {
            out->size = size_before;
            is_complete = false;
        }
    }
    return is_complete;
}

static void read_point(struct reader *reader, struct kl_bytes message, struct kl_otlp_point point)
{
    const struct field real = field_of(reader, message, POINT_AS_DOUBLE);
    const struct field integer = field_of(reader, message, POINT_AS_INT);
    struct kl_buf *attributes = &reader->attributes;
    const struct kl_str of_resource = kl_buf_str(&reader->resource_attributes);
    if (!list_attributes(reader, message, POINT_ATTRIBUTES, attributes)) {
        return;
    }
    if (of_resource.size > 0 &&
        attributes->size + of_resource.size < KL_OTLP_MAX_ATTRIBUTES_BYTES) {
        kl_buf_append_str(attributes, attributes->size > 0 ? KL_STR(",") : KL_STR(""));
        kl_buf_append_str(attributes, of_resource);
    }
    if (!reader->is_malformed && (real.is_present || integer.is_present)) {
        point.attributes = kl_buf_str(attributes);
        point.value = real.is_present ? as_double(real.number) : (double)(int64_t)integer.number;
        reader->on_point(reader->arg, &point);
    }
}

static void read_metric(struct reader *reader, struct kl_bytes metric)
{
    const struct field sum = field_of(reader, metric, METRIC_SUM);
    struct kl_bytes data =
        sum.is_present ? sum.bytes : field_of(reader, metric, METRIC_GAUGE).bytes;
    const struct kl_otlp_point point = {
        .name = kl_bytes_str(field_of(reader, metric, METRIC_NAME).bytes),
        .is_counter = field_of(reader, sum.bytes, SUM_IS_MONOTONIC).number != 0,
    };
    for (struct field field; next_field(reader, &data, DATA_POINTS, &field);) {
        read_point(reader, field.bytes, point);
    }
}

static void read_resource_metrics(struct reader *reader, struct kl_bytes message)
{
    list_attributes(reader, field_of(reader, message, RESOURCE_METRICS_RESOURCE).bytes,
                    RESOURCE_ATTRIBUTES, &reader->resource_attributes);
    for (struct field scope;
         next_field(reader, &message, RESOURCE_METRICS_SCOPE_METRICS, &scope);) {
        for (struct field metric;
             next_field(reader, &scope.bytes, SCOPE_METRICS_METRICS, &metric);) {
            read_metric(reader, metric.bytes);
        }
    }
}

enum kl_status kl_otlp_read(struct kl_bytes message,
                            void (*on_point)(void *arg, const struct kl_otlp_point *), void *arg,
                            struct kl_error *error)
{
    struct reader reader = { .on_point = on_point, .arg = arg };
    for (struct field field; next_field(&reader, &message, DATA_RESOURCE_METRICS, &field);) {
        read_resource_metrics(&reader, field.bytes);
    }
    kl_buf_fini(&reader.attributes);
    kl_buf_fini(&reader.resource_attributes);
    return reader.is_malformed
               ? kl_fail(error, KL_INVALID, "they are not an OpenTelemetry MetricsData message")
               : KL_OK;
}
