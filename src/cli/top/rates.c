/* Subtracts a broker's earlier totals from its later ones, and merges the brokers' rows by name. */
#include "top/rates.h"

static enum kl_rate_table table_of(const struct kl_describe_usage_response_entry *entry)
{
    if (entry->user.data) {
        return entry->address.data ? KL_RATES_BY_CLIENT : KL_RATES_BY_USER;
    }
    if (entry->client_id.data) {
        return KL_RATES_BY_CLIENT_ID;
    }
    return entry->address.data ? KL_RATES_BY_ADDRESS : KL_RATES_OF_EVERYONE;
}

static void add_row(struct kl_rates *rates, enum kl_rate_table table, struct kl_rate_row row,
                    double seconds)
{
    if (row.count <= 0 && row.bytes_in <= 0 && row.bytes_out <= 0 && row.throttle_ms <= 0) {
        return;
    }
    struct kl_buf names = { 0 };
    const struct kl_str parts[] = { row.user, row.client_id, row.address, row.topic };
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        kl_buf_append(&names, &parts[i].size, sizeof(parts[i].size));
        kl_buf_append_str(&names, parts[i]);
    }
    struct kl_rate_row *sum = kl_map_get(&rates->tables[table], kl_buf_bytes(&names));
    if (!sum) {
        sum = KL_ARENA_NEW(rates->arena, struct kl_rate_row);
        *sum = (struct kl_rate_row){ row.user, row.client_id, row.address, row.topic };
        kl_map_put(&rates->tables[table], kl_arena_bytes(rates->arena, kl_buf_bytes(&names)), sum);
    }
    kl_buf_fini(&names);
    sum->count += row.count / seconds;
    sum->bytes_in += row.bytes_in / seconds;
    sum->bytes_out += row.bytes_out / seconds;
    sum->throttle_ms += row.throttle_ms / seconds;
    if (row.throttle_ms > 0) {
        sum->throttled_by = row.throttled_by;
    }
}

/* An entry that the earlier response lacks was added since, and started at zero. */
static void add_entries(struct kl_rates *rates, const struct kl_describe_usage_response *before,
                        const struct kl_describe_usage_response *after, double seconds)
{
    struct kl_map by_serial = { 0 };
    KL_EACH(entry, before->entries) {
        kl_map_put(&by_serial, KL_BYTES_OF(entry->serial), entry);
    }
    KL_EACH(entry, after->entries) {
        const struct kl_describe_usage_response_entry *old =
            kl_map_get(&by_serial, KL_BYTES_OF(entry->serial));
        old = old ? old : &kl_describe_usage_response_entry_defaults;
        const struct kl_rate_row row = {
            .user = entry->user,
            .client_id = entry->client_id,
            .address = entry->address,
            .count = (double)(entry->requests - old->requests),
            .bytes_in = (double)(entry->received_bytes - old->received_bytes),
            .bytes_out = (double)(entry->sent_bytes - old->sent_bytes),
            .throttle_ms = (double)(entry->throttle_ms - old->throttle_ms),
            .throttled_by = entry->throttled_by,
        };
        add_row(rates, table_of(entry), row, seconds);
    }
    kl_map_fini(&by_serial);
}

/* A topic's counters start again when its last replica leaves the broker. */
static double increase(int64_t before, int64_t after)
{
    return (double)(after >= before ? after - before : after);
}

static void add_topics(struct kl_rates *rates, const struct kl_describe_usage_response *before,
                       const struct kl_describe_usage_response *after, double seconds)
{
    struct kl_map by_name = { 0 };
    KL_EACH(topic, before->topics) {
        kl_map_put(&by_name, kl_str_bytes(topic->name), topic);
    }
    KL_EACH(topic, after->topics) {
        const struct kl_describe_usage_response_topic *old =
            kl_map_get(&by_name, kl_str_bytes(topic->name));
        old = old ? old : &kl_describe_usage_response_topic_defaults;
        const struct kl_rate_row row = {
            .topic = topic->name,
            .count = increase(old->records_in, topic->records_in),
            .bytes_in = increase(old->bytes_in, topic->bytes_in),
            .bytes_out = increase(old->bytes_out, topic->bytes_out),
        };
        add_row(rates, KL_RATES_BY_TOPIC, row, seconds);
    }
    kl_map_fini(&by_name);
}

void kl_rates_add(struct kl_rates *rates, const struct kl_describe_usage_response *before,
                  const struct kl_describe_usage_response *after)
{
    const double seconds = (double)KL_MAX(after->time_ms - before->time_ms, 1) / 1000;
    add_entries(rates, before, after, seconds);
    add_topics(rates, before, after, seconds);
}

void kl_rates_fini(struct kl_rates *rates)
{
    for (size_t i = 0; i < KL_RATE_TABLE_COUNT; i++) {
        kl_map_fini(&rates->tables[i]);
    }
}
