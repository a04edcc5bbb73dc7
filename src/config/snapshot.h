/* The inside of a struct kl_config, and the steps that build one: kl_config_begin,
 * kl_config_add_property for each key, then kl_config_finish.
 * Threads: owner only until finished. */
#pragma once

#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "validation/key.h"

/* A key that an operator gave. */
struct kl_config_property {
    struct kl_property property;
    struct kl_key key;
    struct kl_value value; /* For a key without effect, only the source is filled in. */
};

struct kl_config {
    struct kl_ref ref;
    struct kl_arena arena;
    const char *path;         /* NULL if there was no file. */
    struct kl_config *loaded; /* The version without dynamic layers; NULL if this is it. */
    bool is_client;           /* It was made from a client's properties. */

    /* The top layer first; a key appears once in each. */
    KL_VEC(struct kl_config_property) properties;
    struct kl_value defaults[KL_SET_COUNT];
    struct kl_value values[KL_SET_COUNT];
    struct kl_node_config node;

    enum kl_setting rejected; /* The setting that kl_config_reject last named. */
};

/* A version with the built-in defaults. Those that were measured come from base, if given. */
struct kl_config *kl_config_begin(const char *path, const struct kl_config *base);

/* Copies and checks one key. Layers are added from the top down. */
KL_MUST_USE enum kl_status kl_config_add_property(struct kl_config *config, enum kl_source source,
                                                  struct kl_property property,
                                                  struct kl_error *error);

/* Settles each value, derives the node and applies the rules that span settings. */
KL_MUST_USE enum kl_status kl_config_finish(struct kl_config *config, struct kl_error *error);

/* Such as "server.properties: line 12", "--override" or "the cluster's defaults". */
const char *kl_config_location(struct kl_config *config, enum kl_source source, int line);

/* Fails with a message that starts with the setting's name and where it was given. */
enum kl_status kl_config_reject(struct kl_config *config, enum kl_setting id,
                                struct kl_error *error, const char *format, ...) KL_PRINTF(4, 5);

/* The steps of kl_config_finish. */
KL_MUST_USE enum kl_status kl_config_derive_listeners(struct kl_config *config,
                                                      struct kl_error *error);
KL_MUST_USE enum kl_status kl_config_derive_node(struct kl_config *config, struct kl_error *error);
KL_MUST_USE enum kl_status kl_config_cross_check(struct kl_config *config, struct kl_error *error);
