/* Creates, reads and repairs libraft's directory, and formats and parses the bootstrap config. */
#include "libraft/raft_dir.h"

#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/config/properties.h"
#include "libraft/raft_id.h"

/* Small, because libraft preallocates three segments. An entry may be larger than a segment. */
#define SEGMENT_BYTES KL_MIB

#define MAX_FILE_BYTES (4 * KL_KIB)

void kl_bootstrap_config_format(const struct kl_bootstrap_config *bootstrap_config,
                                struct kl_buf *out)
{
    kl_buf_printf(out, "quorum.id=%s\nepoch.base=%d\nfounders=",
                  kl_uuid_format(bootstrap_config->quorum_id).text, bootstrap_config->epoch_base);
    for (size_t i = 0; i < bootstrap_config->initial_voter_count; i++) {
        kl_buf_printf(out, "%s%" PRId64, i > 0 ? "," : "", bootstrap_config->initial_voters[i]);
    }
    kl_buf_printf(out, "\n");
    KL_EACH(voter, bootstrap_config->addresses) {
        kl_buf_printf(out, "host.%d=%s\nport.%d=%u\n", voter->id, voter->address.host, voter->id,
                      voter->address.port);
    }
}

static struct kl_str value_of(struct kl_properties properties, const char *key)
{
    const struct kl_property *property = kl_properties_find(properties, kl_str_from(key));
    return property ? property->value : KL_STR("");
}

static bool parse_initial_voters(struct kl_str list, struct kl_bootstrap_config *bootstrap_config)
{
    struct kl_str item;
    while (kl_str_split(&list, ',', &item)) {
        int64_t raft_id = 0;
        if (bootstrap_config->initial_voter_count == KL_MAX_VOTERS ||
            !kl_str_to_i64(item, &raft_id) || !kl_raft_id_is_valid(raft_id)) {
            return false;
        }
        bootstrap_config->initial_voters[bootstrap_config->initial_voter_count++] = raft_id;
    }
    return bootstrap_config->initial_voter_count >= 2;
}

static void parse_addresses(struct kl_properties properties, struct kl_arena *arena,
                            struct kl_bootstrap_config *bootstrap_config)
{
    for (size_t i = 0; i < bootstrap_config->initial_voter_count; i++) {
        struct kl_voter voter = { .id = kl_raft_id_node(bootstrap_config->initial_voters[i]) };
        const struct kl_str host =
            value_of(properties, kl_arena_format(arena, "host.%d", voter.id).data);
        int64_t port = 0;
        if (kl_str_to_i64(value_of(properties, kl_arena_format(arena, "port.%d", voter.id).data),
                          &port)) {
            voter.address = kl_voter_address_of(host, (int32_t)port);
        }
        if (voter.address.host[0]) {
            kl_voter_set_add(&bootstrap_config->addresses, &voter);
        }
    }
}

enum kl_status kl_bootstrap_config_parse(struct kl_bytes text,
                                         struct kl_bootstrap_config *bootstrap_config,
                                         struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_properties properties;
    int64_t epoch_base = 0;
    *bootstrap_config = (struct kl_bootstrap_config){ 0 };
    const bool is_valid =
        kl_properties_parse(text, &arena, &properties, NULL) == KL_OK &&
        kl_uuid_parse(value_of(properties, "quorum.id"), &bootstrap_config->quorum_id) &&
        kl_str_to_i64(value_of(properties, "epoch.base"), &epoch_base) && epoch_base >= 0 &&
        epoch_base < INT32_MAX &&
        parse_initial_voters(value_of(properties, "founders"), bootstrap_config);
    if (is_valid) {
        parse_addresses(properties, &arena, bootstrap_config);
    }
    kl_arena_fini(&arena);
    bootstrap_config->epoch_base = (int32_t)epoch_base;
    return is_valid ? KL_OK
                    : kl_fail(error, KL_CORRUPT,
                              "the quorum's bootstrap config (the file charter) is malformed");
}

static enum kl_status read_file(const char *dir, const char *name, struct kl_buf *out,
                                struct kl_error *error)
{
    char *path = kl_format("%s/%s", dir, name);
    const enum kl_status status = kl_path_read(path, MAX_FILE_BYTES, out, error);
    free(path);
    return status;
}

static enum kl_status write_file(const char *dir, const char *name, struct kl_buf *text,
                                 struct kl_error *error)
{
    char *path = kl_format("%s/%s", dir, name);
    const enum kl_status status = kl_path_replace(path, kl_buf_bytes(text), error);
    free(path);
    kl_buf_fini(text);
    return status;
}

