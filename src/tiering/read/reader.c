/* Creates the reader of the remote tier, and applies its settings. */
#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/executors.h"
#include "klamm/config/config.h"
#include "read/internal.h"

struct kl_tiered_reader *kl_tiered_reader_new(struct kl_tiering *tiering,
                                              struct kl_remote_storage *storage,
                                              struct kl_executors *executors,
                                              const struct kl_config *config)
{
    struct kl_tiered_reader *reader = KL_NEW(struct kl_tiered_reader);
    reader->tier = (struct kl_remote_tier){
        .arg = reader,
        .read = kl_tiered_read,
        .search_executor = executors->of[KL_WORK_REMOTE_SEARCHES],
        .follower_executor = executors->of[KL_WORK_REMOTE_FOLLOWERS],
        .find_time = kl_tiered_find_time,
        .load_state = kl_tiered_load_state,
    };
    reader->tiering = tiering;
    reader->storage = storage;
    reader->read_executor = executors->of[KL_WORK_REMOTE_READS];
    reader->loads = kl_remote_loads_new(reader);
    kl_tiered_reader_configure(reader, config);
    return reader;
}

void kl_tiered_reader_configure(struct kl_tiered_reader *reader, const struct kl_config *config)
{
    const size_t reader_threads = (size_t)kl_config_int(config, KL_SET_REMOTE_LOG_READER_THREADS);
    kl_executor_resize(reader->read_executor, reader_threads);
    kl_executor_resize(reader->tier.search_executor, reader_threads);
    kl_executor_resize(
        reader->tier.follower_executor,
        (size_t)kl_config_int(config, KL_SET_REMOTE_LOG_MANAGER_FOLLOWER_THREAD_POOL_SIZE));
    kl_remote_loads_configure(reader->loads, config);
}

const struct kl_remote_tier *kl_tiered_reader_tier(const struct kl_tiered_reader *reader)
{
    return &reader->tier;
}

void kl_tiered_reader_free(struct kl_tiered_reader *reader)
{
    if (reader) {
        kl_remote_loads_free(reader->loads);
        free(reader);
    }
}

enum kl_status kl_tiered_lookup_status(enum kl_status status, int64_t offset,
                                       struct kl_error *error)
{
    if (status == KL_AGAIN) {
        return kl_fail(error, KL_BUSY, "the list of its remote segments is still being loaded");
    }
    return status == KL_OK ? KL_OK
                           : kl_fail(error, status,
                                     "no remote segment is known to hold offset %" PRId64, offset);
}
