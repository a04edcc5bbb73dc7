/* Checks a node's security settings and dynamic configs before it serves. */
#include "klamm/server/preflight.h"

#include "klamm/base/logging.h"
#include "klamm/config/dynamic.h"
#include "klamm/metadata/properties.h"
#include "klamm/net/security.h"
#include "klamm/security/scram.h"

void kl_preflight_inspect_security(struct kl_config *config, struct kl_findings *findings)
{
    if (kl_config_node(config)->is_controller) {
        struct kl_arena scratch = { 0 };
        struct kl_scram_credentials users = { 0 };
        struct kl_error error;
        const char *text = kl_config_text(config, KL_SET_SCRAM_INITIAL_CREDENTIALS);
        kl_findings_record(findings, kl_scram_parse_initial(text, &scratch, &users, &error),
                           &error);
        kl_arena_fini(&scratch);
    }
    kl_socket_server_check_security(config, NULL, findings);
}

void kl_preflight_inspect_dynamic(const struct kl_config *config, const struct kl_image *image,
                                  struct kl_findings *findings)
{
    struct kl_arena scratch = { 0 };
    const struct kl_properties cluster =
        kl_config_image_properties(kl_image_broker_config(image, -1), &scratch);
    const struct kl_properties own = kl_config_image_properties(
        kl_image_broker_config(image, kl_config_node(config)->id), &scratch);

    struct kl_findings found = { 0 };
    kl_config_check_stored(config, cluster, &found);
    kl_config_check_stored(config, own, &found);
    kl_config_read_providers(config, cluster, own);
    if (own.count > 0) {
        struct kl_config *merged = NULL;
        if (kl_config_try_dynamic(config, cluster, own, &merged, NULL) != KL_OK) {
            merged = kl_config_with_dynamic(config, cluster, own);
        }
        kl_socket_server_check_security(merged, config, &found);
        kl_config_release(merged);
    }
    KL_EACH(finding, found.list) {
        if (finding->status == KL_OK) {
            kl_findings_warn(findings, "%s", finding->error.message);
        } else if (!kl_findings_has(findings, finding->error.message)) {
            kl_findings_block(findings, finding->status,
                              "a dynamic setting cannot be honoured (to start without it, list "
                              "its key in klamm.skipped.dynamic.keys): %s",
                              finding->error.message);
        }
    }
    kl_findings_fini(&found);
    kl_arena_fini(&scratch);
}

enum kl_status kl_preflight_report(struct kl_findings *findings, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    size_t blockers_left = findings->blocker_count;
    KL_EACH(finding, findings->list) {
        if (finding->status == KL_OK) {
            KL_WARN(CONFIG, "%s", finding->error.message);
        } else if (--blockers_left > 0) {
            KL_ERROR(CONFIG, "%s", finding->error.message);
        } else {
            status = kl_fail(error, finding->status, "%s", finding->error.message);
        }
    }
    kl_findings_fini(findings);
    return status;
}

enum kl_status kl_preflight_security(struct kl_config *config, struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    kl_preflight_inspect_security(config, &findings);
    return kl_preflight_report(&findings, error);
}

enum kl_status kl_preflight_dynamic(const struct kl_config *config, const struct kl_image *image,
                                    struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    kl_preflight_inspect_dynamic(config, image, &findings);
    return kl_preflight_report(&findings, error);
}