static enum kl_status read_id(const char *dir, int32_t node_id, int64_t *raft_id,
                              struct kl_error *error)
{
    struct kl_buf text = { 0 };
    enum kl_status status = read_file(dir, "id", &text, error);
    if (status == KL_OK &&
        !(kl_str_to_i64(kl_str_trim(kl_buf_str(&text)), raft_id) && kl_raft_id_is_valid(*raft_id) &&
          kl_raft_id_node(*raft_id) == node_id)) {
        status = kl_fail(error, KL_CORRUPT, "%s/id is not an id of node %d", dir, node_id);
    }
    kl_buf_fini(&text);
    return status;
}

static enum kl_status sync_parent(const char *path, struct kl_error *error)
{
    char *parent = kl_format("%s/..", path);
    const enum kl_status status = kl_dir_sync(parent, error);
    free(parent);
    return status;
}

static enum kl_status read_member(const char *path, int32_t node_id,
                                  struct kl_membership *membership, struct kl_error *error)
{
    struct kl_buf text = { 0 };
    enum kl_status status = read_id(path, node_id, &membership->raft_id, error);
    if (status == KL_OK) {
        status = read_file(path, "charter", &text, error);
    }
    if (status == KL_OK) {
        status =
            kl_bootstrap_config_parse(kl_buf_bytes(&text), &membership->bootstrap_config, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "%s is damaged; remove it, and this voter will rejoin the quorum",
                        path);
    }
    kl_buf_fini(&text);
    return status;
}

/* Empties the staging directory, raft.new, except for the id file, which is created if needed. An
 * existing raft id is kept, because other voters may already have put it in the bootstrap
 * config. */
static enum kl_status open_staging_dir(const char *staging, int32_t node_id, int64_t *raft_id,
                                       struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_create(staging, error);
    if (status == KL_OK) {
        status = kl_dir_list(staging, &arena, &listing, error);
    }
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        if (strcmp(listing.items[i].name, "id") != 0) {
            status = kl_path_remove(
                kl_arena_format(&arena, "%s/%s", staging, listing.items[i].name).data, error);
        }
    }
    kl_arena_fini(&arena);
    if (status != KL_OK || read_id(staging, node_id, raft_id, NULL) == KL_OK) {
        return status;
    }
    *raft_id = kl_raft_id_new(node_id);
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "%" PRId64 "\n", *raft_id);
    status = write_file(staging, "id", &text, error);
    return status == KL_OK ? sync_parent(staging, error) : status;
}

enum kl_status kl_raft_dir_open(const char *path, int32_t node_id, struct kl_membership *membership,
                                struct kl_error *error)
{
    struct kl_path_info info;
    *membership = (struct kl_membership){
        .is_member = kl_path_stat(path, &info, NULL) != KL_NOT_FOUND,
    };
    if (membership->is_member) {
        return read_member(path, node_id, membership, error);
    }
    char *staging = kl_format("%s.new", path);
    const enum kl_status status = open_staging_dir(staging, node_id, &membership->raft_id, error);
    free(staging);
    return status;
}

/* Segments are "<first index>-<last index>" or "open-<number>". */
static bool is_closed_segment(const char *name)
{
    return name[0] >= '0' && name[0] <= '9';
}

/* Deletes the segments from listing index `from` onwards. They are deleted newest first, with a
 * sync after each, so that a crash leaves no gap in the log. */
static enum kl_status drop_segments(const char *path, struct kl_dir_listing listing, size_t from,
                                    struct kl_error *error)
{
    enum kl_status status = KL_OK;
    for (size_t i = listing.count; status == KL_OK && i > from; i--) {
        const char *name = listing.items[i - 1].name;
        if (is_closed_segment(name) || kl_str_starts_with(kl_str_from(name), KL_STR("open-"))) {
            char *file = kl_format("%s/%s", path, name);
            status = kl_path_remove(file, error);
            status = status == KL_OK ? kl_dir_sync(path, error) : status;
            free(file);
        }
    }
    return status;
}

enum kl_status kl_raft_dir_drop_entries(const char *path, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(path, &arena, &listing, error);
    status = status == KL_OK ? drop_segments(path, listing, 0, error) : status;
    kl_arena_fini(&arena);
    return status;
}

