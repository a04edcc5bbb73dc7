/* Parses the XML replies of S3 and STS into a tree. Attributes are ignored.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

struct kl_xml {
    const char *name;
    const char *text; /* Empty if the element has children. */
    struct kl_xml *parent;
    struct kl_xml *first_child;
    struct kl_xml *last_child;
    struct kl_xml *next;
};

/* The tree is allocated in arena. A document type declaration is refused, so no entity expands. */
KL_MUST_USE enum kl_status kl_xml_parse(struct kl_bytes document, struct kl_arena *arena,
                                        const struct kl_xml **root, struct kl_error *error);

/* The first child of that name, or NULL. element may be NULL. */
const struct kl_xml *kl_xml_child(const struct kl_xml *element, const char *name);

/* That child's text, or "" if there is no such child. */
const char *kl_xml_text(const struct kl_xml *element, const char *name);
