/* Starts and ends calls, and queues their replies in request order. */
#include "klamm/net/call.h"

#include <stdalign.h>
#include <stdio.h>

#include "connection/conn_internal.h"
#include "connection/conn_move.h"
#include "connection/sasl_authenticator.h"
#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "klamm/base/map.h"
#include "klamm/protocol/frame.h"

#define FIRST_BLOCK_BYTES 3584

/* Each processor keeps finished calls and their reply buffers for reuse, up to these limits, so
 * that most requests need no allocation. */
#define MAX_SPARE_CALLS 64
#define MAX_SPARE_REPLY_BYTES (16 * KL_KIB)

#define MAX_CLIENT_ID_BYTES 256

/* A connection asks to move after this many consecutive calls have preferred one loop. */
#define PREFERRING_CALLS_PER_MOVE 32

enum call_state {
    CALL_EXCLUSIVE,   /* Open; the connection starts no other call meanwhile. */
    CALL_OVERLAPPING, /* Open; calls with the same API key may start. */
    CALL_REPLIED,
    CALL_SKIPPED,
};

struct kl_call {
    /* Its link is in conn->calls until the reply moves to conn->output. */
    struct kl_outgoing outgoing;
    struct kl_processor *processor;
    struct kl_conn *conn;
    enum call_state state;
    bool is_reply_dropped; /* An earlier call closed the connection, so send no reply. */
    int16_t api_key;
    struct kl_frame frame;
    size_t decoded_bytes;
    atomic_size_t reserved_bytes;
    bool has_extra_budget; /* kl_conn_has_extra_budget when the call started. */
    int64_t received_ns;
    struct kl_principal principal;
    void (*on_abandoned)(void *);
    void *abandoned_arg;
    void (*on_next_request)(void *);
    void *next_request_arg;
    struct kl_arena arena;
    alignas(max_align_t) char first_block[FIRST_BLOCK_BYTES];
};

static struct kl_call *call_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_call, outgoing.link);
}

static bool is_open(const struct kl_call *call)
{
    return call->state == CALL_EXCLUSIVE || call->state == CALL_OVERLAPPING;
}

static void empty_chain(struct kl_chain *chain)
{
    KL_EACH(splice, chain->splices) {
        kl_pin_release(splice->extent.pin);
    }
    chain->splices.count = chain->spliced_bytes = chain->buf.size = 0;
}

static void free_call(struct kl_call *call)
{
    kl_chain_fini(&call->outgoing.chain);
    free(call);
}

static void recycle(struct kl_call *call)
{
    struct kl_processor *processor = call->processor;
    if (processor->spare_call_count == MAX_SPARE_CALLS) {
        free_call(call);
        return;
    }
    struct kl_chain *chain = &call->outgoing.chain;
    if (chain->buf.capacity > MAX_SPARE_REPLY_BYTES) {
        kl_chain_fini(chain);
    }
    empty_chain(chain);
    kl_list_push_front(&processor->spare_calls, &call->outgoing.link);
    processor->spare_call_count++;
}

static void on_sent(struct kl_outgoing *outgoing)
{
    recycle(KL_CONTAINER_OF(outgoing, struct kl_call, outgoing));
}

void kl_call_free_spares(struct kl_processor *processor)
{
    KL_LIST_EACH(link, &processor->spare_calls) {
        free_call(call_of(link));
    }
}

static struct kl_call *take_spare(struct kl_processor *processor)
{
    struct kl_list *link = kl_list_pop_front(&processor->spare_calls);
    if (link) {
        processor->spare_call_count--;
        return call_of(link);
    }
    struct kl_call *call = kl_alloc(sizeof(*call));
    call->outgoing = (struct kl_outgoing){ .on_done = on_sent };
    call->processor = processor;
    return call;
}

