/* Polls the files that hold a node's credentials, and decides when to reload them. */
#include "credential_watch.h"

#include <sys/stat.h>

#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/net/security.h"
#include "klamm/security/sasl.h"

/* Stores that were refused are read again after this many polls, because they can become acceptable
 * without changing: a certificate from an issuer whose clock is ahead is not valid yet. */
#define POLLS_BETWEEN_RETRIES 12

/* The settings whose value is the path of a file that a reload reads. */
static const enum kl_setting path_settings[] = {
    KL_SET_SSL_KEYSTORE_LOCATION,
    KL_SET_SSL_KEY_LOCATION,
    KL_SET_SSL_TRUSTSTORE_LOCATION,
    KL_SET_SSL_CRL_LOCATION,
};

struct file {
    char *path;
    struct stat status; /* Zeroed if the file cannot be examined. */
};

struct files {
    KL_VEC(struct file) list;
};

enum state {
    UNCHANGED,
    CHANGING, /* The last poll found a change. */
    RELOADED, /* A reload was requested, and is not known to have succeeded. */
};

struct kl_credential_watch {
    struct files files;
    enum state state;
    unsigned polls_since_reload;
};

static const struct file *find(const struct files *files, const char *path)
{
    KL_EACH(file, files->list) {
        if (strcmp(file->path, path) == 0) {
            return file;
        }
    }
    return NULL;
}

static void examine(struct files *files, const char *path)
{
    if (!path || !*path || find(files, path)) {
        return;
    }
    struct stat status;
    if (stat(path, &status) != 0) {
        status = (struct stat){ 0 };
    }
    KL_VEC_PUSH(&files->list, (struct file){ .path = kl_strdup(path), .status = status });
}

static void examine_stores(struct files *files, const struct kl_config *config,
                           const char *listener)
{
    for (size_t i = 0; i < KL_COUNT_OF(path_settings); i++) {
        examine(files, kl_config_for_listener(config, path_settings[i], listener)->text);
    }
}

static struct files examine_all(const struct kl_config *config)
{
    const struct kl_node_config *node = kl_config_node(config);
    struct files files = { 0 };
    KL_EACH(listener, node->listeners) {
        examine_stores(&files, config, listener->name);
    }
    /* A node that is only a broker connects to the controller listener, but does not have it. */
    if (node->controller_listener_name) {
        examine_stores(&files, config, node->controller_listener_name);
    }
    if (node->http_has_tls) {
        examine_stores(&files, config, KL_HTTP_LISTENER_NAME);
    }
    struct kl_arena arena = { 0 };
    examine(&files, kl_sasl_jaas_path(config, &arena));
    kl_arena_fini(&arena);
    return files;
}

static void files_fini(struct files *files)
{
    KL_EACH(file, files->list) {
        free(file->path);
    }
    KL_VEC_FINI(&files->list);
}

/* Compares ctime, because tools such as `cp -p` and rsync set mtime to any value. */
static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* A path that is new does not count as a change: the setting that named it caused a reload. */
static bool have_changed(const struct files *before, const struct files *after)
{
    bool has_changed = false;
    KL_EACH(file, after->list) {
        const struct file *old = find(before, file->path);
        if (old && !is_same(&old->status, &file->status)) {
            KL_INFO(SERVER, "%s has changed", file->path);
            has_changed = true;
        }
    }
    return has_changed;
}

struct kl_credential_watch *kl_credential_watch_new(const struct kl_config *config)
{
    struct kl_credential_watch *watch = KL_NEW(struct kl_credential_watch);
    watch->files = examine_all(config);
    return watch;
}

void kl_credential_watch_free(struct kl_credential_watch *watch)
{
    if (watch) {
        files_fini(&watch->files);
        free(watch);
    }
}

bool kl_credential_watch_poll(struct kl_credential_watch *watch, const struct kl_config *config)
{
    struct files before = watch->files;
    watch->files = examine_all(config);
    const bool has_changed = have_changed(&before, &watch->files);
    files_fini(&before);
    if (has_changed) {
        watch->state = CHANGING;
        return false;
    }

    bool must_reload = watch->state == CHANGING;
    if (watch->state == RELOADED && ++watch->polls_since_reload == POLLS_BETWEEN_RETRIES) {
        must_reload = kl_node_tls_was_refused();
        watch->state = UNCHANGED;
    }
    if (must_reload) {
        watch->state = RELOADED;
        watch->polls_since_reload = 0;
    }
    return must_reload;
}
