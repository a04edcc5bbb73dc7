/* The lists of likely and unusual values for message fields, chosen by field name. */
#include "field_values.h"

#include "klamm/protocol/messages/consumer_protocol.h"
#include "klamm/record/builder.h"

#define PICK(rng, array) (array)[kl_rng_below((rng), KL_COUNT_OF(array))]

/* A field uses the first row whose `part` occurs in its name. `words` lists the candidate values,
 * separated by spaces. */
static const struct {
    const char *part;
    const char *words;
} texts[] = {
    { "regex", "a.* [ab] .*" },
    { "regular_expression", "a.* [ab] .*" },
    { "pattern", "t.* (t|u)+" },
    { "transactional", "t t u" },
    { "instance", "i j" },
    { "group", "g g g h" },
    { "member", "m m n " },
    { "leader", "m n" },
    { "protocol_type", "consumer consumer consumer connect" },
    { "protocol", "range" },
    { "assignor", "uniform range" },
    { "topic", "a a b c" },
    { "principal", "User:ann User:*" },
    { "host", "* 127.0.0.1 127.0.0.0/8" },
    { "entity_type", "user client-id ip" },
    { "state", "Stable Empty Ongoing" },
    { "types", "classic consumer" },
    { "key", "g t producer_byte_rate connection_creation_rate retention.ms" },
    { "value", "1 1048576 compact delete,compact lz4 LogAppendTime 0.5 0:1" },
    { "name", "a a a b c range range cleanup.policy compression.type retention.ms" },
    { "", "a g 1 " },
};

static const char rare_texts[] =
    "__consumer_offsets __transaction_state __cluster_metadata kafka-cluster * . .. \xff "
    "metadata.version group.version transaction.version eligible.leader.replicas.version "
    "segment.bytes segment.ms flush.messages max.message.bytes message.timestamp.type "
    "min.insync.replicas leader.replication.throttled.replicas consumer.session.timeout.ms "
    "request_percentage 9223372036854775807 -1 SCRAM-SHA-256";

static struct kl_str pick_word(struct kl_rng *rng, const char *words)
{
    struct kl_str chosen = KL_STR("");
    struct kl_str rest = kl_str_from(words);
    uint64_t seen = 0;
    for (struct kl_str word; kl_str_split(&rest, ' ', &word);) {
        chosen = kl_rng_below(rng, ++seen) == 0 ? word : chosen;
    }
    return chosen;
}

static bool should_pick_unusual(const struct fuzz_generator *generator)
{
    return generator->mutate_bytes && kl_rng_below(generator->rng, 4) == 0;
}

struct kl_str fuzz_pick_text(const struct fuzz_generator *generator, const char *field)
{
    if (should_pick_unusual(generator)) {
        return pick_word(generator->rng, kl_rng_below(generator->rng, 2)
                                             ? rare_texts
                                             : PICK(generator->rng, texts).words);
    }
    size_t row = 0;
    while (!strstr(field, texts[row].part)) {
        row++;
    }
    return pick_word(generator->rng, texts[row].words);
}

int64_t fuzz_pick_number(const struct fuzz_generator *generator, const char *field)
{
    static const int64_t edges[] = {
        INT8_MAX,        INT16_MAX - 1,   INT16_MAX,     INT16_MIN,
        INT32_MAX - 1,   INT32_MAX,       INT32_MIN,     INT64_MAX - 1,
        INT64_MAX,       INT64_MIN + 1,   INT64_MIN,     4096,
        (1LL << 32) + 1, (1LL << 32) + 2, 1700000000000, 32,
    };
    static const int64_t ordinary[] = { 0, 0, 0, 1, 1, 1, 2, -1 };
    if (should_pick_unusual(generator)) {
        return PICK(generator->rng, edges);
    }
    if (should_pick_unusual(generator)) {
        return (int64_t)kl_rng_below(generator->rng, 40) - 6;
    }
    if (strstr(field, "timeout") || strstr(field, "bytes") || strstr(field, "iterations")) {
        return 8192;
    }
    if (strstr(field, "producer_") || strstr(field, "generation") ||
        strstr(field, "member_epoch")) {
        return kl_rng_below(generator->rng, 3) > 0 ? FUZZ_PLACEHOLDER
                                                   : PICK(generator->rng, ordinary);
    }
    if (strstr(field, "type") || strstr(field, "operation") || strstr(field, "status")) {
        return 1 + (int64_t)kl_rng_below(generator->rng, 4);
    }
    return PICK(generator->rng, ordinary);
}

void fuzz_write_batch(struct kl_buf *out, struct kl_rng *rng)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.compression = kl_rng_below(rng, 2) ? kl_rng_below(rng, KL_COMPRESSION_COUNT) : 0;
    if (kl_rng_below(rng, 2)) {
        header.producer_id = FUZZ_PLACEHOLDER;
        header.producer_epoch = 0;
        header.base_sequence = 0;
        header.is_transactional = kl_rng_below(rng, 2);
    }
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    for (int64_t left = 1 + (int64_t)kl_rng_below(rng, 3); left > 0; left--) {
        kl_batch_builder_append(&builder, 1700000000000 + left, kl_str_bytes(pick_word(rng, "k l")),
                                kl_rng_below(rng, 4) ? kl_str_bytes(KL_STR("v")) : KL_BYTES_NULL);
    }
    kl_batch_builder_finish(&builder);
}

static void write_embedded(struct kl_buf *out, struct fuzz_generator generator,
                           const struct kl_schema *schema)
{
    generator.version = (int16_t)kl_rng_below(generator.rng, (uint64_t)schema->versions.max + 1);
    kl_encode_i16(out, generator.version);
    kl_encode_buf(out, schema, generator.version, fuzz_new_message(&generator, schema));
}

struct kl_bytes fuzz_pick_bytes(const struct fuzz_generator *generator, const char *field)
{
    struct kl_buf out = { 0 };
    if (strstr(field, "records")) {
        fuzz_write_batch(&out, generator->rng);
    } else if (strcmp(field, "metadata") == 0 || strcmp(field, "subscription") == 0) {
        write_embedded(&out, *generator, &kl_consumer_subscription_schema);
    } else if (strcmp(field, "assignment") == 0) {
        write_embedded(&out, *generator, &kl_consumer_assignment_schema);
    } else if (strcmp(field, "user_data") != 0) {
        kl_buf_printf(&out, "%032d", 0);
    }
    const struct kl_bytes bytes = kl_arena_bytes(generator->arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return bytes;
}
