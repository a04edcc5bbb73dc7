#include "environment.h"

#include <ctype.h>

/* What Kafka's start-up scripts read for themselves, besides the names that end in _OPTS. */
static const char *const script_variables[] = {
    "HOME", "VERSION", "DEBUG", "JMX_HOSTNAME", "JMX_PORT", "TOOLS_LOG4J_LOGLEVEL",
};

static bool is_for_scripts(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(script_variables); i++) {
        if (kl_str_is(name, script_variables[i])) {
            return true;
        }
    }
    return kl_str_ends_with(name, KL_STR("_OPTS"));
}

/* One underscore is a dot, two are an underscore, and three a dash. */
static struct kl_str key_of(struct kl_str name, struct kl_arena *arena)
{
    if (kl_str_is(name, "LOG4J_ROOT_LOGLEVEL")) {
        return KL_STR("klamm.logging.level");
    }
    char *key = kl_arena_calloc(arena, name.size + 1, 1);
    size_t size = 0;
    for (size_t at = 0; at < name.size;) {
        size_t run = 0;
        while (run < 3 && at + run < name.size && name.data[at + run] == '_') {
            run++;
        }
        key[size++] = run > 0 ? "._-"[run - 1] : (char)tolower((unsigned char)name.data[at]);
        at += KL_MAX(run, 1);
    }
    return (struct kl_str){ key, size };
}

struct kl_properties kl_environment_properties(char *const *variables, struct kl_arena *arena)
{
    const struct kl_str prefix = KL_STR("KAFKA_");
    size_t most = 0;
    while (variables[most]) {
        most++;
    }
    struct kl_property *items = KL_ARENA_ARRAY(arena, struct kl_property, most);
    size_t count = 0;
    for (; *variables; variables++) {
        struct kl_str value = kl_str_from(*variables);
        struct kl_str name;
        if (!kl_str_split(&value, '=', &name) || !value.data || !kl_str_starts_with(name, prefix)) {
            continue;
        }
        name = (struct kl_str){ name.data + prefix.size, name.size - prefix.size };
        if (name.size > 0 && !is_for_scripts(name)) {
            items[count++] = (struct kl_property){ key_of(name, arena), kl_str_trim(value),
                                                   KL_LINE_ENVIRONMENT };
        }
    }
    return (struct kl_properties){ items, count };
}
