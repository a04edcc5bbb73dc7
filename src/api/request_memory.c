/* Estimates each request's memory use, and charges it to the queued.max.request.bytes budget. */
#include "request_memory.h"

#include "klamm/config/budget.h"
#include "klamm/metadata/image.h"
#include "request_internal.h"

/* The most memory that a decoded request may take. Arrays are several times larger in memory than
 * on the wire. This is enough for a Fetch of about 300,000 partitions. */
#define MAX_DECODED_BYTES (24 * KL_MIB)

/* The memory that a handler is assumed to allocate for each array entry in a request. The figure is
 * that of Fetch, which allocates the most. */
#define ENTRY_BYTES 384

/* A request may have some array entries beyond those allowed for the cluster's partitions: one for
 * every 2 KiB of the budget, and at least this many. */
#define MIN_SURPLUS_ENTRIES 50000
#define BUDGET_BYTES_PER_SURPLUS_ENTRY (2 * KL_KIB)

/* The array entries allowed for each partition in the cluster. A client's request has one for the
 * partition and at most one for its topic. Requests to a controller also list replicas. */
#define ENTRIES_PER_PARTITION 2
#define CONTROLLER_ENTRIES_PER_PARTITION 8

#define MIN_FRAME_LIMIT_BYTES (8 * KL_MIB)
#define MIN_REPLY_LIMIT_BYTES (16 * KL_MIB)

/* Growth below this size is not charged yet, which avoids contention on the budget that all threads
 * share. */
#define RESULT_STEP_BYTES (4 * KL_KIB)

static size_t budget_bytes(const struct kl_request *request)
{
    return kl_config_budget_bytes(kl_request_config(request));
}

void kl_request_set_decode_limits(const struct kl_request *request, struct kl_decoder *decoder)
{
    const size_t per_partition =
        request->is_on_controller ? CONTROLLER_ENTRIES_PER_PARTITION : ENTRIES_PER_PARTITION;
    const size_t surplus = budget_bytes(request) / BUDGET_BYTES_PER_SURPLUS_ENTRY;
    decoder->arena_limit = MAX_DECODED_BYTES;
    decoder->entry_limit = KL_MAX(surplus, MIN_SURPLUS_ENTRIES) +
                           (per_partition * kl_request_image(request)->partition_counts.total);
}

enum kl_status kl_request_reserve_memory(const struct kl_request *request,
                                         const struct kl_decoder *decoder, struct kl_error *error)
{
    const struct kl_request_context *context = kl_request_context_of(request);
    const struct kl_api_schema *schema = context->route->api->schema;
    size_t size = decoder->arena_used + (decoder->entry_count * ENTRY_BYTES);

    /* A Produce's records are not copied out of the frame. In other requests to a broker, the names
     * and values may be copied several times, as they are echoed, stored or forwarded. */
    if (schema->key != KL_API_PRODUCE && !request->is_on_controller) {
        const size_t frame_bytes = context->frame.size;
        if (frame_bytes > MIN_FRAME_LIMIT_BYTES && frame_bytes > budget_bytes(request) / 4) {
            return kl_fail(error, KL_LIMIT,
                           "its %s has %zu bytes, and only a Produce may have over a quarter of "
                           "queued.max.request.bytes",
                           schema->name, frame_bytes);
        }
        size += frame_bytes > KL_CALL_LARGE_BYTES ? 4 * frame_bytes : 0;
    }
    if (size <= KL_CALL_LARGE_BYTES) {
        kl_call_charge(request->call, size);
    } else if (!kl_call_reserve(request->call, size)) {
        return kl_fail(error, KL_LIMIT,
                       "its %s would take %zu bytes, and twice queued.max.request.bytes is in use",
                       schema->name, size);
    }
    return KL_OK;
}

bool kl_request_response_is_full(const struct kl_request *request)
{
    const size_t used_bytes = request->arena->used_bytes;
    return used_bytes > MIN_REPLY_LIMIT_BYTES && used_bytes > budget_bytes(request);
}

bool kl_request_reserve_results(const struct kl_request *request, struct kl_arena *arena,
                                size_t *charged_bytes)
{
    const size_t growth = arena->used_bytes - *charged_bytes;
    if (growth < RESULT_STEP_BYTES) {
        return true;
    }
    /* Charged twice, because encoding the response copies the results. */
    const bool is_kept = kl_call_reserve(request->call, 2 * growth);
    if (!is_kept) {
        kl_arena_fini(arena);
    }
    *charged_bytes = arena->used_bytes;
    return is_kept;
}

void kl_request_close_over_budget(struct kl_request *request)
{
    kl_request_close_connection(
        request, "the reply to its %s is large, and twice queued.max.request.bytes is in use",
        kl_request_context_of(request)->route->api->schema->name);
}
