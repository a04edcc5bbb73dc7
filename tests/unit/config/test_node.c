#include "fixture.h"

#define COMBINED                                                    \
    "process.roles=broker,controller\nnode.id=1\n"                  \
    "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n"              \
    "advertised.listeners=PLAINTEXT://a:9092,CONTROLLER://a:9093\n" \
    "controller.listener.names=CONTROLLER\n"

#define SECOND_LOOPBACK "listeners=PLAINTEXT://127.0.0.2:9092,CONTROLLER://127.0.0.2:9093\n"

#define BROKER                                                         \
    "process.roles=broker\nnode.id=4\ncontroller.listener.names=ctl\n" \
    "controller.quorum.bootstrap.servers=a:9093,[::1]:9094\n"

START_TEST(with_no_file_the_node_is_a_local_cluster_of_one)
{
    struct kl_config *config = load(NULL, NULL).config;
    const struct kl_node_config *node = kl_config_node(config);
    ck_assert(node->is_broker && node->is_controller && node->is_sole_voter);
    ck_assert_int_eq(node->id, 1);
    ck_assert_int_eq(kl_config_int(config, KL_SET_NODE_ID), 1);
    ck_assert_uint_eq(node->listeners.count, 1);
    ck_assert_str_eq(node->inter_broker_listener->advertised.host, "127.0.0.1");
    ck_assert_uint_eq(node->inter_broker_listener->bind.port, 9092);
    ck_assert_ptr_null(node->controller_listener_name);
    ck_assert_int_eq(node->voters.items[0].id, 1);
    ck_assert_str_eq(node->metadata_log_dir, "./klamm-data");
    ck_assert_uint_eq(node->http.port, 9404);
    ck_assert_int_eq(kl_config_int(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR), 1);
    kl_config_release(config);
}
END_TEST

START_TEST(a_controller_that_bootstraps_from_itself_is_the_sole_voter)
{
    static const char *const servers[] = { "localhost:9093", "a:9093", "127.0.0.1:9093" };
    char *text = kl_format(COMBINED "controller.quorum.bootstrap.servers=%s", servers[_i]);
    struct kl_config *config = kl_config_from_text(text);
    const struct kl_node_config *node = kl_config_node(config);
    ck_assert(node->is_sole_voter);
    ck_assert_int_eq(node->voters.items[0].id, 1);
    ck_assert_str_eq(node->voters.items[0].address.host, "a");
    ck_assert(kl_node_listener(node, "controller")->is_controller);
    ck_assert_ptr_null(node->http.host);
    kl_config_release(config);
    free(text);
}
END_TEST

static const char *const naming_another[] = {
    COMBINED "controller.quorum.bootstrap.servers=a:9093,b:9093",
    COMBINED "controller.quorum.bootstrap.servers=localhost:9094",
    COMBINED "controller.quorum.bootstrap.servers=127.example.com:9093",
    COMBINED SECOND_LOOPBACK "controller.quorum.bootstrap.servers=127.0.0.1:9093",
    COMBINED SECOND_LOOPBACK "controller.quorum.bootstrap.servers=localhost:9093",
};

START_TEST(a_controller_that_names_another_address_is_not_the_sole_voter)
{
    struct kl_config *config = kl_config_from_text(naming_another[_i]);
    ck_assert(!kl_config_node(config)->is_sole_voter);
    kl_config_release(config);
}
END_TEST

START_TEST(several_voters_keep_the_replication_defaults)
{
    struct kl_config *config =
        kl_config_from_text(COMBINED "controller.quorum.voters=1@a:9093, 2@b:9093, 3@c:9093");
    ck_assert(!kl_config_node(config)->is_sole_voter);
    ck_assert_str_eq(kl_config_node(config)->voters.items[2].address.host, "c");
    ck_assert_int_eq(kl_config_int(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR), 3);
    kl_config_release(config);
}
END_TEST

START_TEST(a_broker_has_named_listeners)
{
    struct kl_config *config = kl_config_from_text(
        BROKER "listeners=in://10.0.0.1:1, Out://[::]:2, spare://0.0.0.0:2\n"
               "advertised.listeners=OUT://[2001:db8::1]:22,in://:1\n"
               "listener.security.protocol.map=IN:plaintext, out : SSL,spare:SSL,CTL:SASL_SSL\n"
               "inter.broker.listener.name=in\nlog.dirs=/a/, /b\nbroker.rack=");
    const struct kl_node_config *node = kl_config_node(config);
    const struct kl_listener_config *out = kl_node_listener(node, "out");
    ck_assert_str_eq(out->name, "OUT");
    ck_assert_str_eq(out->bind.host, "::");
    ck_assert_str_eq(out->advertised.host, "2001:db8::1");
    ck_assert_uint_eq(out->advertised.port, 22);
    ck_assert_int_eq(out->protocol, KL_PROTOCOL_SSL);
    ck_assert(!kl_node_listener(node, "spare")->is_advertised);
    ck_assert_str_eq(node->inter_broker_listener->name, "IN");
    ck_assert_str_ne(node->inter_broker_listener->advertised.host, "");
    ck_assert_str_eq(node->controller_listener_name, "CTL");
    ck_assert_int_eq(node->controller_protocol, KL_PROTOCOL_SASL_SSL);
    ck_assert_int_eq(node->voters.items[1].id, -1);
    ck_assert_str_eq(node->voters.items[1].address.host, "::1");
    ck_assert_str_eq(node->metadata_log_dir, "/a");
    ck_assert_str_eq(node->log_dirs.items[1], "/b");
    ck_assert_ptr_null(node->rack);
    kl_config_release(config);
}
END_TEST

