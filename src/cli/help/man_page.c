/* Generates the man page klamm(1), in roff, from the table of commands. */
#include "help/help.h"

static const char head[] =
    ".TH KLAMM 1 \"\" \"Klamm " KL_VERSION "\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\nklamm \\- a Kafka-compatible broker and its tools\n"
    ".SH SYNOPSIS\n"
    "\\fBklamm\\fR [\\fIFILE\\fR] [\\fB\\-\\-override\\fR \\fIkey=value\\fR]...\n"
    ".br\n\\fBklamm\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR]...\n"
    ".SH DESCRIPTION\n";

static const char tail[] =
    ".SH FILES\n"
    ".TP\n.I /etc/klamm/server.properties\nThe settings of the packaged service.\n"
    ".TP\n.I /var/lib/klamm\nIts data.\n"
    ".TP\n.I /usr/share/doc/klamm\nThe manual, and example settings.\n";

static void write_line(struct kl_buf *out, const char *text)
{
    kl_buf_printf(out, "\\&");
    for (; *text; text++) {
        const char *special = *text == '-'    ? "\\-"
                              : *text == '\\' ? "\\e"
                              : *text == '\'' ? "\\(aq"
                                              : NULL;
        kl_buf_append(out, special ? special : text, special ? strlen(special) : 1);
    }
    kl_buf_printf(out, "\n");
}

static void write_options(struct kl_buf *out, const struct kl_option *options, size_t most)
{
    for (size_t i = 0; i < most && options[i].name; i++) {
        struct kl_buf term = { 0 };
        kl_help_option(&term, &options[i]);
        kl_buf_printf(out, ".TP\n.B\n");
        write_line(out, (const char *)term.data);
        write_line(out, options[i].help);
        kl_buf_fini(&term);
    }
}

static void write_body(struct kl_buf *out, const struct kl_command *command)
{
    write_line(out, command->summary);
    if (command->details) {
        write_line(out, command->details);
    }
    write_options(out, command->options, KL_MAX_OPTIONS);
    kl_buf_printf(out, ".PP\n.RS\n.EX\n");
    for (size_t i = 0; i < KL_MAX_EXAMPLES && command->examples[i]; i++) {
        kl_buf_printf(out, "klamm ");
        write_line(out, command->examples[i]);
    }
    kl_buf_printf(out, ".EE\n.RE\n");
}

void kl_man_page_write(struct kl_buf *out)
{
    kl_buf_printf(out, "%s", head);
    write_body(out, kl_broker_commands);
    kl_buf_printf(out, ".SH COMMANDS\nThose that talk to a cluster share these options.\n");
    write_options(out, kl_shared_options, KL_ANY_NUMBER);
    KL_COMMAND_EACH(command) {
        if (command != kl_broker_commands) {
            struct kl_buf synopsis = { 0 };
            kl_help_synopsis(&synopsis, command);
            kl_buf_printf(out, ".SS\n");
            write_line(out, (const char *)synopsis.data);
            write_body(out, command);
            kl_buf_fini(&synopsis);
        }
    }
    kl_buf_printf(out, ".SH EXIT STATUS\n");
    for (enum kl_exit status = 0; status < KL_EXIT_COUNT; status++) {
        kl_buf_printf(out, ".TP\n.B %d\n", status);
        write_line(out, kl_exit_meaning(status));
    }
    kl_buf_printf(out, "%s", tail);
}
