/* Adds what this machine knows of its node to a debug bundle. Only the HTTP pages need the node to
 * run. No segment of a topic is opened. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "client/position.h"
#include "commands/broker.h"
#include "debug/http_parts.h"
#include "klamm/base/file.h"

static const char *const system_files[] = {
    "/etc/os-release",
    "/proc/version",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/vmstat",
    "/proc/diskstats",
    "/proc/mounts",
    "/proc/pressure/cpu",
    "/proc/pressure/io",
    "/proc/pressure/memory",
    "/proc/net/sockstat",
    "/proc/net/netstat",
    "/proc/sys/fs/file-nr",
    "/proc/sys/net/core/somaxconn",
    "/sys/fs/cgroup/cpu.max",
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory.events",
};

/* Returns errno, or 0. */
static int read_end(const char *path, struct kl_buf *out)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return errno;
    }
    const int fault = kl_bundle_read_end(fd, out);
    close(fd);
    return fault;
}

static void append_file(struct kl_buf *out, const char *path)
{
    kl_buf_printf(out, "==> %s <==\n", path);
    const int fault = read_end(path, out);
    kl_buf_printf(out, "%s\n", fault != 0 ? strerror(fault) : "");
}

static void add_system(struct kl_bundle *bundle)
{
    struct kl_buf text = { 0 };
    for (size_t i = 0; i < KL_COUNT_OF(system_files); i++) {
        append_file(&text, system_files[i]);
    }
    kl_bundle_add(bundle, "node/system.txt", &text);
}

static void add_log(struct kl_bundle *bundle, const char *name, struct kl_buf *text)
{
    kl_redact_secrets(&bundle->redaction, text);
    kl_bundle_add(bundle, name, text);
}

static void add_logs(struct kl_bundle *bundle)
{
    struct kl_arena *arena = bundle->cli->arena;
    const struct kl_str_array paths = kl_cli_values(bundle->cli, "log");
    for (size_t i = 0; i < paths.count; i++) {
        struct kl_buf text = { 0 };
        const char *name = kl_arena_format(arena, "node/log-%zu.txt", i + 1).data;
        const int fault = read_end(paths.items[i].data, &text);
        /* Segments are named *.log too, and every batch has zero bytes in its header. */
        if (fault != 0 || memchr(kl_buf_str(&text).data, '\0', text.size)) {
            const char *cause = fault != 0 ? strerror(fault) : "it is not text";
            kl_cli_problem(bundle->cli, KL_EXIT_FAILED, "%s is left out: %s", paths.items[i].data,
                           cause);
            kl_bundle_note(bundle, "%s: left out: %s", name, cause);
            kl_buf_fini(&text);
        } else {
            kl_bundle_note(bundle, "%s: the end of %s", name, paths.items[i].data);
            add_log(bundle, name, &text);
        }
    }
    if (paths.count == 0) {
        struct kl_str words[] = { KL_STR("journalctl"), KL_STR("--unit=klamm"), KL_STR("--quiet"),
                                  KL_STR("--lines=100000"), KL_STR("--no-pager") };
        struct kl_buf text = { 0 };
        kl_bundle_run(bundle, "node/journal.txt",
                      (struct kl_str_array){ words, KL_COUNT_OF(words) }, &text);
        if (text.size > 0) {
            add_log(bundle, "node/journal.txt", &text);
        } else {
            kl_cli_warn("the journal has no log of the node; name a log file with --log");
        }
        kl_buf_fini(&text);
    }
}

static void add_check(struct kl_bundle *bundle)
{
    struct kl_cli *cli = bundle->cli;
    struct kl_str_array argv = kl_bundle_own_command(cli->arena, "check");
    const struct kl_str_array overrides = kl_cli_values(cli, "override");
    KL_EACH(override, overrides) {
        *kl_str_push(cli->arena, &argv) =
            kl_arena_format(cli->arena, "--override=%s", override->data);
    }
    *kl_str_push(cli->arena, &argv) = KL_STR("--");
    KL_EACH(file, cli->operands) {
        *kl_str_push(cli->arena, &argv) = *file;
    }
    struct kl_buf text = { 0 };
    kl_bundle_run(bundle, "node/check.txt", argv, &text);
    add_log(bundle, "node/check.txt", &text);
}