void kl_call_start(struct kl_conn *conn, struct kl_frame frame)
{
    const struct kl_socket_server *server = conn->processor->server;
    struct kl_call *call = take_spare(conn->processor);
    call->conn = conn;
    call->state = CALL_EXCLUSIVE;
    call->is_reply_dropped = false;
    call->api_key = frame.size >= sizeof(int16_t) ? kl_load_i16(frame.data) : -1;
    call->frame = frame;
    call->decoded_bytes = 0;
    atomic_init(&call->reserved_bytes, 0);
    call->has_extra_budget = kl_conn_has_extra_budget(conn);
    call->received_ns = conn->read_ns;
    call->principal = conn->principal;
    call->on_abandoned = NULL;
    call->on_next_request = NULL;
    kl_arena_init(&call->arena, call->first_block, sizeof(call->first_block));
    /* Only a Produce frame stays in the shared read buffer: it is large enough for a copy to be
     * costly, and short-lived enough not to pin the buffer. */
    kl_input_take(&conn->input, call->api_key == KL_API_PRODUCE, &call->arena, &call->frame);

    kl_list_push_back(&conn->calls, &call->outgoing.link);
    conn->references++;
    conn->call_count++;
    conn->open_count++;
    conn->exclusive_count++;
    conn->preference.calls_since++;
    if (!conn->authenticator || !kl_authenticator_intercept(conn->authenticator, call)) {
        server->options.on_call(server->options.arg, call);
    }
}

/* Moves the replies of ended calls to the output, in request order, up to the first call that is
 * still open. */
static void queue_finished_replies(struct kl_conn *conn)
{
    while (conn->call_count > 0 && !is_open(call_of(conn->calls.next))) {
        struct kl_call *call = call_of(kl_list_pop_front(&conn->calls));
        conn->call_count--;
        if (call->state == CALL_REPLIED && !call->is_reply_dropped &&
            conn->peer_state != KL_CONN_PEER_GONE) {
            kl_output_push(&conn->output, &call->outgoing);
        } else {
            recycle(call);
        }
    }
}

static void end(struct kl_call *call, enum call_state state)
{
    struct kl_conn *conn = call->conn;
    KL_ASSERT_OWNER(call->processor->loop);
    KL_ASSERT(is_open(call));
    /* The arena's cleanups may end other calls. Change this call's state only afterwards, so
     * that it is not recycled meanwhile. */
    kl_arena_fini(&call->arena);
    kl_input_block_release(call->frame.block);
    if (call->reserved_bytes > 0) {
        kl_budget_refund(conn->account, call->reserved_bytes);
    }
    conn->decoded_bytes -= call->decoded_bytes;
    const bool was_exclusive = call->state == CALL_EXCLUSIVE;
    conn->exclusive_count -= was_exclusive;
    conn->open_count--;
    call->state = state;
    queue_finished_replies(conn);
    /* The replies to overlapping calls wait for the loop's other tasks, which may add replies to
     * the same write. The reply to an exclusive call, such as a Fetch, gains nothing by waiting. */
    if (!kl_conn_is_closed(conn) && was_exclusive) {
        kl_conn_resume_next(conn);
    } else if (!kl_conn_is_closed(conn)) {
        kl_conn_resume_soon(conn);
    }
    kl_conn_release(conn);
}

struct kl_chain *kl_call_begin_reply(struct kl_call *call)
{
    struct kl_chain *chain = &call->outgoing.chain;
    empty_chain(chain);
    kl_buf_extend(&chain->buf, KL_FRAME_PREFIX_SIZE);
    return chain;
}

void kl_call_reply(struct kl_call *call)
{
    struct kl_chain *chain = &call->outgoing.chain;
    KL_ASSERT(chain->buf.size >= KL_FRAME_PREFIX_SIZE);
    const size_t size = kl_chain_size(chain) - KL_FRAME_PREFIX_SIZE;
    if (size > INT32_MAX) {
        kl_call_close(call, KL_CLOSE_FAILED, "a reply of %zu bytes does not fit a frame", size);
        return;
    }
    kl_store_i32(chain->buf.data, (int32_t)size);
    if (call->conn->authenticator && call->api_key == KL_API_API_VERSIONS) {
        kl_authenticator_on_api_versions_reply(call->conn->authenticator,
                                               kl_buf_bytes(&chain->buf));
    }
    end(call, CALL_REPLIED);
}

void kl_call_skip_reply(struct kl_call *call)
{
    end(call, CALL_SKIPPED);
}

void kl_call_close(struct kl_call *call, enum kl_close_reason reason, const char *format, ...)
{
    struct kl_error cause;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause.message, sizeof(cause.message), format, args);
    va_end(args);
    kl_conn_close_later(call->conn, reason, cause.message);
    for (struct kl_list *link = call->outgoing.link.next; link != &call->conn->calls;
         link = link->next) {
        call_of(link)->is_reply_dropped = true;
    }
    end(call, CALL_SKIPPED);
}

