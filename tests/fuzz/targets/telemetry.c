/* Fuzzes the reader of the metrics that clients push, and the parser of subscriptions. The first
 * piece is a MetricsData message, and the second the value of a subscription's match. */
#include "fuzz.h"
#include "klamm/config/client_metrics.h"
#include "klamm/telemetry/otlp.h"

/* One monotonic sum named "a.b", with the point 7 and the attribute k=v. */
static const uint8_t example[] = {
    0x0a, 0x24, 0x12, 0x22, 0x12, 0x20, 0x0a, 0x03, 'a',  '.',  'b',  0x3a, 0x19,
    0x0a, 0x13, 0x31, 7,    0,    0,    0,    0,    0,    0,    0,    0x3a, 0x08,
    0x0a, 0x01, 'k',  0x12, 0x03, 0x0a, 0x01, 'v',  0x10, 0x02, 0x18, 0x01,
};

static void check_point(void *count, const struct kl_otlp_point *point)
{
    KL_ASSERT(point->attributes.size <= KL_OTLP_MAX_ATTRIBUTES_BYTES);
    ++*(size_t *)count;
}

static bool run(const struct fuzz_input *input)
{
    struct kl_error error = { 0 };
    size_t count = 0;
    const bool is_read =
        fuzz_is_ok(kl_otlp_read(input->items[0], check_point, &count, &error), &error);
    /* A point has at least a tag, a length and a field of nine bytes. */
    KL_ASSERT(count <= input->items[0].size / 11);

    const struct kl_property match = { KL_STR("match"), kl_bytes_str(fuzz_piece(input, 1)) };
    struct kl_client_metrics_config config;
    error = (struct kl_error){ 0 };
    const enum kl_status status = kl_client_metrics_config_parse(
        (struct kl_properties){ &match, 1 }, input->arena, &config, &error);
    return fuzz_is_ok(status, &error) && is_read && count > 0;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    kl_buf_append(fuzz_seed_piece(), example, sizeof(example));
    fuzz_seed_text("client_id=app-.*, client_source_port=\\d+");
}

const struct fuzz_target fuzz_telemetry = { "telemetry", seed, run };
