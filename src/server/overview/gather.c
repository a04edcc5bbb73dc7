/* Collects the nodes' reports, and describes the nodes, the quorum and the cluster's problems. */
#include "overview/gather.h"

#include "klamm/base/clock.h"
#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/json.h"
#include "klamm/protocol/messages/api_versions.h"
#include "node_clients.h"
#include "overview/brokers.h"
#include "overview/topics.h"

#define TIMEOUT_MS 2000

/* What came of asking a node for its report. */
enum contact {
    CONTACT_REPORTED,
    CONTACT_NOT_ASKED,
    CONTACT_UNREACHABLE,
    CONTACT_DENIED,      /* It refused this node's credentials or rights. */
    CONTACT_UNSUPPORTED, /* It answers, but is Apache Kafka or an older Klamm. */
    CONTACT_STOPPING,
};

static const char *const contact_names[] = {
    [CONTACT_REPORTED] = "reported",       [CONTACT_NOT_ASKED] = "not_asked",
    [CONTACT_UNREACHABLE] = "unreachable", [CONTACT_DENIED] = "denied",
    [CONTACT_UNSUPPORTED] = "unsupported", [CONTACT_STOPPING] = "stopping",
};

struct node {
    int32_t id;
    const struct kl_node_image *image;
    enum contact contact;
    const char *cause;
    const struct kl_describe_node_response *report;
};

struct gathering {
    const struct kl_gatherer *gatherer;
    const struct kl_image *image;
    struct kl_arena arena;
    struct kl_health health;
    const struct kl_describe_quorum_response_partition *quorum; /* The last known, or NULL. */
    struct kl_describe_node_request request;
    KL_VEC(struct node) nodes; /* The brokers, and then the nodes that are only controllers. */
};

/* A controller stays registered after it has left the quorum. */
static bool may_be_voter(const struct gathering *gathering, int32_t id)
{
    if (!gathering->quorum) {
        return true;
    }
    KL_EACH(voter, gathering->quorum->current_voters) {
        if (voter->replica_id == id) {
            return true;
        }
    }
    return false;
}

static void list_nodes(struct gathering *gathering)
{
    const struct kl_image *image = gathering->image;
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        KL_VEC_PUSH(&gathering->nodes, (struct node){ broker->id, broker, CONTACT_NOT_ASKED });
    }
    KL_TREE_EACH(struct kl_node_image, node, &image->controllers) {
        if (!kl_image_broker(image, node->id) && may_be_voter(gathering, node->id)) {
            KL_VEC_PUSH(&gathering->nodes, (struct node){ node->id, node, CONTACT_NOT_ASKED });
        }
    }
}

static void take_report(struct node *node, const struct kl_node_call *call)
{
    const struct kl_describe_node_response *report = call->response;
    node->cause = call->cause;
    if (report && report->error_code == KL_WIRE_NONE) {
        node->contact = CONTACT_REPORTED;
        node->report = report;
    } else if (report && report->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED) {
        node->contact = CONTACT_DENIED;
        node->cause = "the nodes' principal lacks ClusterAction on the cluster";
    } else if (report) {
        node->contact = CONTACT_STOPPING;
    } else if (call->outcome == KL_REPLY_UNSUPPORTED) {
        node->contact = CONTACT_UNSUPPORTED;
    } else {
        node->contact = call->outcome == KL_REPLY_DENIED ? CONTACT_DENIED : CONTACT_UNREACHABLE;
    }
}

/* Asks the other nodes whose contact is from. With CONTACT_UNSUPPORTED it only checks that they
 * answer, since a connection that is already open refuses DescribeNode without sending anything. */
static void ask_nodes(struct gathering *gathering, enum contact from)
{
    struct kl_arena *arena = &gathering->arena;
    struct kl_node_call *calls = KL_ARENA_ARRAY(arena, struct kl_node_call, gathering->nodes.count);
    struct kl_node_call *call = calls;
    const bool is_check = from == CONTACT_UNSUPPORTED;
    KL_EACH(node, gathering->nodes) {
        if (node->contact == from) {
            *call++ = (struct kl_node_call){
                .node_id = node->id,
                .api = is_check ? &kl_api_versions_schema : &kl_describe_node_schema,
                .request = is_check ? (const void *)&kl_api_versions_request_defaults
                                    : &gathering->request,
            };
        }
    }
    kl_node_clients_call(gathering->gatherer->clients, calls, (size_t)(call - calls), TIMEOUT_MS,
                         arena);
    call = calls;
    KL_EACH(node, gathering->nodes) {
        if (node->contact == from) {
            if (!is_check || !call->response) {
                take_report(node, call);
            }
            call++;
        }
    }
}

static void collect_reports(struct gathering *gathering)
{
    const struct kl_gatherer *gatherer = gathering->gatherer;
    KL_EACH(node, gathering->nodes) {
        if (node->id == gatherer->services->node_id) {
            node->contact = CONTACT_REPORTED;
            node->report =
                kl_reporter_report(gatherer->reporter, &gathering->request, &gathering->arena);
        }
    }
    if (gatherer->clients) {
        ask_nodes(gathering, CONTACT_NOT_ASKED);
        ask_nodes(gathering, CONTACT_UNSUPPORTED);
    }
}

