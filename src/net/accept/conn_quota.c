/* Counts connections and their creation rates per broker, listener and IP address, and checks
 * them against the limits. */
#include "klamm/net/conn_quota.h"

#include "accept/creation_rate.h"
#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"

/* The limits and usage of the whole broker, or of one listener. */
struct scope {
    struct kl_conn_limits limits;
    size_t count;
    struct kl_rate rate;
};

struct kl_quota_listener {
    struct scope scope;
    bool is_protected;
    bool is_retired; /* The listener was removed; the struct is freed with its last connection. */
};

struct kl_quota_address {
    struct kl_ip ip;
    size_t count;
    struct kl_rate rate;
    struct kl_list idle_link;
};

struct ip_table {
    int32_t fallback;
    KL_VEC(struct kl_ip_limit) ranges;
};

struct kl_conn_quota {
    struct kl_rate_windows windows;
    struct scope broker;
    size_t protected_count;
    struct ip_table ip_counts;
    struct ip_table ip_rates;
    struct kl_map addresses;
    /* Addresses that have no connection but whose creation rate is still tracked, oldest first. */
    struct kl_list idle_addresses;
    size_t idle_address_count;
};

static const struct kl_conn_limits no_limits = { KL_CONN_UNLIMITED, KL_CONN_UNLIMITED };

static void set_table(struct ip_table *table, struct kl_ip_limits limits)
{
    table->fallback = limits.fallback;
    table->ranges.count = 0;
    KL_EACH(item, limits) {
        KL_VEC_PUSH(&table->ranges, *item);
    }
}

static void look_up_limit(const struct ip_table *table, const struct kl_ip *ip,
                          struct kl_admission *admission)
{
    const struct kl_ip_limit *best = NULL;
    KL_EACH(item, table->ranges) {
        if ((!best || item->range.prefix_bits >= best->range.prefix_bits) &&
            kl_ip_range_contains(&item->range, ip)) {
            best = item;
        }
    }
    admission->limit = best ? best->limit : table->fallback;
    admission->is_override = best != NULL;
}

static void unlink_if_idle(struct kl_conn_quota *quota, struct kl_quota_address *address)
{
    if (kl_list_is_linked(&address->idle_link)) {
        kl_list_remove(&address->idle_link);
        quota->idle_address_count--;
    }
}

static void free_address(struct kl_conn_quota *quota, struct kl_quota_address *address)
{
    unlink_if_idle(quota, address);
    kl_map_remove(&quota->addresses, KL_BYTES_OF(address->ip));
    kl_rate_fini(&address->rate);
    free(address);
}

static struct kl_quota_address *oldest_idle_address(const struct kl_conn_quota *quota)
{
    return KL_CONTAINER_OF(quota->idle_addresses.next, struct kl_quota_address, idle_link);
}

/* Finds or creates the entry for ip, after freeing idle entries whose rates have expired. The
 * caller must count a connection in the entry, or pass it to release_address. */
static struct kl_quota_address *acquire_address(struct kl_conn_quota *quota, const struct kl_ip *ip,
                                                int64_t now_ms)
{
    while (quota->idle_address_count > 0 &&
           kl_rate_has_expired(&oldest_idle_address(quota)->rate, quota->windows, now_ms)) {
        free_address(quota, oldest_idle_address(quota));
    }
    struct kl_quota_address *address = kl_map_get(&quota->addresses, KL_BYTES_OF(*ip));
    if (!address) {
        address = KL_NEW(struct kl_quota_address);
        address->ip = *ip;
        kl_list_init(&address->idle_link);
        kl_map_put(&quota->addresses, KL_BYTES_OF(address->ip), address);
    }
    unlink_if_idle(quota, address);
    return address;
}

static void release_address(struct kl_conn_quota *quota, struct kl_quota_address *address)
{
    if (address->count > 0) {
        return;
    }
    if (!address->rate.events) {
        free_address(quota, address);
        return;
    }
    if (quota->idle_address_count == KL_CONN_MAX_IDLE_ADDRESSES) {
        free_address(quota, oldest_idle_address(quota));
    }
    kl_list_push_back(&quota->idle_addresses, &address->idle_link);
    quota->idle_address_count++;
}

