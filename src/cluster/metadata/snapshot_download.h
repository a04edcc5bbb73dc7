/* Downloads a metadata snapshot from the controller, one FetchSnapshot chunk at a time (KIP-630).
 * Threads: owner only; ownership may move. */
#pragma once

#include "klamm/metadata/loader.h"
#include "klamm/protocol/messages/fetch_snapshot.h"

/* A zeroed struct means that no download is in progress. Set id to start one. */
struct kl_snapshot_download {
    struct kl_position id;
    struct kl_buf contents;
    bool is_complete;

    /* The outcome of kl_snapshot_download_load. */
    struct kl_loader *loader;
    enum kl_status status;
    struct kl_error error;
};

/* Frees the downloaded bytes and the loader, and zeroes the struct. */
void kl_snapshot_download_reset(struct kl_snapshot_download *download);

/* Fills in request to ask the leader of leader_epoch for the next chunk. */
void kl_snapshot_download_fill_request(const struct kl_snapshot_download *download,
                                       int32_t leader_epoch,
                                       struct kl_fetch_snapshot_request *request,
                                       struct kl_arena *arena);

/* Appends the chunk in response. Returns false if response does not hold the expected chunk; *code
 * is then the response's error code, which may be KL_WIRE_NONE. */
bool kl_snapshot_download_append(struct kl_snapshot_download *download,
                                 const struct kl_fetch_snapshot_response *response, int16_t *code);

/* Parses a completed download into loader, status and error. This is slow, so run it on a
 * worker. */
void kl_snapshot_download_load(struct kl_snapshot_download *download);
