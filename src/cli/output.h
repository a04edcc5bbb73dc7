/* Prints a command's results. A command describes them once, as JSON values, which become
 * aligned text or, with --json, the members of one document. Each function consumes the value
 * that it is given.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/base/json.h"

/* Prints a table. rows is an array of objects with the same keys, which become the column
 * headings. The rows are sorted by their first sort_keys columns. if_empty is printed in place
 * of an empty table, and may be NULL. */
void kl_output_table(struct kl_cli *cli, const char *name, json_t *rows, size_t sort_keys,
                     const char *if_empty);

/* Prints an object, with a line for each member. */
void kl_output_key_values(struct kl_cli *cli, json_t *facts);

/* Reports a completed action: prints the sentence or, with --json, appends item to the array of
 * that name. */
void kl_output_done(struct kl_cli *cli, const char *name, json_t *item, const char *format, ...)
    KL_PRINTF(4, 5);

/* Prints a remark for a human reader, which --json leaves out. */
void kl_output_note(struct kl_cli *cli, const char *format, ...) KL_PRINTF(2, 3);

/* Prints an object on its own line at once, for results that may not fit in memory. */
void kl_output_stream(struct kl_cli *cli, const char *indent, json_t *item);

/* Prints the document, and reports a failure to write anything so far. */
void kl_output_finish(struct kl_cli *cli);

/* Appends a number of bytes with its unit, such as "1.5 GiB". */
void kl_output_size(struct kl_buf *out, double size);

/* Appends text with its control characters escaped. */
void kl_output_escape(struct kl_buf *out, struct kl_str text);

#define KL_JSON_IDS(array) kl_json_ids((array).items, (array).count)

/* Appends two lower-case hexadecimal digits for each byte. */
void kl_output_hex(struct kl_buf *out, struct kl_bytes bytes);