struct kl_conn_quota *kl_conn_quota_new(struct kl_rate_windows windows)
{
    KL_ASSERT(windows.count > 0 && windows.size_ms > 0);
    struct kl_conn_quota *quota = KL_NEW(struct kl_conn_quota);
    quota->windows = windows;
    quota->broker.limits = no_limits;
    quota->ip_counts.fallback = quota->ip_rates.fallback = KL_CONN_UNLIMITED;
    kl_list_init(&quota->idle_addresses);
    return quota;
}

void kl_conn_quota_free(struct kl_conn_quota *quota)
{
    KL_ASSERT(quota->broker.count == 0 && quota->addresses.count == quota->idle_address_count);
    KL_MAP_EACH(struct kl_quota_address, address, &quota->addresses) {
        free_address(quota, address);
    }
    kl_map_fini(&quota->addresses);
    KL_VEC_FINI(&quota->ip_counts.ranges);
    KL_VEC_FINI(&quota->ip_rates.ranges);
    kl_rate_fini(&quota->broker.rate);
    free(quota);
}

void kl_conn_quota_set_broker(struct kl_conn_quota *quota, struct kl_conn_limits limits)
{
    quota->broker.limits = limits;
}

void kl_conn_quota_set_ip_counts(struct kl_conn_quota *quota, struct kl_ip_limits limits)
{
    set_table(&quota->ip_counts, limits);
}

void kl_conn_quota_set_ip_rates(struct kl_conn_quota *quota, struct kl_ip_limits limits)
{
    set_table(&quota->ip_rates, limits);
}

struct kl_quota_listener *kl_quota_listener_new(void)
{
    struct kl_quota_listener *listener = KL_NEW(struct kl_quota_listener);
    listener->scope.limits = no_limits;
    return listener;
}

void kl_conn_quota_set_listener(struct kl_conn_quota *quota, struct kl_quota_listener *listener,
                                struct kl_conn_limits limits, bool is_protected)
{
    quota->protected_count -= listener->is_protected ? listener->scope.count : 0;
    quota->protected_count += is_protected ? listener->scope.count : 0;
    listener->is_protected = is_protected;
    listener->scope.limits = limits;
}

static void free_listener_if_unused(struct kl_quota_listener *listener)
{
    if (listener->is_retired && listener->scope.count == 0) {
        kl_rate_fini(&listener->scope.rate);
        free(listener);
    }
}

void kl_quota_listener_retire(struct kl_quota_listener *listener)
{
    listener->is_retired = true;
    free_listener_if_unused(listener);
}

static bool is_full(const struct scope *scope)
{
    return scope->count >= (size_t)scope->limits.max_connections;
}

/* The earliest time at which the rate limit allows another accept. Kafka accepts a socket and
 * then delays it. Delaying the next accept gives the same pace, and leaves the waiting sockets
 * in the kernel's backlog. */
static int64_t next_accept_ms(const struct kl_conn_quota *quota, const struct scope *scope)
{
    const struct kl_rate *rate = &scope->rate;
    if (!rate->events) {
        return INT64_MIN;
    }
    return rate->latest_ms +
           kl_rate_delay_ms(rate, quota->windows, scope->limits.max_rate, rate->latest_ms);
}

struct kl_accept_block kl_conn_quota_check(const struct kl_conn_quota *quota,
                                           const struct kl_quota_listener *listener, int64_t now_ms)
{
    /* Check the broker's limits first. A listener inherits them by default, so when both are
     * reached, the broker's limit is the one that an operator must raise. */
    if (!listener->is_protected && is_full(&quota->broker)) {
        return (struct kl_accept_block){ .cause = KL_BLOCKED_BROKER_FULL };
    }
    if (is_full(&listener->scope)) {
        return (struct kl_accept_block){ .cause = KL_BLOCKED_LISTENER_FULL };
    }
    const int64_t listener_ms = next_accept_ms(quota, &listener->scope);
    const int64_t broker_ms =
        listener->is_protected ? INT64_MIN : next_accept_ms(quota, &quota->broker);
    if (broker_ms > now_ms && broker_ms >= listener_ms) {
        return (struct kl_accept_block){ KL_BLOCKED_BROKER_RATE, broker_ms };
    }
    if (listener_ms > now_ms) {
        return (struct kl_accept_block){ KL_BLOCKED_LISTENER_RATE, listener_ms };
    }
    return (struct kl_accept_block){ .cause = KL_NOT_BLOCKED };
}

