/* Adds parts to a debug bundle, and runs the programs that print them. */
#include "debug/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/admin_client.h"
#include "klamm/base/clock.h"

/* A program gets this many times --timeout, since a command may wait for several brokers. */
#define RUN_TIMEOUTS 4
#define WAIT_POLL_MS 5
#define READ_BYTES (64 * KL_KIB)

void kl_bundle_add(struct kl_bundle *bundle, const char *name, struct kl_buf *contents)
{
    kl_redact(&bundle->redaction, contents);
    kl_tarball_add(&bundle->tarball,
                   kl_arena_format(bundle->cli->arena, "klamm-bundle/%s", name).data,
                   kl_buf_bytes(contents));
    kl_buf_fini(contents);
    bundle->part_count++;
}

void kl_bundle_note(struct kl_bundle *bundle, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    kl_buf_vprintf(&bundle->index, format, args);
    va_end(args);
    kl_buf_printf(&bundle->index, "\n");
}

int kl_bundle_read_end(int fd, struct kl_buf *out)
{
    /* A file in /proc has no size, and a pipe cannot seek. */
    bool is_cut = lseek(fd, 0, SEEK_END) > (off_t)KL_MAX_PART_BYTES;
    (void)lseek(fd, is_cut ? -(off_t)KL_MAX_PART_BYTES : 0, is_cut ? SEEK_END : SEEK_SET);
    struct kl_buf text = { 0 };
    ssize_t size;
    while ((size = read(fd, kl_buf_reserve(&text, READ_BYTES), READ_BYTES)) > 0) {
        text.size += (size_t)size;
        if (text.size > 2 * KL_MAX_PART_BYTES) {
            kl_buf_consume(&text, text.size - KL_MAX_PART_BYTES);
            is_cut = true;
        }
    }
    const int fault = size < 0 ? errno : 0;
    struct kl_str rest = kl_buf_str(&text);
    if (is_cut) {
        kl_str_split(&rest, '\n', &(struct kl_str){ 0 });
    }
    kl_buf_append_str(out, rest);
    kl_buf_fini(&text);
    return fault;
}

struct kl_str_array kl_bundle_own_command(struct kl_arena *arena, const char *words)
{
    struct kl_str_array argv = { 0 };
    *kl_str_push(arena, &argv) = KL_STR("/proc/self/exe");
    struct kl_str rest = kl_str_from(words);
    for (struct kl_str word; kl_str_split(&rest, ' ', &word);) {
        *kl_str_push(arena, &argv) = word;
    }
    return argv;
}

/* Returns errno, or 0. */
static int spawn(struct kl_arena *arena, struct kl_str_array argv, int output_fd, int errors_fd,
                 pid_t *pid)
{
    char **words = KL_ARENA_ARRAY(arena, char *, argv.count + 1);
    for (size_t i = 0; i < argv.count; i++) {
        words[i] = memcpy(kl_arena_calloc(arena, argv.items[i].size + 1, 1), argv.items[i].data,
                          argv.items[i].size);
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors_fd, STDERR_FILENO);
    const int fault = posix_spawnp(pid, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return fault;
}

static int await_exit(struct kl_admin *admin, pid_t pid)
{
    const int64_t deadline_ms =
        kl_monotonic_ms() + RUN_TIMEOUTS * kl_admin_response_timeout_ms(admin);
    int status = -1;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        /* A process that waits for a stalled disk may not end even now, so it is not awaited. */
        if (kl_monotonic_ms() >= deadline_ms) {
            kill(pid, SIGKILL);
            return -1;
        }
        kl_admin_pause(admin, WAIT_POLL_MS);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int kl_bundle_run(struct kl_bundle *bundle, const char *name, struct kl_str_array argv,
                  struct kl_buf *out)
{
    const int output_fd = memfd_create("output", MFD_CLOEXEC);
    const int errors_fd = memfd_create("errors", MFD_CLOEXEC);
    pid_t pid = 0;
    const int fault = output_fd < 0 || errors_fd < 0
                          ? errno
                          : spawn(bundle->cli->arena, argv, output_fd, errors_fd, &pid);
    int status = -1;
    if (fault != 0) {
        kl_bundle_note(bundle, "%s: cannot run %s: %s", name, argv.items[0].data, strerror(fault));
    } else {
        status = await_exit(bundle->cli->admin, pid);
        if (status < 0) {
            kl_bundle_note(bundle, "%s: the command did not finish", name);
        } else {
            kl_bundle_note(bundle, "%s: exit status %d", name, status);
        }
        struct kl_buf errors = { 0 };
        kl_bundle_read_end(output_fd, out);
        kl_bundle_read_end(errors_fd, &errors);
        kl_redact_secrets(&bundle->redaction, &errors);
        kl_buf_append_str(&bundle->index, kl_buf_str(&errors));
        kl_buf_fini(&errors);
    }
    close(output_fd);
    close(errors_fd);
    return status;
}