/* These hold only ids, epochs and offsets. */
static bool is_state_file(const char *name)
{
    return strcmp(name, "meta.properties") == 0 || strcmp(name, "quorum-state") == 0 ||
           kl_str_ends_with(kl_str_from(name), KL_STR("-checkpoint"));
}

struct directory_report {
    struct kl_buf listing;
    struct kl_buf state;
};

static void list_entry(struct directory_report *report, struct kl_arena *arena, const char *path,
                       const char *name)
{
    struct kl_path_info info;
    struct kl_error error;
    if (kl_path_stat(path, &info, &error) != KL_OK) {
        kl_buf_printf(&report->listing, "%s\n", error.message);
        return;
    }
    kl_buf_printf(&report->listing, "%.*s %12" PRId64 " %s%s\n",
                  KL_STR_ARG(kl_timestamp_format(arena, info.modified_ms)), info.size, path,
                  info.is_directory ? "/" : "");
    if (!info.is_directory && is_state_file(name) && report->state.size < KL_MAX_PART_BYTES) {
        append_file(&report->state, path);
    }
}

static void list_directory(struct directory_report *report, const char *path, int levels)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing entries = { 0 };
    struct kl_error error;
    if (kl_dir_list(path, &arena, &entries, &error) != KL_OK) {
        kl_buf_printf(&report->listing, "%s\n", error.message);
    }
    for (size_t i = 0; i < entries.count && report->listing.size < KL_MAX_PART_BYTES; i++) {
        const struct kl_dir_entry *entry = &entries.items[i];
        const char *inner = kl_arena_format(&arena, "%s/%s", path, entry->name).data;
        list_entry(report, &arena, inner, entry->name);
        if (entry->is_directory && levels > 1) {
            list_directory(report, inner, levels - 1);
        }
    }
    kl_arena_fini(&arena);
}

static void add_directories(struct kl_bundle *bundle, const struct kl_node_config *node)
{
    struct directory_report report = { 0 };
    list_directory(&report, node->metadata_log_dir, 2);
    KL_EACH(path, node->log_dirs) {
        if (strcmp(*path, node->metadata_log_dir) != 0) {
            list_directory(&report, *path, 2);
        }
    }
    kl_bundle_add(bundle, "node/files.txt", &report.listing);
    kl_bundle_add(bundle, "node/checkpoints.txt", &report.state);
}

/* A decoded record shows no keys, hashes or secret settings. One that cannot be decoded would be
 * shown in hexadecimal, and is dropped. */
static void add_metadata_log(struct kl_bundle *bundle, const struct kl_node_config *node)
{
    struct kl_arena *arena = bundle->cli->arena;
    struct kl_str_array argv = kl_bundle_own_command(arena, "dump --metadata --quiet --json --");
    *kl_str_push(arena, &argv) =
        kl_arena_format(arena, "%s/__cluster_metadata-0", node->metadata_log_dir);
    struct kl_buf all = { 0 };
    struct kl_buf decoded = { 0 };
    kl_bundle_run(bundle, "node/metadata-log.jsonl", argv, &all);
    struct kl_str rest = kl_buf_str(&all);
    for (struct kl_str line; kl_str_split(&rest, '\n', &line) && rest.data;) {
        json_t *record = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
        if (record && !json_object_get(record, "value")) {
            kl_buf_append(&decoded, line.data, line.size + 1);
        }
        json_decref(record);
    }
    kl_buf_fini(&all);
    kl_bundle_add(bundle, "node/metadata-log.jsonl", &decoded);
}

void kl_bundle_add_node(struct kl_bundle *bundle, struct kl_properties settings)
{
    struct kl_buf text = { 0 };
    kl_redaction_write_properties(settings, &text);
    kl_bundle_add(bundle, "node/server.properties", &text);
    add_system(bundle);
    add_logs(bundle);
    add_check(bundle);
    struct kl_findings findings = { 0 };
    struct kl_config *config = kl_cli_inspect_config(bundle->cli, &findings);
    kl_findings_fini(&findings);
    if (!config) {
        kl_bundle_note(bundle, "The settings do not say where the node's directories are.");
        return;
    }
    kl_bundle_add_http(bundle, config);
    add_metadata_log(bundle, kl_config_node(config));
    add_directories(bundle, kl_config_node(config));
    kl_config_release(config);
}