static struct kl_admission check_address_limits(const struct kl_conn_quota *quota,
                                                struct kl_quota_address *address, int64_t now_ms)
{
    struct kl_admission admission = { .result = KL_ADMITTED };
    look_up_limit(&quota->ip_rates, &address->ip, &admission);
    admission.close_delay_ms =
        kl_rate_delay_ms(&address->rate, quota->windows, admission.limit, now_ms);
    if (admission.close_delay_ms > 0) {
        admission.result = KL_REFUSED_IP_RATE;
        return admission;
    }
    if (admission.limit != KL_CONN_UNLIMITED) {
        kl_rate_record(&address->rate, quota->windows, now_ms);
    }
    look_up_limit(&quota->ip_counts, &address->ip, &admission);
    if (address->count >= (size_t)admission.limit) {
        admission.result = KL_REFUSED_IP_COUNT;
    }
    return admission;
}

struct kl_admission kl_conn_quota_admit(struct kl_conn_quota *quota,
                                        struct kl_quota_listener *listener, const struct kl_ip *ip,
                                        int64_t now_ms)
{
    struct kl_admission admission = { .result = KL_ADMITTED };
    struct kl_quota_address *address = NULL;
    if (!listener->is_protected) {
        address = acquire_address(quota, ip, now_ms);
        admission = check_address_limits(quota, address, now_ms);
    }
    /* A connection refused for its address's rate does not count toward the listener's or the
     * broker's rate, so that one address cannot use those up. */
    if (admission.result != KL_REFUSED_IP_RATE) {
        kl_rate_record(&listener->scope.rate, quota->windows, now_ms);
        if (!listener->is_protected) {
            kl_rate_record(&quota->broker.rate, quota->windows, now_ms);
        }
    }
    if (admission.result != KL_ADMITTED) {
        release_address(quota, address);
        return admission;
    }
    quota->broker.count++;
    listener->scope.count++;
    if (address) {
        address->count++;
    } else {
        quota->protected_count++;
    }
    admission.slot = (struct kl_conn_slot){ listener, address };
    return admission;
}

void kl_conn_quota_release(struct kl_conn_quota *quota, struct kl_conn_slot slot)
{
    KL_ASSERT(slot.listener->scope.count > 0);
    quota->broker.count--;
    quota->protected_count -= slot.listener->is_protected ? 1 : 0;
    slot.listener->scope.count--;
    free_listener_if_unused(slot.listener);
    if (slot.address) {
        slot.address->count--;
        release_address(quota, slot.address);
    }
}

size_t kl_conn_quota_excess(const struct kl_conn_quota *quota)
{
    const size_t floor =
        KL_MAX((size_t)quota->broker.limits.max_connections, quota->protected_count);
    return quota->broker.count > floor ? quota->broker.count - floor : 0;
}

bool kl_conn_quota_evict(struct kl_conn_quota *quota, struct kl_conn_slot slot)
{
    if (slot.listener->is_protected || kl_conn_quota_excess(quota) == 0) {
        return false;
    }
    kl_conn_quota_release(quota, slot);
    return true;
}

size_t kl_conn_quota_total(const struct kl_conn_quota *quota)
{
    return quota->broker.count;
}

size_t kl_quota_listener_count(const struct kl_quota_listener *listener)
{
    return listener->scope.count;
}

size_t kl_conn_quota_address_count(const struct kl_conn_quota *quota)
{
    return quota->addresses.count;
}

size_t kl_conn_quota_ip_rate_count(const struct kl_conn_quota *quota)
{
    return quota->ip_rates.ranges.count + (quota->ip_rates.fallback != KL_CONN_UNLIMITED);
}
