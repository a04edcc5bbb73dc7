/* Matches names against the status page's searches. */
#include "report/query.h"

#include <strings.h>

bool kl_name_matches(struct kl_str name, struct kl_str search)
{
    for (size_t at = 0; at + search.size <= name.size; at++) {
        if (search.size == 0 || strncasecmp(name.data + at, search.data, search.size) == 0) {
            return true;
        }
    }
    return false;
}
