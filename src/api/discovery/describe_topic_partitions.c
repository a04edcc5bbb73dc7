/* Handles DescribeTopicPartitions (KIP-966). Topics are returned in name order, in pages with a
 * limited number of partitions. */
#include "klamm/protocol/messages/describe_topic_partitions.h"

#include "discovery.h"
#include "discovery/broker_endpoints.h"
#include "klamm/config/config.h"
#include "klamm/protocol/topic_name.h"

struct page {
    struct kl_request *request;
    const struct kl_image *image;
    int32_t remaining_partitions; /* How many more partitions fit in this page. */
    struct kl_describe_topic_partitions_response response;
    struct kl_describe_topic_partitions_response_cursor next;
};

static struct kl_describe_topic_partitions_response_topic *
add_topic(struct page *page, struct kl_str name, enum kl_wire_error error)
{
    struct kl_describe_topic_partitions_response_topic *topic =
        kl_describe_topic_partitions_response_topic_push(page->request->arena,
                                                         &page->response.topics);
    topic->name = name;
    topic->error_code = error;
    return topic;
}

static void end_page(struct page *page, struct kl_str topic, int32_t partition)
{
    page->next.topic_name = topic;
    page->next.partition_index = partition;
    page->response.next_cursor = &page->next;
}

static void describe_partition(const struct page *page, const struct kl_partition_image *partition,
                               struct kl_describe_topic_partitions_response_partition *out)
{
    const bool has_leader_endpoint =
        kl_api_broker_endpoint(page->image, page->request->listener, partition->leader);
    out->partition_index = partition->index;
    out->leader_id = has_leader_endpoint ? partition->leader : KL_NO_LEADER;
    out->leader_epoch = partition->leader_epoch;
    out->replica_nodes = kl_api_broker_ids(partition->replicas);
    out->isr_nodes = kl_api_broker_ids(partition->isr);
    out->eligible_leader_replicas = kl_api_broker_ids(partition->elr);
    out->last_known_elr = kl_api_broker_ids(partition->last_known_elr);
    out->offline_replicas = kl_api_offline_replicas(page->request, page->image, partition);
}

static void describe_topic(struct page *page, const struct kl_topic_image *topic)
{
    const struct kl_request *request = page->request;
    const struct kl_describe_topic_partitions_request *body = request->body;
    if (page->remaining_partitions == 0) {
        end_page(page, topic->name, 0);
        return;
    }
    struct kl_describe_topic_partitions_response_topic *out =
        add_topic(page, topic->name, KL_WIRE_NONE);
    out->topic_id = topic->id;
    out->is_internal = kl_topic_is_internal(topic->name);
    out->topic_authorized_operations =
        kl_request_authorized_operations(request, KL_RESOURCE_TOPIC, topic->name);

    const bool resumes = body->cursor && kl_str_equal(body->cursor->topic_name, topic->name);
    const struct kl_partition_image first = { .index =
                                                  resumes ? body->cursor->partition_index : 0 };
    KL_TREE_EACH_FROM(struct kl_partition_image, partition, &topic->partitions, &first) {
        if (page->remaining_partitions == 0) {
            end_page(page, topic->name, partition->index);
            return;
        }
        page->remaining_partitions--;
        describe_partition(
            page, partition,
            kl_describe_topic_partitions_response_partition_push(request->arena, &out->partitions));
    }
}

static void describe_all(struct page *page, struct kl_str first_name)
{
    const struct kl_topic_image first = { .name = first_name };
    KL_TREE_EACH_FROM(struct kl_topic_image, topic, &page->image->topics, &first) {
        if (kl_request_authorize_unlogged(page->request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                          topic->name)) {
            describe_topic(page, topic);
        }
        if (page->response.next_cursor) {
            return;
        }
    }
}

static int compare_topics(const void *a, const void *b)
{
    return kl_str_compare(((const struct kl_describe_topic_partitions_request_topic *)a)->name,
                          ((const struct kl_describe_topic_partitions_request_topic *)b)->name);
}

static void describe_listed(struct page *page, struct kl_str first_name)
{
    const struct kl_describe_topic_partitions_request *body = page->request->body;
    qsort(body->topics.items, body->topics.count, sizeof(*body->topics.items), compare_topics);
    KL_EACH(asked, body->topics) {
        if (kl_str_compare(asked->name, first_name) < 0 ||
            (asked > body->topics.items && compare_topics(asked - 1, asked) == 0)) {
            continue;
        }
        const struct kl_topic_image *topic = kl_image_topic(page->image, asked->name);
        if (!kl_request_authorize(page->request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, asked->name)) {
            add_topic(page, asked->name, KL_WIRE_TOPIC_AUTHORIZATION_FAILED);
        } else if (!topic) {
            add_topic(page, asked->name,
                      kl_topic_name_fault(asked->name) ? KL_WIRE_INVALID_TOPIC_EXCEPTION
                                                       : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION)
                ->topic_authorized_operations =
                kl_request_authorized_operations(page->request, KL_RESOURCE_TOPIC, asked->name);
        } else {
            describe_topic(page, topic);
        }
        if (page->response.next_cursor) {
            return;
        }
    }
}

static bool is_cursor_valid(const struct kl_describe_topic_partitions_request *body)
{
    if (!body->cursor) {
        return true;
    }
    bool is_listed = body->topics.count == 0;
    KL_EACH(asked, body->topics) {
        is_listed |= kl_str_equal(asked->name, body->cursor->topic_name);
    }
    return is_listed && body->cursor->partition_index >= 0;
}

void kl_api_describe_topic_partitions(struct kl_request *request)
{
    const struct kl_describe_topic_partitions_request *body = request->body;
    const int32_t limit =
        kl_config_int(kl_request_config(request), KL_SET_MAX_REQUEST_PARTITION_SIZE_LIMIT);
    struct page page = {
        .request = request,
        .image = kl_request_image(request),
        .remaining_partitions = KL_MAX(KL_MIN(body->response_partition_limit, limit), 1),
        .response = kl_describe_topic_partitions_response_defaults,
    };
    const struct kl_str first_name = body->cursor ? body->cursor->topic_name : KL_STR("");
    if (!is_cursor_valid(body)) {
        KL_EACH(asked, body->topics) {
            add_topic(&page, asked->name, KL_WIRE_INVALID_REQUEST);
        }
    } else if (body->topics.count == 0) {
        describe_all(&page, first_name);
    } else {
        describe_listed(&page, first_name);
    }
    kl_request_finish(request, &page.response);
}
