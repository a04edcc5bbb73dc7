#include <sys/mman.h>

#include "libraft/message_codec.h"
#include "libraft/workarounds.h"
#include "unit.h"

#define ID(node) (((int64_t)7 << 32) | (node))

static struct kl_arena arena;
static struct kl_quorum_message_request_server servers[3];
static struct kl_quorum_message_request_entry entries[3];

static void tear_down(void)
{
    kl_arena_fini(&arena);
}

/* A request of that type, with every field set that the type has. */
static struct kl_quorum_message_request sample(int type)
{
    for (int i = 0; i < 3; i++) {
        servers[i] =
            (struct kl_quorum_message_request_server){ ID(i), i ? RAFT_VOTER : RAFT_SPARE };
        entries[i] = kl_quorum_message_request_entry_defaults;
        entries[i].term = 4 + i;
        entries[i].type = (int8_t)(RAFT_COMMAND + i);
    }
    entries[0].data = kl_str_bytes(KL_STR("sixteen bytes..."));
    entries[2].servers = (struct kl_quorum_message_request_server_array){ servers, 3 };

    const bool is_result = type == RAFT_APPEND_ENTRIES_RESULT || type == RAFT_REQUEST_VOTE_RESULT;
    struct kl_quorum_message_request request = kl_quorum_message_request_defaults;
    request.from_raft_id = request.to_raft_id = ID(1);
    request.type = (int8_t)type;
    request.version = 2;
    request.term = 6;
    request.log_index = type == RAFT_REQUEST_VOTE_RESULT ? 0 : 30;
    request.log_term = is_result ? 0 : 3;
    request.other_index =
        type <= RAFT_APPEND_ENTRIES_RESULT || type == RAFT_INSTALL_SNAPSHOT ? 9 : 0;
    request.is_pre_vote = type == RAFT_REQUEST_VOTE || type == RAFT_REQUEST_VOTE_RESULT;
    request.is_granted = type == RAFT_REQUEST_VOTE_RESULT;
    request.disrupts_leader = type == RAFT_REQUEST_VOTE;
    request.features = is_result;
    request.capacity = is_result ? 512 : 0;
    if (type == RAFT_APPEND_ENTRIES) {
        request.entries = (struct kl_quorum_message_request_entry_array){ entries, 3 };
    } else if (type == RAFT_INSTALL_SNAPSHOT) {
        request.servers = entries[2].servers;
        request.snapshot = entries[0].data;
    }
    return request;
}

static struct kl_bytes bytes_of(const struct kl_quorum_message_request *request)
{
    struct kl_buf encoded = { 0 };
    kl_encode_buf(&encoded, &kl_quorum_message_schema.request, 0, request);
    const struct kl_bytes bytes = kl_arena_bytes(&arena, kl_buf_bytes(&encoded));
    kl_buf_fini(&encoded);
    return bytes;
}

/* libraft may have freed a message's address by the time that it sends a snapshot. */
START_TEST(a_message_round_trips_and_its_address_is_never_read)
{
    const struct kl_quorum_message_request request = sample(_i);
    struct raft_message message;
    ck_assert(kl_raft_message_decode(&request, &message));
    void *unreadable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    message.server_address = unreadable;

    struct kl_quorum_message_request again = kl_quorum_message_request_defaults;
    again.from_raft_id = request.from_raft_id;
    kl_raft_message_encode(&message, &arena, &again);
    ck_assert(kl_bytes_equal(bytes_of(&again), bytes_of(&request)));
    kl_raft_message_fini(&message);
    munmap(unreadable, 1);
}
END_TEST

static void assert_refused(const struct kl_quorum_message_request *request)
{
    struct raft_message message;
    ck_assert(!kl_raft_message_decode(request, &message));
}

#define ASSERT_REFUSED_WITH(type, change)                        \
    do {                                                         \
        struct kl_quorum_message_request request = sample(type); \
        (change);                                                \
        assert_refused(&request);                                \
    } while (0)

START_TEST(an_invalid_message_never_reaches_libraft)
{
    ASSERT_REFUSED_WITH(RAFT_TIMEOUT_NOW, request.type = 7);
    ASSERT_REFUSED_WITH(RAFT_REQUEST_VOTE, request.from_raft_id = 0);
    ASSERT_REFUSED_WITH(RAFT_REQUEST_VOTE, request.term = INT32_MAX);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, request.log_index = 0);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, entries[0].data.size = 15);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, entries[1].type = 9);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, entries[1].term = 3);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, entries[2].term = 7);
    ASSERT_REFUSED_WITH(RAFT_APPEND_ENTRIES, servers[2].raft_id = ID(1));
    ASSERT_REFUSED_WITH(RAFT_INSTALL_SNAPSHOT, servers[2].role = 9);
    ASSERT_REFUSED_WITH(RAFT_INSTALL_SNAPSHOT, servers[2].role = RAFT_SPARE);
    ASSERT_REFUSED_WITH(RAFT_INSTALL_SNAPSHOT, request.snapshot.size = 0);
}
END_TEST

UNIT_CASE(message_codec, tc)
{
    tcase_add_checked_fixture(tc, NULL, tear_down);
    tcase_add_loop_test(tc, a_message_round_trips_and_its_address_is_never_read,
                        RAFT_APPEND_ENTRIES, RAFT_TIMEOUT_NOW + 1);
    tcase_add_test(tc, an_invalid_message_never_reaches_libraft);
}