static const struct {
    const char *text, *message;
} contradictions[] = {
    { "process.roles=broker", "server.properties: node.id: must be set" },
    { "process.roles=", "must be broker, controller or both" },
    { "node.id=1\nbroker.id=2", "line 2: broker.id: must equal node.id" },
    { "listeners=localhost:9092",
      "line 1: listeners: \"localhost:9092\" must be NAME://host:port" },
    { "listeners=PLAINTEXT://:65536", "up to 65535" },
    { "listeners=", "must not be empty" },
    { "listeners=PLAINTEXT://:1,plaintext://:2", "names PLAINTEXT twice" },
    { "listeners=PLAINTEXT://:1,SSL://a:1", "cannot share port 1" },
    { "listeners=OTHER://:1", "must give the protocol of listener OTHER" },
    { "listener.security.protocol.map=A:TLS", "must be NAME:PROTOCOL" },
    { "advertised.listeners=PLAINTEXT://0.0.0.0:1", "nobody can connect" },
    { "advertised.listeners=SSL://a:1", "SSL is not among the listeners" },
    { "listeners=SSL://:1,SASL_SSL://:2", "inter.broker.listener.name: must name" },
    { "inter.broker.listener.name=SSL", "must be an advertised listener" },
    { "inter.broker.listener.name=SSL\nsecurity.inter.broker.protocol=SSL", "together" },
    { "controller.listener.names=C", "C is not among the listeners" },
    { "controller.quorum.voters=1@a:1,2@b:1", "process.roles: must be set" },
    { "log.dir=/a,/a/", "line 1: log.dir: names /a twice" },
    { "klamm.http.listener=9404", "must be host:port" },
    { COMBINED "inter.broker.listener.name=CONTROLLER", "not a controller's" },
    { COMBINED "controller.quorum.voters=2@b:9093", "must include node 1" },
    { COMBINED "controller.quorum.voters=1@a:1,1@b:1", "names node 1 twice" },
    { COMBINED "controller.quorum.voters=a:9093", "must be id@host:port" },
    { COMBINED "process.roles=controller", "this node is not a broker" },
    { BROKER "controller.quorum.voters=4@a:1", "must not include node 4" },
    { BROKER "controller.quorum.bootstrap.servers=", "to find its controller" },
    { BROKER "controller.listener.names=", "on which controllers are reached" },
    { BROKER "listeners=SSL://:1", "must give the protocol of listener CTL" },
};

START_TEST(a_contradiction_stops_the_start)
{
    const struct loaded loaded = load(contradictions[_i].text, NULL);
    ck_assert_ptr_null(loaded.config);
    ck_assert_has(loaded.error.message, contradictions[_i].message);
}
END_TEST

START_TEST(each_log_directory_has_a_cleaner_thread_and_four_recovery_threads)
{
    struct kl_config *config =
        load("log.dirs=a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q\nklamm.memory.bytes=1073741824\n", NULL)
            .config;
    ck_assert_int_eq(kl_config_int(config, KL_SET_LOG_CLEANER_THREADS), 17);
    ck_assert_int_eq(kl_config_int(config, KL_SET_NUM_RECOVERY_THREADS_PER_DATA_DIR), 4);
    kl_config_release(config);
}
END_TEST

UNIT_CASE(node, tc)
{
    tcase_add_test(tc, with_no_file_the_node_is_a_local_cluster_of_one);
    tcase_add_loop_test(tc, a_controller_that_bootstraps_from_itself_is_the_sole_voter, 0, 3);
    tcase_add_loop_test(tc, a_controller_that_names_another_address_is_not_the_sole_voter, 0,
                        KL_COUNT_OF(naming_another));
    tcase_add_test(tc, several_voters_keep_the_replication_defaults);
    tcase_add_test(tc, each_log_directory_has_a_cleaner_thread_and_four_recovery_threads);
    tcase_add_test(tc, a_broker_has_named_listeners);
    tcase_add_loop_test(tc, a_contradiction_stops_the_start, 0, KL_COUNT_OF(contradictions));
}
