/* Runs a target's seeds and then the named inputs, without libFuzzer. Usage: replay TARGET [FILE or
 * DIRECTORY]... */
#include <stdio.h>

#include "fuzz.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"

#define REPLAY_OPTIONAL_WAIT_MS 500

static void replay(const char *path)
{
    struct kl_arena arena = { 0 };
    struct kl_path_info info;
    struct kl_error error;
    FUZZ_MUST(kl_path_stat(path, &info, &error), error);
    if (info.is_directory) {
        struct kl_dir_listing listing;
        FUZZ_MUST(kl_dir_list(path, &arena, &listing, &error), error);
        KL_EACH(entry, listing) {
            replay(kl_arena_format(&arena, "%s/%s", path, entry->name).data);
        }
    } else {
        struct kl_buf data = { 0 };
        (void)fprintf(stderr, "== %s\n", path);
        FUZZ_MUST(kl_path_read(path, 16 * KL_MIB, &data, &error), error);
        fuzz_run(kl_buf_bytes(&data), REPLAY_OPTIONAL_WAIT_MS);
        kl_buf_fini(&data);
    }
    kl_arena_fini(&arena);
}

int main(int argc, char **argv)
{
    fuzz_start(argc > 1 ? argv[1] : "");
    int status = 0;
    for (size_t i = 0; i < fuzz_seeds()->count; i++) {
        if (!fuzz_run(fuzz_seeds()->items[i], FUZZ_TIMEOUT_MS)) {
            (void)fprintf(stderr, "seed %zu is rejected, so fuzzing from it would cover little\n",
                          i);
            status = 1;
        }
    }
    for (int i = 2; i < argc; i++) {
        replay(argv[i]);
    }
    fuzz_stop();
    return status;
}
