/* Generates the --help text from the table of commands. */
#include "help/help.h"

#define LINE_WIDTH 80
#define TERM_WIDTH 27

/* Appends text with word wrapping, starting at column. */
static void write_wrapped(struct kl_buf *out, const char *text, size_t column, size_t indent)
{
    struct kl_str rest = kl_str_from(text);
    for (struct kl_str word; kl_str_split(&rest, ' ', &word);) {
        if (column > 0 &&
            (word.data == text ? column >= indent : column + 1 + word.size > LINE_WIDTH)) {
            kl_buf_printf(out, "\n");
            column = 0;
        }
        const size_t space = column > indent ? 1 : indent - column;
        kl_buf_printf(out, "%*s%.*s", (int)space, "", KL_STR_ARG(word));
        column += space + word.size;
    }
    kl_buf_printf(out, "\n");
}

void kl_help_synopsis(struct kl_buf *out, const struct kl_command *command)
{
    kl_buf_printf(out, "klamm%s%s", *command->name ? " " : "", command->name);
    if (command->operands) {
        kl_buf_printf(out, " %s", command->operands);
    }
    KL_OPTION_EACH(option, command) {
        if (option->is_required) {
            kl_buf_printf(out, " --%s %s", option->name, option->value);
        }
    }
    kl_buf_printf(out,
                  command == kl_broker_commands ? " [--override key=value]..." : " [OPTION]...");
}

void kl_help_option(struct kl_buf *out, const struct kl_option *option)
{
    if (option->letter) {
        kl_buf_printf(out, "-%c, ", option->letter);
    }
    kl_buf_printf(out, "--%s%s%s", option->name, option->value ? " " : "",
                  option->value ? option->value : "");
}

void kl_help_list(struct kl_buf *out, struct kl_str prefix)
{
    kl_buf_printf(out, "Commands, each with its own --help:\n");
    KL_COMMAND_EACH(command) {
        if (*command->name && kl_str_starts_with(kl_str_from(command->name), prefix)) {
            kl_buf_printf(out, "  %s", command->name);
            write_wrapped(out, command->summary, strlen(command->name) + 2, TERM_WIDTH);
        }
    }
}

static void write_options(struct kl_buf *out, const struct kl_command *command)
{
    kl_buf_printf(out, "\nOptions:\n");
    KL_OPTION_EACH(option, command) {
        const size_t start = out->size;
        kl_buf_printf(out, "  ");
        kl_help_option(out, option);
        write_wrapped(out, option->help, out->size - start, TERM_WIDTH);
    }
}

void kl_help_write(struct kl_buf *out, const struct kl_command *command)
{
    const bool is_top = command == kl_broker_commands;
    kl_buf_printf(out, "Usage: ");
    kl_help_synopsis(out, command);
    kl_buf_printf(out, is_top ? "\n       klamm COMMAND [OPTION]...\n\n" : "\n\n");
    write_wrapped(out, command->summary, 0, 0);
    if (command->details) {
        write_wrapped(out, command->details, 0, 0);
    }
    write_options(out, command);
    if (is_top) {
        kl_buf_printf(out, "\n");
        kl_help_list(out, KL_STR(""));
        kl_buf_printf(out, "\nExit status:\n");
        for (enum kl_exit status = 0; status < KL_EXIT_COUNT; status++) {
            kl_buf_printf(out, "  %d  %s\n", status, kl_exit_meaning(status));
        }
    }
    kl_buf_printf(out, "\nExamples:\n");
    for (size_t i = 0; i < KL_MAX_EXAMPLES && command->examples[i]; i++) {
        kl_buf_printf(out, "  klamm %s\n", command->examples[i]);
    }
}
