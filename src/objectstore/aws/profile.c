/* Parses AWS's shared files, which have sections in brackets and lines of "key = value". */
#include "aws/profile.h"

#include <ctype.h>

#include "http/handle.h"
#include "klamm/base/vec.h"

struct search {
    const char *name;
    struct kl_arena *arena;
    KL_VEC(struct kl_property) found;
};

static struct kl_str without_prefix(struct kl_str text, struct kl_str prefix)
{
    return kl_str_starts_with(text, prefix)
               ? (struct kl_str){ text.data + prefix.size, text.size - prefix.size }
               : text;
}

/* A comment starts with # or ;, at the start of the line or after white space. */
static struct kl_str without_comment(struct kl_str line)
{
    for (size_t i = 0; i < line.size; i++) {
        if ((line.data[i] == '#' || line.data[i] == ';') &&
            (i == 0 || isspace((unsigned char)line.data[i - 1]))) {
            line.size = i;
        }
    }
    return line;
}

static void parse(struct search *search, struct kl_str text)
{
    bool is_in_profile = false;
    /* A key without a value, such as "s3 =", is followed by indented keys of its own. */
    bool is_in_nested_block = false;
    for (struct kl_str raw; kl_str_split(&text, '\n', &raw);) {
        struct kl_str line = kl_str_trim(without_comment(raw));
        struct kl_str before;
        if (line.size == 0 || (is_in_nested_block && line.data != raw.data)) {
            continue;
        }
        if (line.data[0] == '[') {
            kl_str_split(&line, ']', &before);
            const struct kl_str section = kl_str_trim(without_prefix(before, KL_STR("[")));
            is_in_profile =
                kl_str_is(kl_str_trim(without_prefix(section, KL_STR("profile "))), search->name);
            is_in_nested_block = false;
        } else if (is_in_profile && kl_str_split(&line, '=', &before) && line.data) {
            const struct kl_property property = {
                .key = kl_arena_str(search->arena, kl_str_trim(before)),
                .value = kl_arena_str(search->arena, kl_str_trim(line)),
            };
            KL_VEC_PUSH(&search->found, property);
            is_in_nested_block = property.value.size == 0;
        }
    }
}

static enum kl_status read_file(struct search *search, const char *variable, const char *file_name,
                                struct kl_error *error)
{
    const char *given = kl_nonempty_variable(variable);
    const char *home = kl_nonempty_variable("HOME");
    if (!given && !home) {
        return KL_OK;
    }
    const char *path =
        given ? given : kl_arena_format(search->arena, "%s/.aws/%s", home, file_name).data;
    struct kl_str text;
    const enum kl_status status = kl_properties_read_value(path, search->arena, &text, error);
    if (status == KL_OK) {
        parse(search, text);
    }
    /* A service often runs with a home directory that it may not read. */
    const bool is_absent = status == KL_NOT_FOUND || (status == KL_DENIED && !given);
    return is_absent ? KL_OK : status;
}

enum kl_status kl_aws_profile_read(const char *name, struct kl_arena *arena,
                                   struct kl_properties *profile, struct kl_error *error)
{
    name = name ? name : kl_nonempty_variable("AWS_PROFILE");
    struct search search = { .name = name ? name : "default", .arena = arena };
    /* The later entry wins, so the credentials file has precedence. */
    enum kl_status status = read_file(&search, "AWS_CONFIG_FILE", "config", error);
    if (status == KL_OK) {
        status = read_file(&search, "AWS_SHARED_CREDENTIALS_FILE", "credentials", error);
    }
    kl_arena_on_fini(arena, free, search.found.items);
    *profile = (struct kl_properties){ search.found.items, search.found.count };
    return status;
}

const char *kl_aws_profile_get(struct kl_properties profile, const char *key)
{
    const struct kl_property *property = kl_properties_find(profile, kl_str_from(key));
    return property && property->value.size > 0 ? property->value.data : NULL;
}
