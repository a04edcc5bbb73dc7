/* Collects the blockers and warnings that the checks of a node's settings find. */
#include "klamm/config/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void kl_findings_fini(struct kl_findings *findings)
{
    KL_VEC_FINI(&findings->list);
    findings->blocker_count = 0;
}

bool kl_findings_has(const struct kl_findings *findings, const char *message)
{
    KL_EACH(finding, findings->list) {
        if (strcmp(finding->error.message, message) == 0) {
            return true;
        }
    }
    return false;
}

static void add(struct kl_findings *findings, enum kl_status status, const char *format,
                va_list arguments) KL_PRINTF(3, 0);

static void add(struct kl_findings *findings, enum kl_status status, const char *format,
                va_list arguments)
{
    struct kl_finding finding = { .status = status };
    (void)vsnprintf(finding.error.message, sizeof(finding.error.message), format, arguments);
    if (!kl_findings_has(findings, finding.error.message)) {
        KL_VEC_PUSH(&findings->list, finding);
        findings->blocker_count += status != KL_OK;
    }
}

void kl_findings_block(struct kl_findings *findings, enum kl_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(findings, status, format, arguments);
    va_end(arguments);
}

void kl_findings_warn(struct kl_findings *findings, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(findings, KL_OK, format, arguments);
    va_end(arguments);
}

bool kl_findings_record(struct kl_findings *findings, enum kl_status status,
                        const struct kl_error *error)
{
    if (status != KL_OK) {
        kl_findings_block(findings, status, "%s", error->message);
    }
    return status == KL_OK;
}

enum kl_status kl_findings_finish(struct kl_findings *findings, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    KL_EACH(finding, findings->list) {
        if (status == KL_OK && finding->status != KL_OK) {
            status = kl_fail(error, finding->status, "%s", finding->error.message);
        }
    }
    kl_findings_fini(findings);
    return status;
}
