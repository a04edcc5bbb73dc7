#include "fixture.h"

#include <stdio.h>
#include <unistd.h>

#include "klamm/base/file.h"
#include "klamm/base/vec.h"

struct loaded load(const char *text, const char *override)
{
    const char *path = text ? "server.properties" : NULL;
    ck_assert_int_eq(chdir(unit_scratch_dir()), 0);
    if (text) {
        ck_assert_ok(kl_path_replace(path, kl_str_bytes(kl_str_from(text)), NULL));
    }
    FILE *log = tmpfile();
    const int saved = dup(STDERR_FILENO);
    ck_assert(log && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);

    struct loaded loaded = { 0 };
    const enum kl_status status =
        kl_config_load(path, &override, override ? 1 : 0, &loaded.config, &loaded.error);

    ck_assert(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0);
    ck_assert_int_ge(pread(fileno(log), loaded.log, sizeof(loaded.log) - 1, 0), 0);
    ck_assert_int_eq(fclose(log), 0);
    ck_assert((status == KL_OK) == (loaded.config != NULL));
    return loaded;
}

struct kl_properties properties(const char *text)
{
    static struct kl_arena arena;
    struct kl_properties parsed;
    ck_assert_ok(kl_properties_parse(kl_str_bytes(kl_str_from(text)), &arena, &parsed, NULL));
    return parsed;
}

const struct kl_config_entry *find_entry(struct kl_config_entries entries, const char *name)
{
    KL_EACH(entry, entries) {
        if (kl_str_is(entry->name, name)) {
            return entry;
        }
    }
    return NULL;
}
