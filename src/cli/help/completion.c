/* Generates the completion script for bash from the table of commands. */
#include "help/help.h"

static const char head[] =
    "# Completion for klamm. Written by `klamm --reference bash`.\n"
    "_klamm() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local options='' valued='' paths='' next='' files=''\n"
    "    case \"${COMP_WORDS[*]:1:COMP_CWORD-1} \" in\n";

static const char tail[] =
    "    esac\n"
    "    if [[ \" $valued \" == *\" $before \"* ]]; then\n"
    "        next='' files=''\n"
    "        [[ \" $paths \" != *\" $before \"* ]] || files=1\n"
    "    elif [[ $word == -* ]]; then\n"
    "        next=$options files=''\n"
    "    fi\n"
    "    mapfile -t COMPREPLY < <(compgen ${files:+-f} -W \"$next\" -- \"$word\" | sort -u)\n"
    "}\n"
    "complete -o filenames -F _klamm klamm\n";

static bool is_any(const struct kl_option *option)
{
    return option != NULL;
}

static bool has_value(const struct kl_option *option)
{
    return option->value != NULL;
}

static bool is_path(const struct kl_option *option)
{
    return option->value && strcmp(option->value, "FILE") == 0;
}

static void write_names(struct kl_buf *out, const char *variable, const struct kl_command *command,
                        bool (*is_wanted)(const struct kl_option *))
{
    kl_buf_printf(out, " %s='", variable);
    KL_OPTION_EACH(option, command) {
        if (is_wanted(option)) {
            kl_buf_printf(out, "--%s ", option->name);
        }
        if (is_wanted(option) && option->letter) {
            kl_buf_printf(out, "-%c ", option->letter);
        }
    }
    kl_buf_printf(out, "'");
}

static void write_command(struct kl_buf *out, const struct kl_command *command)
{
    write_names(out, "options", command, is_any);
    write_names(out, "valued", command, has_value);
    write_names(out, "paths", command, is_path);
    kl_buf_printf(out, "%s ;;\n",
                  command->operands && strstr(command->operands, "FILE") ? " files=1" : "");
}

/* The words that can follow prefix in a command's name. */
static void write_next(struct kl_buf *out, struct kl_str prefix)
{
    kl_buf_printf(out, " next='");
    KL_COMMAND_EACH(command) {
        if (*command->name && kl_str_starts_with(kl_str_from(command->name), prefix)) {
            const char *word = command->name + prefix.size;
            kl_buf_printf(out, "%.*s ", (int)strcspn(word, " "), word);
        }
    }
    kl_buf_printf(out, "'");
}

void kl_completion_write(struct kl_buf *out)
{
    kl_buf_printf(out, "%s", head);
    struct kl_str last_family = KL_STR_NULL;
    KL_COMMAND_EACH(command) {
        const char *space = strchr(command->name, ' ');
        const struct kl_str family = { command->name,
                                       space ? (size_t)(space + 1 - command->name) : 0 };
        if (space && !kl_str_equal(family, last_family)) {
            kl_buf_printf(out, "    '%.*s')", KL_STR_ARG(family));
            write_next(out, family);
            kl_buf_printf(out, " ;;\n");
            last_family = family;
        }
        if (*command->name) {
            kl_buf_printf(out, "    '%s '*)", command->name);
            write_command(out, command);
        }
    }
    kl_buf_printf(out, "    ' ')");
    write_next(out, KL_STR(""));
    write_command(out, kl_broker_commands);
    kl_buf_printf(out, "    *)");
    write_command(out, kl_broker_commands);
    kl_buf_printf(out, "%s", tail);
}
