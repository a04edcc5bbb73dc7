/* A debug bundle while it is being written, and the ways of adding a part to it. A part that cannot
 * be collected is noted in the index, and is no error.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "debug/redaction.h"
#include "debug/tarball.h"

/* Of a longer part, only the end is kept. */
#define KL_MAX_PART_BYTES (32 * KL_MIB)

struct kl_bundle {
    struct kl_cli *cli;
    struct kl_tarball tarball;
    struct kl_redaction redaction;
    struct kl_buf index;
    size_t part_count;
};

/* Redacts contents, adds them under that name, and frees them. */
void kl_bundle_add(struct kl_bundle *bundle, const char *name, struct kl_buf *contents);

/* Adds a line to the index. */
void kl_bundle_note(struct kl_bundle *bundle, const char *format, ...) KL_PRINTF(2, 3);

/* Appends the last whole lines of a file, up to KL_MAX_PART_BYTES. Returns errno, or 0. */
int kl_bundle_read_end(int fd, struct kl_buf *out);

/* Runs a program, of which argv[0] is the path or the name, and appends its output to out. Its
 * errors and its exit status go to the index under name. Returns the status, or -1 if it did not
 * start or did not end in time. */
int kl_bundle_run(struct kl_bundle *bundle, const char *name, struct kl_str_array argv,
                  struct kl_buf *out);

/* Adds what the cluster says of itself, and returns whether a broker answered. */
bool kl_bundle_add_cluster(struct kl_bundle *bundle);

/* Adds this machine's node: its settings, directories, metrics and log. */
void kl_bundle_add_node(struct kl_bundle *bundle, struct kl_properties settings);

/* The start of a command line that runs this program with these space-separated words. */
struct kl_str_array kl_bundle_own_command(struct kl_arena *arena, const char *words);