void kl_call_on_abandoned(struct kl_call *call, void (*on_abandoned)(void *), void *arg)
{
    call->on_abandoned = on_abandoned;
    call->abandoned_arg = arg;
    if (on_abandoned && call->conn->peer_state == KL_CONN_PEER_GONE) {
        kl_conn_resume_soon(call->conn);
    }
}

static struct kl_call *next_to_abandon(struct kl_conn *conn)
{
    KL_LIST_EACH(link, &conn->calls) {
        if (is_open(call_of(link)) && call_of(link)->on_abandoned) {
            return call_of(link);
        }
    }
    return NULL;
}

void kl_call_abandon_all(struct kl_conn *conn)
{
    /* A callback may end any call and so change the list. Search from the start each time. */
    for (struct kl_call *call; (call = next_to_abandon(conn)) != NULL;) {
        void (*on_abandoned)(void *) = call->on_abandoned;
        call->on_abandoned = NULL;
        on_abandoned(call->abandoned_arg);
    }
}

void kl_call_charge_all_open(struct kl_conn *conn)
{
    KL_LIST_EACH(link, &conn->calls) {
        struct kl_call *call = call_of(link);
        if (is_open(call)) {
            /* A frame that is in a block is charged with that block. */
            const size_t size =
                sizeof(*call) + call->decoded_bytes + (call->frame.block ? 0 : call->frame.size);
            kl_budget_charge(conn->account, size);
            call->reserved_bytes += size;
        }
    }
}

void kl_call_on_next_request(struct kl_call *call, void (*on_next_request)(void *), void *arg)
{
    call->on_next_request = on_next_request;
    call->next_request_arg = arg;
    kl_conn_resume_soon(call->conn);
}

void kl_call_notify_next_request(struct kl_conn *conn)
{
    KL_LIST_EACH(link, &conn->calls) {
        struct kl_call *call = call_of(link);
        if (is_open(call) && call->on_next_request) {
            call->on_next_request(call->next_request_arg);
            call->on_next_request = NULL;
        }
    }
}

static bool is_large(const struct kl_call *call)
{
    return call->frame.size + call->decoded_bytes + call->reserved_bytes > KL_SMALL_FRAME_BYTES;
}

bool kl_call_is_under_memory_pressure(const struct kl_call *call)
{
    return !call->has_extra_budget && kl_budget_is_half_used(&call->processor->server->budget);
}

bool kl_call_is_large_under_memory_pressure(const struct kl_call *call)
{
    return is_large(call) && kl_call_is_under_memory_pressure(call);
}

bool kl_call_any_is_large(const struct kl_conn *conn)
{
    KL_LIST_EACH(link, &conn->calls) {
        const struct kl_call *call = call_of(link);
        if (is_open(call) && is_large(call)) {
            return true;
        }
    }
    return false;
}

void kl_call_allow_overlap(struct kl_call *call)
{
    if (call->state == CALL_EXCLUSIVE) {
        call->state = CALL_OVERLAPPING;
        call->conn->exclusive_count--;
        call->conn->overlap_key = call->api_key;
        kl_conn_resume_soon(call->conn);
    }
}

void kl_call_prefer_loop(struct kl_call *call, const struct kl_loop *loop)
{
    struct kl_loop_preference *preference = &call->conn->preference;
    const bool continues_run = loop == preference->loop && preference->calls_since == 1;
    *preference = (struct kl_loop_preference){
        .loop = loop,
        .run_length = continues_run ? preference->run_length + 1 : 1,
    };
    if (loop != call->processor->loop && preference->run_length % PREFERRING_CALLS_PER_MOVE == 0) {
        kl_conn_move_to_loop(call->conn, loop);
    }
}

void kl_call_mute(struct kl_call *call, int64_t delay_ms)
{
    struct kl_conn *conn = call->conn;
    if (delay_ms > 0) {
        const int64_t until_ms = kl_deadline_ms(kl_loop_now_ms(call->processor->loop), delay_ms);
        conn->muted_until_ms = KL_MAX(conn->muted_until_ms, until_ms);
        kl_conn_resume_soon(conn);
    }
}

