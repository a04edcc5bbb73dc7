/* What the tests of the settings share. */
#pragma once

#include "klamm/config/describe.h"
#include "unit.h"

struct loaded {
    struct kl_config *config; /* NULL after a failure. */
    struct kl_error error;
    char log[4096];
};

/* Loads text as the file "server.properties" (or no file, if NULL), with one optional override. */
struct loaded load(const char *text, const char *override);

/* Lives until the test ends. */
struct kl_properties properties(const char *text);

/* NULL if there is none. */
const struct kl_config_entry *find_entry(struct kl_config_entries entries, const char *name);

#define ck_assert_has(text, part) \
    ck_assert_msg(strstr((text), (part)), "\"%s\" lacks \"%s\"", (text), (part))
