/* Parses and formats the quorum-state file, in Kafka's form and in the forms that block Kafka. */
#include "handover/quorum_state.h"

#include <jansson.h>

#include "klamm/base/alloc.h"
#include "klamm/base/file.h"
#include "klamm/base/logging.h"

#define FILE_NAME "quorum-state"

/* Kafka's first election must not reuse an epoch in which Klamm had a leader. Naming the next epoch
 * would ensure that, but if Klamm's other voters are still running, Kafka's brokers would learn
 * that epoch and reject their leader. So the file names the same epoch, and a vote for an id that
 * no candidate has. */
#define NO_CANDIDATE INT32_MAX

struct kl_quorum_state_file kl_quorum_state_read(const char *log_path)
{
    char *path = kl_format("%s/" FILE_NAME, log_path);
    struct kl_buf text = { 0 };
    struct kl_quorum_state_file state = { KL_QUORUM_STATE_ABSENT };
    if (kl_path_read(path, KL_MIB, &text, NULL) == KL_OK) {
        json_t *object = json_loadb(kl_buf_str(&text).data, text.size, 0, NULL);
        const json_int_t epoch = json_integer_value(json_object_get(object, "leaderEpoch"));
        state.epoch = epoch > 0 && epoch < INT32_MAX ? (int32_t)epoch : 0;
        state.owner = KL_QUORUM_STATE_KAFKA;
        if (json_object_get(object, "klamm")) {
            state.owner = json_is_true(json_object_get(object, "handingBack"))
                              ? KL_QUORUM_STATE_HANDING_BACK
                              : KL_QUORUM_STATE_KLAMM;
        }
        json_decref(object);
    }
    kl_buf_fini(&text);
    free(path);
    return state;
}

enum kl_status kl_quorum_state_write(const char *log_path, struct kl_quorum_state_file state,
                                     struct kl_error *error)
{
    struct kl_buf text = { 0 };
    if (state.owner == KL_QUORUM_STATE_KAFKA) {
        kl_buf_printf(&text,
                      "{\"clusterId\":\"\",\"leaderId\":-1,\"leaderEpoch\":%d,\"votedId\":%d,"
                      "\"appliedOffset\":0,\"currentVoters\":[],\"data_version\":0}",
                      state.epoch, NO_CANDIDATE);
    } else {
        kl_buf_printf(&text,
                      "{\"klamm\":\"This is a Klamm voter's directory. Run klamm migrate hand-back "
                      "before you start Kafka here.\",\"leaderEpoch\":%d,\"handingBack\":%s}",
                      state.epoch, state.owner == KL_QUORUM_STATE_HANDING_BACK ? "true" : "false");
    }
    char *path = kl_format("%s/" FILE_NAME, log_path);
    const enum kl_status status = kl_path_replace(path, kl_buf_bytes(&text), error);
    free(path);
    kl_buf_fini(&text);
    return status;
}

enum kl_status kl_quorum_state_block_kafka(const char *log_path, struct kl_error *error)
{
    struct kl_quorum_state_file state = kl_quorum_state_read(log_path);
    if (state.owner == KL_QUORUM_STATE_KLAMM) {
        return KL_OK;
    }
    state.owner = KL_QUORUM_STATE_KLAMM;
    const enum kl_status status = kl_quorum_state_write(log_path, state, error);
    if (status == KL_NO_SPACE) {
        /* A full disk must not stop a voter. The next start tries again. */
        KL_WARN(QUORUM, "%s", error->message);
        return KL_OK;
    }
    return status;
}

enum kl_status kl_quorum_state_unblock_kafka(const char *log_path, struct kl_error *error)
{
    if (kl_quorum_state_read(log_path).owner != KL_QUORUM_STATE_KLAMM) {
        return KL_OK;
    }
    char *path = kl_format("%s/" FILE_NAME, log_path);
    const enum kl_status status = kl_path_remove(path, error);
    free(path);
    return status == KL_OK ? kl_dir_sync(log_path, error) : status;
}
