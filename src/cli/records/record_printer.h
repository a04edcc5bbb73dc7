/* Prints consumed records to standard output, as --format or --json says.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"
#include "klamm/base/buf.h"
#include "klamm/record/reader.h"

struct kl_record_printer {
    int write_errno; /* Of the write that failed, or 0. Nothing is written after it. */

    /* Private. */
    bool is_json;
    bool is_terminal;
    KL_VEC(struct kl_format_part) parts;
    struct kl_buf pending;
};

/* Ends the process if --format is malformed. */
void kl_record_printer_init(struct kl_record_printer *printer, struct kl_cli *cli);
void kl_record_printer_fini(struct kl_record_printer *printer);

/* The output is buffered. */
void kl_record_printer_add(struct kl_record_printer *printer, struct kl_named_partition partition,
                           const struct kl_record *record);

/* Returns whether everything so far has been written. */
bool kl_record_printer_flush(struct kl_record_printer *printer);
