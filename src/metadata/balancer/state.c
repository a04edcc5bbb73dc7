/* Reads the balancer's state from the metadata image, and encodes its values. */
#include "klamm/metadata/balancer.h"

#include <stdio.h>

#include "klamm/base/crypto.h"
#include "klamm/metadata/records.h"

static const char *name_in(const char *const *names, size_t count, unsigned value)
{
    return value < count ? names[value] : "unknown";
}

const char *const kl_plan_kind_names[KL_PLAN_KIND_COUNT + 1] = {
    [KL_PLAN_BALANCE] = "balance",     [KL_PLAN_DECOMMISSION] = "decommission",
    [KL_PLAN_DRAIN] = "drain",         [KL_PLAN_UNDRAIN] = "undrain",
    [KL_PLAN_REPLICATE] = "replicate", [KL_PLAN_REASSIGN] = "reassign",
    [KL_PLAN_RESTORE] = "restore",     [KL_PLAN_RELIEVE] = "relieve",
};

const char *kl_plan_kind_name(enum kl_plan_kind kind)
{
    return name_in(kl_plan_kind_names, KL_PLAN_KIND_COUNT, kind);
}

const char *kl_plan_state_name(enum kl_plan_state state)
{
    static const char *const names[] = {
        [KL_PLAN_RUNNING] = "running",
        [KL_PLAN_DONE] = "done",
        [KL_PLAN_FAILED] = "failed",
        [KL_PLAN_CANCELLED] = "cancelled",
    };
    return name_in(names, KL_COUNT_OF(names), state);
}

const char *kl_broker_mark_name(enum kl_broker_mark mark)
{
    static const char *const names[] = {
        [KL_MARK_NONE] = "none",
        [KL_MARK_DRAINED] = "drained",
        [KL_MARK_DECOMMISSIONING] = "decommissioning",
    };
    return name_in(names, KL_COUNT_OF(names), mark);
}

static struct kl_str stored_mark(const struct kl_image *image, int32_t broker_id)
{
    const struct kl_config_image *marks = kl_image_balancer_state(image, KL_BALANCER_MARKS);
    if (!marks) {
        return KL_STR_NULL;
    }
    char key[sizeof("-2147483648")];
    (void)snprintf(key, sizeof(key), "%d", broker_id);
    return kl_config_image_get(marks, kl_str_from(key));
}

enum kl_broker_mark kl_image_mark_before_decommission(const struct kl_image *image,
                                                      int32_t broker_id)
{
    return kl_str_is(stored_mark(image, broker_id), KL_DECOMMISSIONING_AFTER_DRAIN)
               ? KL_MARK_DRAINED
               : KL_MARK_NONE;
}

enum kl_broker_mark kl_image_broker_mark(const struct kl_image *image, int32_t broker_id)
{
    const struct kl_str name = stored_mark(image, broker_id);
    if (kl_str_is(name, kl_broker_mark_name(KL_MARK_DECOMMISSIONING)) ||
        kl_str_is(name, KL_DECOMMISSIONING_AFTER_DRAIN)) {
        return KL_MARK_DECOMMISSIONING;
    }
    return name.data ? KL_MARK_DRAINED : KL_MARK_NONE;
}

/* Consumes encoded. */
static struct kl_str to_base64(struct kl_buf *encoded, struct kl_arena *arena)
{
    struct kl_buf text = { 0 };
    kl_base64_encode(&text, kl_buf_bytes(encoded));
    const struct kl_str value = kl_arena_str(arena, kl_buf_str(&text));
    kl_buf_fini(&text);
    kl_buf_fini(encoded);
    return value;
}

/* The decoder has no input unless text is valid. */
static struct kl_decoder decoder_of_base64(struct kl_str text, struct kl_arena *arena)
{
    struct kl_bytes bytes;
    const bool is_valid = text.data && kl_base64_decode(text, arena, &bytes);
    return (struct kl_decoder){ .rest = is_valid ? bytes : KL_BYTES_EMPTY, .arena = arena };
}

struct kl_str kl_plan_encode(const struct kl_plan_record *plan, struct kl_arena *arena)
{
    struct kl_buf encoded = { 0 };
    kl_encode_buf(&encoded, &kl_plan_record_schema, 0, plan);
    return to_base64(&encoded, arena);
}

