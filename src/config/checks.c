#include "checks.h"

enum kl_status kl_check_not_zero(struct kl_str text, struct kl_error *error)
{
    int64_t number;
    if (kl_str_to_i64(text, &number) && number == 0) {
        return kl_fail(error, KL_INVALID, "must not be 0");
    }
    return KL_OK;
}
