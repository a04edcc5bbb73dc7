/* Keeps a link to each dedicated controller, and answers the status queries that arrive on it. */
#include "overview/relay_client.h"

#include "klamm/base/executor.h"
#include "klamm/base/map.h"
#include "klamm/base/rcu.h"
#include "klamm/protocol/messages/relay_overview.h"
#include "node_clients.h"

/* Several brokers answer each query, so that the page does not wait for one that has hung. */
#define RELAYING_BROKERS 3

#define CHECK_INTERVAL_MS 1000
#define REQUEST_TIMEOUT_MS 30000 /* Longer than the controller holds a request. */
#define RETRY_MS 1000

/* For a controller that has no status page, lacks the API or denies this broker. One that restarts
 * is tried again at once. */
#define REFUSED_RETRY_MS 300000

enum link_state {
    LINK_IDLE, /* Until retry_at_ms. */
    LINK_WAITING,
    LINK_GATHERING,
};

struct link {
    struct kl_relay_client *relay; /* Not valid once the link is closed. */
    const struct kl_gatherer *gatherer;
    int32_t controller_id;
    struct kl_uuid incarnation_id;
    struct kl_client *client; /* NULL once closed. A link that is busy frees itself later. */
    enum link_state state;
    int64_t retry_at_ms;

    struct kl_job job;
    struct kl_reply *query; /* Retained while gathering. */
    struct kl_buf overview;
    struct kl_relay_overview_request request;
};

/* Threads: the loop. */
struct kl_relay_client {
    const struct kl_gatherer *gatherer;
    struct kl_executor *executor;
    struct kl_timer timer;
    struct kl_map links; /* By controller id. */
};

static void send_request(struct link *link, int64_t query_id);

static void free_link(struct link *link)
{
    kl_buf_fini(&link->overview);
    free(link);
}

static void close_link(struct link *link)
{
    kl_map_remove(&link->relay->links, KL_BYTES_OF(link->controller_id));
    kl_client_close(link->client);
    link->client = NULL;
    if (link->state == LINK_IDLE) {
        free_link(link);
    }
}

static void gather(struct kl_job *job)
{
    struct link *link = KL_CONTAINER_OF(job, struct link, job);
    const struct kl_relay_overview_response *asked = link->query->body;
    const struct kl_status_query query = { asked->topic_search, asked->group_search, asked->topic,
                                           asked->group };
    json_t *overview = kl_gather_overview(link->gatherer, &query);
    kl_json_write(&link->overview, overview, JSON_COMPACT);
    json_decref(overview);
}

static void on_gathered(struct kl_job *job)
{
    struct link *link = KL_CONTAINER_OF(job, struct link, job);
    const int64_t query_id =
        ((const struct kl_relay_overview_response *)link->query->body)->query_id;
    kl_reply_release(link->query);
    if (link->client) {
        send_request(link, query_id);
    } else {
        free_link(link);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct link *link = arg;
    if (!link->client) {
        free_link(link);
        return;
    }
    kl_buf_fini(&link->overview);
    struct kl_loop *loop = link->relay->timer.loop;
    const struct kl_relay_overview_response *response =
        reply->outcome == KL_REPLY_OK ? reply->body : NULL;
    if (!response || response->error_code != KL_WIRE_NONE) {
        const bool is_refused = response ? response->error_code != KL_WIRE_BROKER_NOT_AVAILABLE
                                         : reply->outcome == KL_REPLY_UNSUPPORTED;
        link->state = LINK_IDLE;
        link->retry_at_ms = kl_loop_now_ms(loop) + (is_refused ? REFUSED_RETRY_MS : RETRY_MS);
        kl_client_reset(link->client);
    } else if (response->query_id < 0) {
        send_request(link, -1);
    } else {
        kl_reply_retain(reply);
        link->query = reply;
        link->state = LINK_GATHERING;
        kl_executor_submit(link->relay->executor, &link->job, loop);
    }
}

static void send_request(struct link *link, int64_t query_id)
{
    link->state = LINK_WAITING;
    link->request = (struct kl_relay_overview_request){ .query_id = query_id,
                                                        .overview = kl_buf_bytes(&link->overview) };
    kl_client_send(link->client, &(struct kl_client_request){
                                     .api = &kl_relay_overview_schema,
                                     .body = &link->request,
                                     .timeout_ms = REQUEST_TIMEOUT_MS,
                                     .on_reply = on_reply,
                                     .arg = link,
                                 });
}

static void open_link(struct kl_relay_client *relay, const struct kl_image *image,
                      const struct kl_node_image *controller)
{
    struct kl_client *client = kl_node_client_new(relay->gatherer->services, relay->timer.loop,
                                                  image, controller->id, "relay");
    if (client) {
        struct link *link = KL_NEW(struct link);
        *link = (struct link){ relay, relay->gatherer, controller->id, controller->incarnation_id,
                               client };
        link->job = (struct kl_job){ .work = gather, .done = on_gathered };
        kl_map_put(&relay->links, KL_BYTES_OF(link->controller_id), link);
    }
}

static bool is_relaying_broker(const struct kl_image *image, int32_t id)
{
    size_t earlier_count = 0;
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (broker->id == id || earlier_count == RELAYING_BROKERS) {
            return earlier_count < RELAYING_BROKERS && !broker->fenced;
        }
        earlier_count += !broker->fenced;
    }
    return false;
}

static void update_links(struct kl_timer *timer)
{
    struct kl_relay_client *relay = KL_CONTAINER_OF(timer, struct kl_relay_client, timer);
    const struct kl_image *image = kl_rcu_read(relay->gatherer->image);
    const bool is_relaying = is_relaying_broker(image, relay->gatherer->services->node_id);
    KL_MAP_EACH(struct link, link, &relay->links) {
        const struct kl_node_image *controller = kl_image_controller(image, link->controller_id);
        if (!is_relaying || !controller ||
            !kl_uuid_equal(controller->incarnation_id, link->incarnation_id)) {
            close_link(link);
        }
    }
    KL_TREE_EACH(struct kl_node_image, controller, &image->controllers) {
        if (is_relaying && !kl_image_broker(image, controller->id) &&
            !kl_map_get(&relay->links, KL_BYTES_OF(controller->id))) {
            open_link(relay, image, controller);
        }
    }
    KL_MAP_EACH(struct link, link, &relay->links) {
        if (link->state == LINK_IDLE && link->retry_at_ms <= kl_loop_now_ms(timer->loop)) {
            send_request(link, -1);
        }
    }
    kl_timer_start(timer, CHECK_INTERVAL_MS);
}

static void start_on_loop(void *relay)
{
    update_links(&((struct kl_relay_client *)relay)->timer);
}

struct kl_relay_client *kl_relay_client_new(const struct kl_gatherer *gatherer,
                                            struct kl_loop *loop)
{
    struct kl_relay_client *relay = KL_NEW(struct kl_relay_client);
    relay->gatherer = gatherer;
    relay->executor = kl_executor_new("relay", 1);
    kl_timer_init(&relay->timer, loop, update_links);
    kl_loop_call(loop, start_on_loop, relay);
    return relay;
}

static void stop_on_loop(void *arg)
{
    struct kl_relay_client *relay = arg;
    kl_timer_stop(&relay->timer);
    KL_MAP_EACH(struct link, link, &relay->links) {
        close_link(link);
    }
}

void kl_relay_client_close(struct kl_relay_client *relay)
{
    kl_loop_call_and_wait(relay->timer.loop, stop_on_loop, relay);
    kl_executor_free(relay->executor);
    kl_map_fini(&relay->links);
    free(relay);
}
