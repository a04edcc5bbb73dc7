/* The fields of struct kl_config, and the steps that build one: kl_config_begin,
 * kl_config_add_property for each key, and then kl_config_finish.
 * Threads: owner only until finished. */
#pragma once

#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "validation/key.h"

/* A key and value that an operator set. */
struct kl_config_property {
    struct kl_property property;
    struct kl_key key;
    struct kl_value value; /* For a key without effect, only the source is filled in. */
};

struct kl_config {
    struct kl_ref ref;
    struct kl_arena arena;
    const char *path;         /* NULL if there was no file. */
    struct kl_config *loaded; /* The snapshot without dynamic settings; NULL if this is that one. */
    struct kl_references *references; /* The loaded snapshot owns it. */
    bool is_client;                   /* It was made from a client's properties. */
    /* Whether finishing it may block to find this machine's canonical name. That holds while the
     * process's own settings are loaded or a change to them is validated, and never on a loop. */
    bool may_look_up_host;

    /* In order of precedence. A key appears at most once in each layer. */
    KL_VEC(struct kl_config_property) properties;
    struct kl_value defaults[KL_SET_COUNT];
    struct kl_value values[KL_SET_COUNT];
    struct kl_node_config node;
    size_t budget_bytes;

    enum kl_setting rejected; /* The setting that kl_config_reject last named. */
};

/* Starts a snapshot with the built-in defaults. If base is given, the defaults that depend on
 * the machine are copied from it instead of being measured again. */
struct kl_config *kl_config_begin(const char *path, const struct kl_config *base);

/* Copies and checks one property, whose references must have been resolved. Add the layers in order
 * of precedence, the highest first. */
KL_MUST_USE enum kl_status kl_config_add_property(struct kl_config *config, enum kl_source source,
                                                  struct kl_property property,
                                                  struct kl_error *error);

/* Resolves the references in a property of the file, and adds it. */
KL_MUST_USE enum kl_status
kl_config_add_static(struct kl_config *config, struct kl_property property, struct kl_error *error);

/* Resolves each setting's effective value, derives the node's description, and checks the rules
 * between settings. */
KL_MUST_USE enum kl_status kl_config_finish(struct kl_config *config, struct kl_error *error);

/* Says where a property was set, such as "server.properties: line 12" or "--override". */
const char *kl_config_location(struct kl_config *config, enum kl_source source, int line);

/* Fails with a message that starts with the setting's name and where it was given. */
enum kl_status kl_config_reject(struct kl_config *config, enum kl_setting id,
                                struct kl_error *error, const char *format, ...) KL_PRINTF(4, 5);

/* The steps of kl_config_finish. */
KL_MUST_USE enum kl_status kl_config_derive_listeners(struct kl_config *config,
                                                      struct kl_error *error);
KL_MUST_USE enum kl_status kl_config_derive_node(struct kl_config *config, struct kl_error *error);
KL_MUST_USE enum kl_status kl_config_cross_check(struct kl_config *config, struct kl_error *error);