enum kl_status kl_raft_dir_finish_truncation(const char *path, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(path, &arena, &listing, error);
    for (size_t i = 1; status == KL_OK && i < listing.count; i++) {
        const char *name = listing.items[i].name;
        if (is_closed_segment(name) &&
            strncmp(name, listing.items[i - 1].name, strcspn(name, "-") + 1) == 0) {
            status = drop_segments(path, listing, i, error);
            break;
        }
    }
    kl_arena_fini(&arena);
    return status;
}

static int skip_init(struct raft_uv_transport *transport, raft_id id, const char *address)
{
    (void)transport;
    (void)id;
    (void)address;
    return 0;
}

static int skip_listen(struct raft_uv_transport *transport, raft_uv_accept_cb on_accepted)
{
    (void)transport;
    (void)on_accepted;
    return 0;
}

static void skip_close(struct raft_uv_transport *transport, raft_uv_transport_close_cb on_closed)
{
    on_closed(transport);
}

enum kl_status kl_raft_dir_attach(const char *path, struct uv_loop_s *loop,
                                  struct raft_uv_transport *transport, struct raft_io *io,
                                  struct kl_error *error)
{
    *transport = (struct raft_uv_transport){
        .version = 1,
        .init = skip_init,
        .listen = skip_listen,
        .close = skip_close,
    };
    *io = (struct raft_io){ 0 };
    if (raft_uv_init(io, loop, path, transport) != 0) {
        return kl_fail(error, KL_IO, "libraft cannot use %s: %s", path, io->errmsg);
    }
    raft_uv_set_segment_size(io, SEGMENT_BYTES);

    /* Auto-recovery would silently drop every entry after a damaged one. */
    raft_uv_set_auto_recovery(io, false);

    /* Even when tracing is disabled, libraft formats a tracer's messages into static buffers that
     * all threads share. */
    raft_uv_set_tracer(io, NULL);
    return KL_OK;
}

static int bootstrap(struct raft_io *io, const struct kl_bootstrap_config *bootstrap_config)
{
    struct raft_configuration voters;
    raft_configuration_init(&voters);
    int result = 0;
    for (size_t i = 0; result == 0 && i < bootstrap_config->initial_voter_count; i++) {
        const int64_t id = bootstrap_config->initial_voters[i];
        result =
            raft_configuration_add(&voters, (raft_id)id, kl_raft_address_of(id).text, RAFT_VOTER);
    }
    if (result == 0) {
        result = io->bootstrap(io, &voters);
    }
    raft_configuration_close(&voters);
    return result;
}

static enum kl_status write_first_entry(const char *staging, int64_t own_id,
                                        const struct kl_bootstrap_config *bootstrap_config,
                                        struct kl_error *error)
{
    struct uv_loop_s loop;
    const int loop_result = uv_loop_init(&loop);
    if (loop_result != 0) {
        return kl_fail_errno(error, -loop_result, "cannot set up %s", staging);
    }
    struct raft_uv_transport transport;
    struct raft_io io;
    enum kl_status status = kl_raft_dir_attach(staging, &loop, &transport, &io, error);
    if (status == KL_OK) {
        int result = io.init(&io, (raft_id)own_id, kl_raft_address_of(own_id).text);
        if (result == 0) {
            result = bootstrap(&io, bootstrap_config);
            io.close(&io, NULL);
            uv_run(&loop, UV_RUN_DEFAULT);
        }
        if (result != 0) {
            status = kl_fail(error, KL_IO, "libraft cannot set up %s: %s", staging,
                             io.errmsg[0] ? io.errmsg : raft_strerror(result));
        }
        raft_uv_close(&io);
    }
    uv_loop_close(&loop);
    return status;
}

enum kl_status kl_raft_dir_create(const char *path, int64_t raft_id,
                                  const struct kl_bootstrap_config *bootstrap_config,
                                  struct kl_error *error)
{
    char *staging = kl_format("%s.new", path);
    enum kl_status status = KL_OK;
    for (size_t i = 0; status == KL_OK && i < bootstrap_config->initial_voter_count; i++) {
        if (bootstrap_config->initial_voters[i] == raft_id) {
            status = write_first_entry(staging, raft_id, bootstrap_config, error);
        }
    }
    if (status == KL_OK) {
        struct kl_buf text = { 0 };
        kl_bootstrap_config_format(bootstrap_config, &text);
        status = write_file(staging, "charter", &text, error);
    }
    if (status == KL_OK) {
        status = kl_path_rename(staging, path, error);
    }
    free(staging);
    return status == KL_OK ? sync_parent(path, error) : status;
}
