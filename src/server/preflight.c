/* Checks a node's security settings and dynamic configs before it serves. */
#include "klamm/server/preflight.h"

#include "klamm/config/dynamic.h"
#include "klamm/metadata/properties.h"
#include "klamm/net/security.h"
#include "klamm/security/scram.h"

enum kl_status kl_preflight_security(struct kl_config *config, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    if (kl_config_node(config)->is_controller) {
        struct kl_arena scratch = { 0 };
        struct kl_scram_credentials users = { 0 };
        status = kl_scram_parse_initial(kl_config_text(config, KL_SET_SCRAM_INITIAL_CREDENTIALS),
                                        &scratch, &users, error);
        kl_arena_fini(&scratch);
    }
    return status == KL_OK ? kl_socket_server_check_security(config, NULL, error) : status;
}

enum kl_status kl_preflight_dynamic(const struct kl_config *config, const struct kl_image *image,
                                    struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    const struct kl_properties cluster =
        kl_config_image_properties(kl_image_broker_config(image, -1), &scratch);
    const struct kl_properties own = kl_config_image_properties(
        kl_image_broker_config(image, kl_config_node(config)->id), &scratch);

    struct kl_error cause;
    enum kl_status status = kl_config_check_stored(config, cluster, &cause);
    if (status == KL_OK) {
        status = kl_config_check_stored(config, own, &cause);
    }
    if (status == KL_OK && own.count > 0) {
        struct kl_config *merged = NULL;
        if (kl_config_try_dynamic(config, cluster, own, &merged, NULL) != KL_OK) {
            merged = kl_config_with_dynamic(config, cluster, own);
        }
        status = kl_socket_server_check_security(merged, config, &cause);
        kl_config_release(merged);
    }
    kl_arena_fini(&scratch);
    if (status != KL_OK) {
        kl_fail(error, status,
                "a dynamic setting cannot be honoured (to start without it, list its key in "
                "klamm.skipped.dynamic.keys): %s",
                cause.message);
    }
    return status;
}
