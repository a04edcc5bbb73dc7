/* Generates the help, the man page and the completion script from the table of commands.
 * Threads: any. */
#pragma once

#include "command.h"

/* Appends a command's help. The help of the broker itself also lists the other commands. */
void kl_help_write(struct kl_buf *out, const struct kl_command *command);

/* Lists the commands whose names start with prefix. */
void kl_help_list(struct kl_buf *out, struct kl_str prefix);

/* Appends a line such as "klamm topic grow TOPIC --partitions N [OPTION]...". */
void kl_help_synopsis(struct kl_buf *out, const struct kl_command *command);

/* Appends an option's forms, such as "-b, --bootstrap-server HOST:PORT". */
void kl_help_option(struct kl_buf *out, const struct kl_option *option);

void kl_man_page_write(struct kl_buf *out);
void kl_completion_write(struct kl_buf *out);
