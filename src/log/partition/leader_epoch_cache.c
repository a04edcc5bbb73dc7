/* Maintains the leader epoch cache, and reads and formats leader-epoch-checkpoint. */
#include "partition/leader_epoch_cache.h"

#include <inttypes.h>

#include "checkpoint_file.h"

#define NO_EPOCH ((struct kl_epoch_offset){ -1, -1 })

void kl_epoch_cache_fini(struct kl_epoch_cache *epochs)
{
    KL_VEC_FINI(&epochs->starts);
}

struct kl_epoch_offset kl_epoch_cache_latest(const struct kl_epoch_cache *epochs)
{
    return epochs->starts.count > 0 ? epochs->starts.items[epochs->starts.count - 1] : NO_EPOCH;
}

void kl_epoch_cache_assign(struct kl_epoch_cache *epochs, int32_t epoch, int64_t offset)
{
    struct kl_epoch_offset latest = kl_epoch_cache_latest(epochs);
    if (epoch < 0 || (epoch == latest.epoch && offset >= latest.offset)) {
        return;
    }
    while (latest.epoch >= epoch || latest.offset >= offset) {
        epochs->starts.count--;
        latest = kl_epoch_cache_latest(epochs);
        if (latest.epoch == epoch && latest.offset <= offset) {
            return;
        }
    }
    KL_VEC_PUSH(&epochs->starts, (struct kl_epoch_offset){ epoch, offset });
}

void kl_epoch_cache_add_batch(struct kl_epoch_cache *epochs, int32_t epoch, int64_t first_offset)
{
    kl_epoch_cache_assign(epochs, epoch, first_offset);
    if (epochs->starts.count == 0 || kl_epoch_cache_latest(epochs).offset == first_offset) {
        epochs->is_dirty = true;
    }
}

void kl_epoch_cache_truncate_from_end(struct kl_epoch_cache *epochs, int64_t offset)
{
    while (epochs->starts.count > 0 && kl_epoch_cache_latest(epochs).offset >= offset) {
        epochs->starts.count--;
        epochs->is_dirty = true;
    }
}

/* How many epochs start at or below offset. */
static size_t count_started(const struct kl_epoch_cache *epochs, int64_t offset)
{
    size_t count = epochs->starts.count;
    while (count > 0 && epochs->starts.items[count - 1].offset > offset) {
        count--;
    }
    return count;
}

void kl_epoch_cache_truncate_from_start(struct kl_epoch_cache *epochs, int64_t offset)
{
    if (epochs->starts.count == 0 || epochs->starts.items[0].offset >= offset) {
        return;
    }
    const size_t dropped = count_started(epochs, offset) - 1;
    epochs->starts.count -= dropped;
    memmove(epochs->starts.items, epochs->starts.items + dropped,
            epochs->starts.count * sizeof(*epochs->starts.items));
    epochs->starts.items[0].offset = offset;
    epochs->is_dirty = true;
}

int32_t kl_epoch_cache_at(const struct kl_epoch_cache *epochs, int64_t offset)
{
    const size_t count = count_started(epochs, offset);
    return count > 0 ? epochs->starts.items[count - 1].epoch : -1;
}

struct kl_epoch_offset kl_epoch_cache_end_of(const struct kl_epoch_cache *epochs, int32_t epoch,
                                             int64_t log_end)
{
    const int32_t latest = kl_epoch_cache_latest(epochs).epoch;
    if (epoch < 0 || epoch > latest) {
        return NO_EPOCH;
    }
    if (epoch == latest) {
        return (struct kl_epoch_offset){ epoch, log_end };
    }
    const struct kl_epoch_offset *starts = epochs->starts.items;
    size_t next = epochs->starts.count - 1;
    while (next > 0 && starts[next - 1].epoch > epoch) {
        next--;
    }
    /* For an epoch that is older than every known epoch, answer with that epoch and the start
     * offset of the first known epoch. */
    return (struct kl_epoch_offset){ next > 0 ? starts[next - 1].epoch : epoch,
                                     starts[next].offset };
}

static bool take_entry(void *arg, struct kl_str line)
{
    int64_t epoch;
    int64_t offset;
    if (!kl_checkpoint_take_number(&line, INT32_MAX, &epoch) ||
        !kl_checkpoint_take_number(&line, INT64_MAX, &offset) || line.data) {
        return false;
    }
    kl_epoch_cache_assign(arg, (int32_t)epoch, offset);
    return true;
}

enum kl_status kl_epoch_cache_read(struct kl_epoch_cache *epochs, const char *path,
                                   struct kl_error *error)
{
    const enum kl_status status = kl_checkpoint_read(path, take_entry, epochs, error);
    if (status != KL_OK) {
        kl_epoch_cache_fini(epochs);
    }
    return status;
}

bool kl_epoch_cache_parse(struct kl_epoch_cache *epochs, struct kl_str text)
{
    return kl_checkpoint_parse(text, take_entry, epochs);
}

void kl_epoch_cache_format(const struct kl_epoch_cache *epochs, struct kl_buf *out)
{
    struct kl_buf lines = { 0 };
    KL_EACH(start, epochs->starts) {
        kl_buf_printf(&lines, "%" PRId32 " %" PRId64 "\n", start->epoch, start->offset);
    }
    kl_checkpoint_format(out, epochs->starts.count, kl_buf_str(&lines));
    kl_buf_fini(&lines);
}
