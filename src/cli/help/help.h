/* What is written from the table of commands.
 * Threads: any. */
#pragma once

#include "command.h"

/* A command's help. That of the broker itself also lists the other commands. */
void kl_help_write(struct kl_buf *out, const struct kl_command *command);

/* Lists the commands whose names start with prefix. */
void kl_help_list(struct kl_buf *out, struct kl_str prefix);

/* "klamm topic grow TOPIC --partitions N [OPTION]..." */
void kl_help_synopsis(struct kl_buf *out, const struct kl_command *command);

/* "-b, --bootstrap-server HOST:PORT" */
void kl_help_option(struct kl_buf *out, const struct kl_option *option);

void kl_man_page_write(struct kl_buf *out);
void kl_completion_write(struct kl_buf *out);