/* The report's topics and partitions are left out, because kl_topics_list combines them. */
static json_t *report_json(const struct kl_describe_node_response *report)
{
    if (!report) {
        return json_null();
    }
    struct kl_describe_node_response rest = *report;
    rest.topics.count = rest.partitions.count = 0;
    return kl_message_json(&kl_describe_node_schema.response, 0, &rest);
}

static json_t *nodes_json(const struct gathering *gathering)
{
    json_t *rows = kl_brokers_json(gathering->image);
    for (size_t i = 0; i < gathering->nodes.count; i++) {
        const struct node *node = &gathering->nodes.items[i];
        const bool is_broker = i < gathering->image->brokers.count;
        if (!is_broker) {
            KL_JSON_PUSH(rows, { "id", json_integer(node->id) },
                         { "address", kl_node_address_json(node->image) });
        }
        json_object_update_new(
            json_array_get(rows, i),
            KL_JSON_OBJECT({ "is_broker", json_boolean(is_broker) },
                           { "contact", json_string(contact_names[node->contact]) },
                           { "cause", kl_json_text(kl_str_from(node->cause)) },
                           { "report", report_json(node->report) }));
    }
    return rows;
}

static json_t *quorum_json(const struct gathering *gathering)
{
    const struct kl_describe_quorum_response_partition *quorum = gathering->quorum;
    if (!quorum) {
        return json_null();
    }
    json_t *voters = json_array();
    KL_EACH(voter, quorum->current_voters) {
        const struct kl_problem *problem =
            kl_health_voter_problem(&gathering->health, voter->replica_id);
        const int64_t behind = quorum->high_watermark - voter->log_end_offset;
        KL_JSON_PUSH(
            voters, { "id", json_integer(voter->replica_id) },
            { "behind", voter->log_end_offset < 0 ? json_null() : json_integer(KL_MAX(behind, 0)) },
            { "problem", problem ? json_string(kl_problem_name(problem->kind)) : json_null() });
    }
    return KL_JSON_OBJECT(
        { "is_current",
          json_boolean(gathering->health.counts[KL_PROBLEM_NO_ACTIVE_CONTROLLER] == 0) },
        { "leader_id", json_integer(quorum->leader_id) },
        { "epoch", json_integer(quorum->leader_epoch) },
        { "high_watermark", json_integer(quorum->high_watermark) }, { "voters", voters });
}

static json_t *latency_bounds_json(void)
{
    json_t *bounds = json_array();
    for (size_t i = 0; i < kl_latency_buckets.count; i++) {
        json_array_append_new(bounds, json_real((double)kl_latency_buckets.bounds[i] / KL_FROM_NS));
    }
    return bounds;
}

static void add_topics(struct gathering *gathering, json_t *page)
{
    struct kl_config *config = kl_rcu_acquire(gathering->gatherer->services->config);
    struct kl_topic_sources sources = { gathering->image, config, .arena = &gathering->arena };
    int32_t *unreachable = KL_ARENA_ARRAY(&gathering->arena, int32_t, gathering->nodes.count);
    sources.unreachable.items = unreachable;
    KL_EACH(node, gathering->nodes) {
        if (node->contact == CONTACT_UNREACHABLE) {
            unreachable[sources.unreachable.count++] = node->id;
        } else if (node->report) {
            kl_map_put(&sources.reports, KL_BYTES_OF(node->id), (void *)node->report);
        }
    }
    const struct kl_describe_node_request *request = &gathering->request;
    kl_topics_list(&sources, request->topic_search, page);
    json_object_set_new(
        page, "partitions",
        kl_topics_describe_partitions(&sources, request->topic, request->partitions));
    kl_map_fini(&sources.reports);
    kl_config_release(config);
}

/* A broker that does not answer is down, although no controller may have fenced it yet. */
static void check_health(struct gathering *gathering)
{
    kl_node_health_check_cluster(gathering->gatherer->health, gathering->image, &gathering->health);
    for (size_t i = 0; i < gathering->image->brokers.count; i++) {
        const struct node *broker = &gathering->nodes.items[i];
        kl_health_check_broker(&gathering->health, broker->id, broker->image->fenced,
                               broker->contact != CONTACT_UNREACHABLE);
    }
}

json_t *kl_gather_overview(const struct kl_gatherer *gatherer, const struct kl_status_query *query)
{
    struct gathering gathering = { gatherer, kl_rcu_acquire(gatherer->image) };
    struct kl_arena *arena = &gathering.arena;
    gathering.health.arena = arena;
    gathering.quorum = kl_health_quorum_of(kl_quorum_poll_last_response(gatherer->quorum, arena));
    gathering.request = (struct kl_describe_node_request){
        .topic_search = query->topic_search,
        .group_search = query->group_search,
        .topic = query->topic,
        .partitions = kl_topics_choose_partitions(gathering.image, query->topic, arena),
        .group = query->group,
    };
    list_nodes(&gathering);
    collect_reports(&gathering);
    check_health(&gathering);

    json_t *page = KL_JSON_OBJECT(
        { "gathered_by", json_integer(gatherer->services->node_id) },
        { "healthy", json_boolean(kl_health_is_good(&gathering.health)) },
        { "problems", kl_health_json(&gathering.health) }, { "quorum", quorum_json(&gathering) },
        { "nodes", nodes_json(&gathering) }, { "latency_bounds", latency_bounds_json() });
    add_topics(&gathering, page);
    KL_VEC_FINI(&gathering.nodes);
    kl_arena_fini(arena);
    kl_image_release(gathering.image);
    return page;
}
