/* Overrides libraft's send, set_term, set_vote, truncate, snapshot_put and close functions. */
#include "libraft/io.h"

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"

static struct kl_raft_io *owner_of(struct raft_io *inner)
{
    return KL_CONTAINER_OF(inner, struct kl_raft_io, workarounds.io);
}

static void report_sent(struct kl_timer *timer)
{
    struct kl_raft_io *io = KL_CONTAINER_OF(timer, struct kl_raft_io, sent_timer);
    KL_EACH(send, io->sent) {
        (*send)->cb(*send, 0);
    }
    io->sent.count = 0;
}

/* A message that cannot be sent is reported as sent, and is treated like any lost message.
 * Returning an error would make libraft abandon the rest of its step. */
static int send_message(struct raft_io *inner, struct raft_io_send *send,
                        const struct raft_message *message, raft_io_send_cb on_sent)
{
    struct kl_raft_io *io = owner_of(inner);
    if (io->is_closing) {
        return RAFT_CANCELED;
    }
    io->send(io, message);

    send->cb = on_sent;
    KL_VEC_PUSH(&io->sent, send);
    kl_timer_start(&io->sent_timer, 0);
    return 0;
}

static int set_term(struct raft_io *inner, raft_term term)
{
    struct kl_raft_io *io = owner_of(inner);
    const int64_t started_ms = kl_monotonic_ms();
    const int result = io->files.set_term(inner, term);
    io->on_vote_synced(io, kl_monotonic_ms() - started_ms);
    return result;
}

static int set_vote(struct raft_io *inner, raft_id vote)
{
    struct kl_raft_io *io = owner_of(inner);
    const int64_t started_ms = kl_monotonic_ms();
    const int result = io->files.set_vote(inner, vote);
    io->on_vote_synced(io, kl_monotonic_ms() - started_ms);
    return result;
}

static int truncate_log(struct raft_io *inner, raft_index index)
{
    struct kl_raft_io *io = owner_of(inner);
    io->before_truncation(io);
    return io->files.truncate(inner, index);
}

static int put_snapshot(struct raft_io *inner, unsigned trailing, struct raft_io_snapshot_put *put,
                        const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb on_put)
{
    struct kl_raft_io *io = owner_of(inner);
    if (snapshot->n_bufs > 0) {
        io->before_truncation(io); /* A leader's snapshot replaces the whole log. */
        return io->files.snapshot_put(inner, trailing, put, snapshot, on_put);
    }
    io->put = put;
    io->on_put = on_put;
    io->snapshot = *snapshot;
    io->trailing = trailing;
    io->on_state_needed(io->arg);
    return 0;
}

static void end_put(struct raft_io_snapshot_put *file_put, int status)
{
    struct kl_raft_io *io = KL_CONTAINER_OF(file_put, struct kl_raft_io, file_put);
    struct raft_io_snapshot_put *put = io->put;
    raft_free(io->state.base);
    io->state.base = NULL;
    io->put = NULL;
    io->on_put(put, status);
}

enum kl_status kl_raft_io_provide_state(struct kl_raft_io *io, struct raft_buffer state,
                                        struct kl_error *error)
{
    io->state = state;
    io->snapshot.bufs = &io->state;
    io->snapshot.n_bufs = 1;
    const int result = io->files.snapshot_put(&io->workarounds.io, io->trailing, &io->file_put,
                                              &io->snapshot, end_put);
    if (result == 0) {
        return KL_OK;
    }
    raft_free(io->state.base);
    io->state.base = NULL;
    return kl_fail(error, KL_IO, "libraft cannot store a snapshot: %s", raft_strerror(result));
}

static void close_io(struct raft_io *inner, raft_io_close_cb on_closed)
{
    struct kl_raft_io *io = owner_of(inner);
    io->is_closing = true;
    kl_timer_stop(&io->sent_timer);
    report_sent(&io->sent_timer);
    if (io->put && !io->state.base) {
        end_put(&io->file_put, RAFT_CANCELED);
    }
    io->files.close(inner, on_closed);
}

enum kl_status kl_raft_io_open(struct kl_raft_io *io, const char *path, struct kl_loop *loop,
                               struct kl_error *error)
{
    struct raft_io *inner = &io->workarounds.io;
    const enum kl_status status =
        kl_raft_dir_attach(path, kl_loop_uv(loop), &io->transport, inner, error);
    if (status != KL_OK) {
        return status;
    }
    kl_timer_init(&io->sent_timer, loop, report_sent);
    io->files = *inner;
    inner->send = send_message;
    inner->set_term = set_term;
    inner->set_vote = set_vote;
    inner->truncate = truncate_log;
    inner->snapshot_put = put_snapshot;
    inner->close = close_io;
    kl_workarounds_install(&io->workarounds, path);
    return KL_OK;
}

void kl_raft_io_fini(struct kl_raft_io *io)
{
    if (io->workarounds.io.impl) {
        raft_uv_close(&io->workarounds.io);
    }
    KL_VEC_FINI(&io->sent);
}