bool kl_call_watch_connection(struct kl_call *call, struct kl_conn_watch *watch)
{
    kl_conn_watch_cancel(watch);
    if (!kl_conn_is_closed(call->conn)) {
        kl_list_push_back(&call->conn->watches, &watch->link);
    }
    return !kl_conn_is_closed(call->conn);
}

struct kl_conn_watch *kl_call_find_watch(const struct kl_call *call,
                                         void (*on_closed)(struct kl_conn_watch *watch))
{
    KL_LIST_EACH(link, &call->conn->watches) {
        struct kl_conn_watch *watch = KL_CONTAINER_OF(link, struct kl_conn_watch, link);
        if (watch->on_closed == on_closed) {
            return watch;
        }
    }
    return NULL;
}

void kl_conn_watch_cancel(struct kl_conn_watch *watch)
{
    if (watch->link.next) {
        kl_list_remove(&watch->link);
    }
}

static void append_truncated(struct kl_client_text *stored, struct kl_str text)
{
    const size_t size = KL_MIN(text.size, sizeof(stored->text) - stored->size);
    if (size > 0) {
        memcpy(stored->text + stored->size, text.data, size);
        stored->size += (uint8_t)size;
    }
}

/* A longer id keeps its start and gets a hash of the whole, so that two such ids stay apart. */
void kl_call_set_client_id(struct kl_call *call, struct kl_str client_id)
{
    char shortened[MAX_CLIENT_ID_BYTES];
    if (client_id.size > sizeof(shortened)) {
        size_t kept = sizeof(shortened) - 16;
        while (kept > 0 && (client_id.data[kept] & 0xc0) == 0x80) {
            kept--; /* Do not cut a UTF-8 sequence. */
        }
        const int size = snprintf(shortened, sizeof(shortened), "%.*s... #%08x", (int)kept,
                                  client_id.data, (unsigned)kl_hash(kl_str_bytes(client_id)));
        client_id = (struct kl_str){ shortened, (size_t)size };
    }
    if (!kl_str_equal(call->conn->client_id, client_id)) {
        kl_str_free(call->conn->client_id);
        call->conn->client_id = kl_str_dup(client_id);
    }
}

void kl_call_set_client_software(struct kl_call *call, struct kl_str name, struct kl_str version)
{
    struct kl_client_text *stored = &call->conn->software;
    stored->size = 0;
    append_truncated(stored, name);
    if (version.size > 0) {
        append_truncated(stored, KL_STR(" "));
        append_truncated(stored, version);
    }
}

struct kl_str kl_call_client_software(const struct kl_call *call)
{
    return (struct kl_str){ call->conn->software.text, call->conn->software.size };
}

uint8_t *kl_call_frame(struct kl_call *call)
{
    return call->frame.data;
}

size_t kl_call_frame_size(const struct kl_call *call)
{
    return call->frame.size;
}

struct kl_arena *kl_call_arena(struct kl_call *call)
{
    return &call->arena;
}

void kl_call_charge(struct kl_call *call, size_t size)
{
    call->decoded_bytes += size;
    call->conn->decoded_bytes += size;
    kl_conn_resume_soon(call->conn);
}

bool kl_call_reserve(struct kl_call *call, size_t size)
{
    struct kl_budget *budget = &call->processor->server->budget;
    kl_budget_charge(call->conn->account, size);
    const size_t own_bytes = atomic_fetch_add(&call->reserved_bytes, size) + size;
    return own_bytes <= KL_CALL_LARGE_BYTES || call->has_extra_budget ||
           !kl_budget_others_reach_twice_limit(budget, own_bytes);
}

struct kl_loop *kl_call_loop(const struct kl_call *call)
{
    return call->processor->loop;
}

const struct kl_peer *kl_call_peer(const struct kl_call *call)
{
    return &call->conn->peer;
}

const struct kl_principal *kl_call_principal(const struct kl_call *call)
{
    return &call->principal;
}

bool kl_call_is_authenticated(const struct kl_call *call)
{
    return call->conn->auth_state == KL_CONN_AUTHENTICATED;
}

int64_t kl_call_received_ns(const struct kl_call *call)
{
    return call->received_ns;
}
