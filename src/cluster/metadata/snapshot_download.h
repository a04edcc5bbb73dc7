/* A metadata snapshot on its way from the controller, piece by piece (KIP-630).
 * Threads: owner only; ownership may move. */
#pragma once

#include "klamm/metadata/loader.h"
#include "klamm/protocol/messages/fetch_snapshot.h"

/* Zeroed, there is none. Setting id begins one. */
struct kl_snapshot_download {
    struct kl_position id;
    struct kl_buf contents;
    bool is_complete;

    /* The outcome of kl_snapshot_download_load. */
    struct kl_loader *loader;
    enum kl_status status;
    struct kl_error error;
};

/* Leaves it zeroed. */
void kl_snapshot_download_reset(struct kl_snapshot_download *download);

/* Makes request ask for the next piece, from the leader of that epoch. */
void kl_snapshot_download_fill_request(const struct kl_snapshot_download *download,
                                       int32_t leader_epoch,
                                       struct kl_fetch_snapshot_request *request,
                                       struct kl_arena *arena);

/* False if response does not hold that piece. *code is then its error, if it gives one. */
bool kl_snapshot_download_append(struct kl_snapshot_download *download,
                                 const struct kl_fetch_snapshot_response *response, int16_t *code);

/* Reads a complete one, which may take too long for a loop. */
void kl_snapshot_download_load(struct kl_snapshot_download *download);
