/* Declares the classes of blocking work, and creates an executor for each. */
#include "klamm/base/executors.h"

#include "klamm/base/alloc.h"

static const struct {
    const char *name;
    size_t max_threads;
} classes[KL_WORK_CLASS_COUNT] = {
    [KL_WORK_METADATA] = { "metadata", 8 },
    /* A look-up that hangs holds its thread, so there are enough for every node of a cluster. */
    [KL_WORK_DNS] = { "dns", 64 },
    [KL_WORK_LOGINS] = { "logins", 8 },
    [KL_WORK_CREDENTIALS] = { "credentials", 4 },
    [KL_WORK_PATTERNS] = { "patterns", 2 },
    [KL_WORK_SETTINGS] = { "settings", 4 },
    [KL_WORK_DECOMPRESSION] = { "decompression", 1 },
    [KL_WORK_PLANNING] = { "planning", 1 },
    [KL_WORK_REMOTE_READS] = { "remote-reads", 10 },
    [KL_WORK_REMOTE_SEARCHES] = { "remote-searches", 10 },
    [KL_WORK_REMOTE_FOLLOWERS] = { "remote-followers", 2 },
    [KL_WORK_USAGE] = { "usage", 1 },
};

struct kl_executors *kl_executors_new(void)
{
    struct kl_executors *executors = KL_NEW(struct kl_executors);
    for (size_t i = 0; i < KL_WORK_CLASS_COUNT; i++) {
        executors->of[i] = kl_executor_new(classes[i].name, classes[i].max_threads);
    }
    return executors;
}

void kl_executors_free(struct kl_executors *executors)
{
    if (!executors) {
        return;
    }
    for (size_t i = 0; i < KL_WORK_CLASS_COUNT; i++) {
        kl_executor_free(executors->of[i]);
    }
    free(executors);
}

bool kl_executors_drain(struct kl_executors *executors)
{
    bool has_waited = false;
    for (size_t i = 0; i < KL_WORK_CLASS_COUNT; i++) {
        has_waited |= kl_executor_drain(executors->of[i]);
    }
    return has_waited;
}
