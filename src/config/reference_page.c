/* Generates the reference page of all settings, in Markdown. */

#include "klamm/config/describe.h"
#include "validation/value.h"

static const char introduction[] =
    "# Settings\n"
    "\n"
    "Every setting that takes effect. [configuration.md](configuration.md) says how to give and\n"
    "change them. `scripts/generate-docs` writes this page from `src/config/settings`.\n"
    "\n"
    "**Live** says whether the admin API can change a setting without a restart: for one "
    "*broker*,\n"
    "also as the *cluster*'s default, or for a *topic*.\n";

static void append_default(struct kl_buf *out, const char *text, const char *condition)
{
    if (text) {
        const char *quote = *text ? "`" : "";
        kl_buf_printf(out, " %s%s%s%s", quote, *text ? text : "empty", quote, condition);
    }
}

static void append_allowed(struct kl_buf *out, const struct kl_setting_row *row)
{
    const size_t before = out->size;
    if (row->only_default) {
        kl_buf_printf(out, "only the default, since %s", row->only_default);
    } else {
        kl_setting_allowed(row, out);
    }
    if (out->size == before) {
        const char *single = row->type == KL_TYPE_PASSWORD ? "a secret" : "text";
        kl_buf_printf(out, "%s", row->type == KL_TYPE_LIST ? "a list" : single);
    }
}

static void append_row(struct kl_buf *out, const struct kl_setting_row *row)
{
    static const char *const changes[] = {
        [KL_STATIC] = "no",
        [KL_PER_BROKER] = "broker",
        [KL_CLUSTER_WIDE] = "cluster",
    };
    static const char *const prefixes[] = {
        [KL_NO_PREFIX] = "",
        [KL_BY_LISTENER] = " May be set for one listener.",
        [KL_BY_MECHANISM] = " May be set for one listener and mechanism.",
    };

    kl_buf_printf(out, "| `%s` | %s%s", row->name, row->help, prefixes[row->prefix]);
    if (row->topic_name) {
        kl_buf_printf(out, " For a topic: `%s`.", row->topic_name);
    }
    kl_buf_printf(out, " |");
    append_default(out, row->default_without_file, " with no file, else");
    append_default(out, row->default_value, "");
    kl_buf_printf(out, " | ");
    append_allowed(out, row);
    kl_buf_printf(out, " | %s |\n", row->topic_only ? "topic" : changes[row->change]);
}

void kl_settings_document(struct kl_buf *out)
{
    kl_buf_printf(out, "%s", introduction);
    const char *section = "";
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        if (row->internal) {
            continue;
        }
        if (strcmp(row->section, section) != 0) {
            section = row->section;
            kl_buf_printf(out,
                          "\n## %s\n\n| Setting | Meaning | Default | Allowed | Live |\n"
                          "|---|---|---|---|---|\n",
                          section);
        }
        append_row(out, row);
    }
}
