/* Holds the process's current TLS contexts, and reloads them when an update is pending. */
#include "security/node_tls.h"

#include <pthread.h>
#include <stdatomic.h>

#include "client/credentials.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/net/security.h"

static struct {
    /* Held while the stores are read, so that the second socket server waits for the load that
     * the first one started, and uses its result. */
    pthread_mutex_t load_mutex;
    struct kl_config *last_tried;
    atomic_bool was_refused;

    pthread_mutex_t mutex; /* Guards the fields below, and is held only briefly. */
    struct kl_tls_set *current;
    struct kl_config *pending;
    enum kl_tls_update update;
} node_tls = { .load_mutex = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER };

/* Makes set the current one, and marks all client credentials as stale. Consumes set. */
static void publish(struct kl_tls_set *set)
{
    pthread_mutex_lock(&node_tls.mutex);
    struct kl_tls_set *replaced = node_tls.current;
    node_tls.current = set;
    pthread_mutex_unlock(&node_tls.mutex);
    kl_tls_set_release(replaced);
    kl_credentials_expire_all();
}

enum kl_status kl_node_tls_open(struct kl_config *config, struct kl_error *error)
{
    struct kl_tls_set *set = NULL;
    const enum kl_status status = kl_tls_set_new(config, NULL, false, &set, error);
    if (status == KL_OK) {
        node_tls.last_tried = kl_config_retain(config);
        publish(set);
    }
    return status;
}

void kl_node_tls_close(void)
{
    publish(NULL);
    kl_credentials_forget_logins();
    kl_config_release(node_tls.last_tried);
    kl_config_release(node_tls.pending);
    node_tls.last_tried = node_tls.pending = NULL;
}

void kl_node_tls_update(struct kl_config *config, enum kl_tls_update update)
{
    pthread_mutex_lock(&node_tls.mutex);
    struct kl_config *superseded = node_tls.pending;
    node_tls.update = superseded ? KL_MAX(node_tls.update, update) : update;
    node_tls.pending = kl_config_retain(config);
    pthread_mutex_unlock(&node_tls.mutex);
    kl_config_release(superseded);
}

struct kl_tls_set *kl_node_tls_acquire(void)
{
    pthread_mutex_lock(&node_tls.mutex);
    struct kl_tls_set *set = kl_tls_set_retain(node_tls.current);
    pthread_mutex_unlock(&node_tls.mutex);
    return set;
}

struct kl_tls_context *kl_node_tls_server_context(const char *listener)
{
    struct kl_tls_set *set = kl_node_tls_acquire();
    struct kl_tls_context *context = kl_tls_set_context(set, listener, KL_TLS_SERVER);
    kl_tls_context_retain(context);
    kl_tls_set_release(set);
    return context;
}

static bool is_alone(const struct kl_node_config *node, struct kl_rcu_pointer *images)
{
    const struct kl_image *image = images ? kl_rcu_acquire(images) : NULL;
    if (!image) {
        return false;
    }
    bool has_peer = !node->is_sole_voter;
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        has_peer = has_peer || broker->id != node->id;
    }
    kl_image_release(image);
    return !has_peer;
}

enum kl_status kl_node_tls_try(const struct kl_config *config, struct kl_rcu_pointer *image,
                               struct kl_tls_set **set, struct kl_error *error)
{
    struct kl_tls_set *current = kl_node_tls_acquire();
    const enum kl_status status =
        kl_tls_set_new(config, current, is_alone(kl_config_node(config), image), set, error);
    kl_tls_set_release(current);
    return status;
}

static void load(const struct kl_config *config, enum kl_tls_update update,
                 struct kl_rcu_pointer *image)
{
    struct kl_tls_set *set = NULL;
    struct kl_error error;
    const enum kl_status status = update == KL_TLS_RESTORE
                                      ? kl_tls_set_new(config, NULL, false, &set, &error)
                                      : kl_node_tls_try(config, image, &set, &error);
    atomic_store(&node_tls.was_refused, status != KL_OK);
    if (status == KL_OK) {
        publish(set);
    } else {
        KL_ERROR(NET, "every listener keeps its old key store and trust store: %s", error.message);
    }
}

bool kl_node_tls_was_refused(void)
{
    return atomic_load(&node_tls.was_refused);
}

struct kl_tls_set *kl_node_tls_refresh(struct kl_rcu_pointer *image)
{
    pthread_mutex_lock(&node_tls.load_mutex);
    pthread_mutex_lock(&node_tls.mutex);
    struct kl_config *config = node_tls.pending;
    const enum kl_tls_update update = node_tls.update;
    node_tls.pending = NULL;
    pthread_mutex_unlock(&node_tls.mutex);

    if (config) {
        if (update != KL_TLS_IF_CHANGED || kl_tls_settings_differ(node_tls.last_tried, config)) {
            load(config, update, image);
        }
        kl_config_release(node_tls.last_tried);
        node_tls.last_tried = config;
    }
    pthread_mutex_unlock(&node_tls.load_mutex);
    return kl_node_tls_acquire();
}
