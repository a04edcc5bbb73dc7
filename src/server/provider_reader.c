/* Applies changed dynamic configs. If they refer to config providers, which read files, it first
 * has an executor read those, and the earlier configs stay in force meanwhile. */
#include "klamm/base/executors.h"
#include "klamm/config/dynamic.h"
#include "klamm/metadata/properties.h"
#include "server_internal.h"

/* The images are retained. */
struct kl_provider_read {
    struct kl_job job;
    struct kl_server *server;
    const struct kl_image *applied; /* NULL if no image has been applied. */
    const struct kl_image *reading;
    const struct kl_image *newest; /* NULL unless another image has arrived since. */
};

static struct kl_properties layer_of(const struct kl_image *image, int32_t broker_id,
                                     struct kl_arena *arena)
{
    return kl_config_image_properties(kl_image_broker_config(image, broker_id), arena);
}

static bool needs_providers(const struct kl_image *before, const struct kl_image *after,
                            int32_t node_id)
{
    if (before && kl_image_broker_config(before, -1) == kl_image_broker_config(after, -1) &&
        kl_image_broker_config(before, node_id) == kl_image_broker_config(after, node_id)) {
        return false;
    }
    struct kl_arena scratch = { 0 };
    const bool refers = kl_config_refers_to_providers(layer_of(after, -1, &scratch)) ||
                        kl_config_refers_to_providers(layer_of(after, node_id, &scratch));
    kl_arena_fini(&scratch);
    return refers;
}

static void read_providers(struct kl_job *job)
{
    const struct kl_provider_read *read = KL_CONTAINER_OF(job, struct kl_provider_read, job);
    const struct kl_server *server = read->server;
    struct kl_arena scratch = { 0 };
    kl_config_read_providers(server->initial_config, layer_of(read->reading, -1, &scratch),
                             layer_of(read->reading, server->node->id, &scratch));
    kl_arena_fini(&scratch);
}

static void on_providers_read(struct kl_job *job)
{
    struct kl_provider_read *read = KL_CONTAINER_OF(job, struct kl_provider_read, job);
    struct kl_server *server = read->server;
    server->provider_read = NULL;
    if (!kl_events_has(server->events, KL_EVENT_STOP)) {
        kl_server_apply_settings(server, read->applied, read->reading);
        if (read->newest) {
            kl_server_update_settings(server, read->reading, read->newest);
        }
    }
    kl_image_release(read->applied);
    kl_image_release(read->reading);
    kl_image_release(read->newest);
    free(read);
}

void kl_server_update_settings(struct kl_server *server, const struct kl_image *old_image,
                               const struct kl_image *new_image)
{
    if (server->provider_read) {
        kl_image_release(server->provider_read->newest);
        server->provider_read->newest = kl_image_retain(new_image);
        return;
    }
    const bool must_read = needs_providers(old_image, new_image, server->node->id);
    /* The first image must apply before any log uses it. Startup has read its providers, unless
     * the configs have changed since. */
    if (!must_read || !old_image) {
        kl_server_apply_settings(server, old_image, new_image);
    }
    if (must_read) {
        struct kl_provider_read *read = server->provider_read = KL_NEW(struct kl_provider_read);
        *read = (struct kl_provider_read){
            .job = { .work = read_providers, .done = on_providers_read },
            .server = server,
            .applied = old_image ? kl_image_retain(old_image) : NULL,
            .reading = kl_image_retain(new_image),
        };
        kl_executors_submit(server->services.executors, KL_WORK_SETTINGS, &read->job,
                            server->control);
    }
}