struct kl_plan_record *kl_image_plan(const struct kl_image *image, struct kl_arena *arena)
{
    const struct kl_str value =
        kl_config_image_get(kl_image_balancer_state(image, KL_BALANCER_PLAN), KL_BALANCER_PLAN);
    if (!value.data) {
        return NULL;
    }
    struct kl_decoder decoder = decoder_of_base64(value, arena);
    struct kl_plan_record *plan = KL_ARENA_NEW(arena, struct kl_plan_record);
    return kl_decode(&decoder, &kl_plan_record_schema, 0, plan) ? plan : NULL;
}

struct kl_str kl_moves_encode(struct kl_moves moves, struct kl_arena *arena)
{
    struct kl_buf encoded = { 0 };
    kl_encode_uvarint(&encoded, (uint32_t)moves.count);
    KL_EACH(move, moves) {
        kl_encode_buf(&encoded, &kl_move_record_schema, 0, move);
    }
    return to_base64(&encoded, arena);
}

struct kl_moves kl_moves_decode(struct kl_str value, struct kl_arena *arena)
{
    struct kl_decoder decoder = decoder_of_base64(value, arena);
    struct kl_moves moves = { 0 };
    uint32_t count;
    if (kl_decode_uvarint(&decoder, &count) && count <= decoder.rest.size) {
        moves.items = KL_ARENA_ARRAY(arena, struct kl_move_record, count);
        while (moves.count < count &&
               kl_decode(&decoder, &kl_move_record_schema, 0, &moves.items[moves.count])) {
            moves.count++;
        }
    }
    return moves;
}

struct kl_moves kl_image_running_moves(const struct kl_image *image, struct kl_arena *arena)
{
    const struct kl_config_image *running = kl_image_balancer_state(image, KL_BALANCER_RUNNING);
    struct kl_moves moves = { 0 };
    if (running) {
        moves.items = KL_ARENA_ARRAY(arena, struct kl_move_record, running->entries.count);
        KL_TREE_EACH(struct kl_config_entry_image, entry, &running->entries) {
            const struct kl_moves one = kl_moves_decode(entry->value, arena);
            if (one.count > 0) {
                moves.items[moves.count++] = one.items[0];
            }
        }
    }
    return moves;
}

struct kl_str kl_running_move_key(struct kl_uuid topic_id, int32_t partition,
                                  struct kl_arena *arena)
{
    return kl_arena_format(arena, "%s:%d", kl_uuid_format(topic_id).text, partition);
}

struct kl_move_record *kl_image_running_move(const struct kl_image *image, struct kl_uuid topic_id,
                                             int32_t partition, struct kl_arena *arena)
{
    const struct kl_config_image *running = kl_image_balancer_state(image, KL_BALANCER_RUNNING);
    if (!running) {
        return NULL;
    }
    const struct kl_str key = kl_running_move_key(topic_id, partition, arena);
    const struct kl_moves one = kl_moves_decode(kl_config_image_get(running, key), arena);
    return one.count > 0 ? one.items : NULL;
}

bool kl_move_is_reassigning(const struct kl_move_record *move,
                            const struct kl_partition_image *partition)
{
    /* During a reassignment, the replicas that are being removed come last. */
    const struct kl_broker_ids target = { partition->replicas.items,
                                          partition->replicas.count - partition->removing.count };
    if (!kl_partition_image_is_reassigning(partition) ||
        !kl_broker_ids_equal(target, kl_broker_ids_of(move->new_replicas))) {
        return false;
    }
    /* A later reassignment may have the same target. Undoing it to the move's old replicas could
     * drop the ones that have the records by then. */
    KL_EACH(id, move->old_replicas) {
        if (!kl_broker_ids_contain(partition->replicas, *id) ||
            kl_broker_ids_contain(partition->adding, *id)) {
            return false;
        }
    }
    return partition->replicas.count - partition->adding.count == move->old_replicas.count;
}

const struct kl_uuid *kl_move_directory(const struct kl_move_record *move, int32_t broker_id)
{
    KL_EACH(placement, move->placements) {
        if (placement->broker_id == broker_id) {
            return &placement->directory;
        }
    }
    return NULL;
}
