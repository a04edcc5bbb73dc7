/* Tests how a voter becomes a member: its raft directory, and the changes to libraft's
 * configuration. */
#include <errno.h>

#include "klamm/base/file.h"
#include "libraft/membership_change.h"
#include "libraft/raft_dir.h"
#include "libraft/raft_id.h"
#include "unit.h"

#define OLD(node) (((int64_t)7 << 32) | (node))
#define NEW(node) (((int64_t)8 << 32) | (node))

static int steps_left;

static int fail_from_some_step(void *arg, enum kl_file_step step, const char *path)
{
    (void)arg, (void)step, (void)path;
    return steps_left-- > 0 ? 0 : EIO;
}

static bool has_first_entry(const char *path)
{
    struct kl_path_info info;
    char *segment = kl_format("%s/0000000000000001-0000000000000001", path);
    const bool exists = kl_path_stat(segment, &info, NULL) == KL_OK;
    free(segment);
    return exists;
}

START_TEST(an_interrupted_bootstrap_can_be_repeated_under_the_same_id)
{
    char *path = kl_format("%s/raft", unit_scratch_dir());
    struct kl_membership membership;
    ck_assert_ok(kl_raft_dir_open(path, 1, &membership, NULL));
    const int64_t id = membership.raft_id;
    const struct kl_bootstrap_config bootstrap_config = {
        kl_uuid_random(), 12, { id, OLD(2), OLD(3) }, 3
    };

    int attempts = 0;
    while (!membership.is_member) {
        ck_assert_int_lt(attempts, 100);
        steps_left = attempts++;
        kl_file_set_fault_hook(fail_from_some_step, NULL);
        ck_assert_int_eq(kl_raft_dir_create(path, id, &bootstrap_config, NULL), KL_IO);
        kl_file_set_fault_hook(NULL, NULL);
        ck_assert_ok(kl_raft_dir_open(path, 1, &membership, NULL));
        ck_assert_int_eq(membership.raft_id, id);
    }
    ck_assert_int_gt(attempts, 3);
    ck_assert(has_first_entry(path));
    ck_assert(kl_uuid_equal(membership.bootstrap_config.quorum_id, bootstrap_config.quorum_id));
    ck_assert_int_eq(membership.bootstrap_config.epoch_base, 12);
    ck_assert_int_eq(kl_raft_dir_open(path, 2, &membership, NULL), KL_CORRUPT);
    free(path);
}
END_TEST

START_TEST(a_voter_added_after_bootstrap_starts_with_an_empty_log)
{
    char *path = kl_format("%s/raft", unit_scratch_dir());
    struct kl_membership membership;
    const struct kl_bootstrap_config bootstrap_config = {
        kl_uuid_random(), 0, { OLD(1), OLD(2), OLD(3) }, 3
    };
    ck_assert_ok(kl_raft_dir_open(path, 1, &membership, NULL));
    ck_assert_ok(kl_raft_dir_create(path, membership.raft_id, &bootstrap_config, NULL));
    ck_assert(!has_first_entry(path));
    free(path);
}
END_TEST

START_TEST(a_bootstrap_config_needs_two_initial_voters)
{
    struct kl_bootstrap_config bootstrap_config = { kl_uuid_random(), 0, { OLD(1) }, 1 };
    struct kl_buf text = { 0 };
    kl_bootstrap_config_format(&bootstrap_config, &text);
    ck_assert_int_eq(kl_bootstrap_config_parse(kl_buf_bytes(&text), &bootstrap_config, NULL),
                     KL_CORRUPT);
    kl_buf_fini(&text);
}
END_TEST

static struct raft_server servers[] = {
    { OLD(1), NULL, RAFT_VOTER },
    { OLD(2), NULL, RAFT_VOTER },
    { OLD(3), NULL, RAFT_VOTER },
};

static void assert_step(unsigned server_count, int64_t second, int64_t third,
                        enum kl_membership_change_action action, int64_t raft_id)
{
    const struct raft_configuration configuration = { servers, server_count };
    const int64_t present[] = { second, third };
    const struct kl_membership_change step = kl_membership_change_next(&configuration, present, 2);
    ck_assert_int_eq(step.action, action);
    ck_assert_int_eq(step.raft_id, raft_id);
}

START_TEST(a_new_raft_id_replaces_the_old_in_three_steps)
{
    assert_step(3, OLD(2), OLD(3), KL_MEMBERSHIP_KEEP, 0);
    assert_step(3, OLD(2), NEW(3), KL_MEMBERSHIP_REMOVE, OLD(3));
    assert_step(2, OLD(2), NEW(3), KL_MEMBERSHIP_ADD, NEW(3));
    servers[2] = (struct raft_server){ NEW(3), NULL, RAFT_SPARE };
    assert_step(3, OLD(2), NEW(3), KL_MEMBERSHIP_PROMOTE, NEW(3));
    servers[2] = (struct raft_server){ OLD(3), NULL, RAFT_VOTER };
}
END_TEST

START_TEST(the_leader_is_never_left_as_the_only_voter)
{
    const struct raft_configuration configuration = { servers, 2 };
    const int64_t present = NEW(2);
    ck_assert_int_eq(kl_membership_change_next(&configuration, &present, 1).action,
                     KL_MEMBERSHIP_KEEP);
}
END_TEST

START_TEST(a_removed_voter_leaves_only_if_a_majority_of_the_rest_is_alive)
{
    const struct raft_configuration three = { servers, 3 };
    const struct kl_node_ids voters = { { 1, 2 }, 2 };
    const int64_t alive[] = { OLD(3), OLD(2) };
    ck_assert_int_eq(kl_membership_change_next_removal(&three, &voters, alive, 1).action,
                     KL_MEMBERSHIP_KEEP);
    ck_assert_int_eq(kl_membership_change_next_removal(&three, &voters, alive, 2).raft_id, OLD(3));

    const struct raft_configuration two = { servers, 2 };
    const struct kl_node_ids leader = { { 1 }, 1 };
    ck_assert_int_eq(kl_membership_change_next_removal(&two, &leader, alive, 2).action,
                     KL_MEMBERSHIP_KEEP);
}
END_TEST

UNIT_CASE(membership, tc)
{
    tcase_add_test(tc, an_interrupted_bootstrap_can_be_repeated_under_the_same_id);
    tcase_add_test(tc, a_voter_added_after_bootstrap_starts_with_an_empty_log);
    tcase_add_test(tc, a_bootstrap_config_needs_two_initial_voters);
    tcase_add_test(tc, a_new_raft_id_replaces_the_old_in_three_steps);
    tcase_add_test(tc, a_removed_voter_leaves_only_if_a_majority_of_the_rest_is_alive);
    tcase_add_test(tc, the_leader_is_never_left_as_the_only_voter);
}
