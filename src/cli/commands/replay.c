/* streampool replay */
#include "base/size.h"
#include "cli/commands/commands.h"
#include "cli/log/player.h"
#include "cli/support/complain.h"
#include "cli/support/json.h"
#include "cli/support/simulator.h"
#include "cli/support/values.h"
#include "trace/trace.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <streampool/streampool.h>
#include <string.h>

enum {
    JSON_FORMAT_VERSION = 1,
    MOST_PASSES = 100
};

enum {
    STREAMS,
    PASSES,
    LAG,
    DEVICE_SIZE,
    JSON
};

static const cli_flag_t flags[] = {
    [STREAMS] = {"streams", "logged|per-thread|one", "logged",
                 "The log's own streams, each thread's default stream, or one for everything"},
    [PASSES] = {"passes", "N", "1", "Replay each log this often, on the same pool"},
    [LAG] = {"lag", "FREES", NULL,
             "With --sim: streams finish their work only after this many frees"},
    [DEVICE_SIZE] = {"device-size", "SIZE", NULL, "With --sim: the device's memory, if not 80 GiB"},
    [JSON] = {"json", NULL, NULL, "Print the results as JSON"},
};

static const char *const stream_names[] = {"logged", "per-thread", "one"};

typedef struct pass {
    player_result_t played;
    uint64_t peak_reserved_bytes, slabs_taken, slabs_returned, fences_recorded;
} pass_t;

typedef struct replay {
    player_streams_t streams;
    unsigned passes;
    uint64_t device_size;
    bool json;
    char device[256];
    json_t document; /* open from the heading to the end, with --json */
} replay_t;

/* ---- Streams that lag ---- */

static struct {
    unsigned frees, so_far;
    __typeof__(sim_stall) *stall;
    __typeof__(sim_resume) *resume;
} lag;

static bool release_late(void *block, size_t size, CUstream stream)
{
    if (++lag.so_far % lag.frees == 0)
        lag.resume();
    lag.stall(stream);
    return player_streampool.release(block, size, stream);
}

/* ---- Flags ---- */

#define FLAG(flag) ((cli_value_t){flags[flag].name, values[flag]})

static bool read_flags(const cli_arguments_t *arguments, replay_t *replay)
{
    const char *const *values = arguments->values;
    while (replay->streams < SP_COUNT(stream_names) &&
           strcmp(values[STREAMS], stream_names[replay->streams]) != 0)
        replay->streams++;
    if (replay->streams == SP_COUNT(stream_names))
        return CLI_BAD_VALUE(FLAG(STREAMS), "the choices are %s", flags[STREAMS].syntax);
    if ((values[LAG] || values[DEVICE_SIZE]) && !arguments->simulate)
        return CLI_FAIL(false, "--%s needs --sim", flags[values[LAG] ? LAG : DEVICE_SIZE].name);
    if (!*arguments->operands)
        return CLI_FAIL(false, "replay needs a log: streampool replay [options] FILE...");
    replay->json = values[JSON] != NULL;
    return cli_read_numbers(FLAG(PASSES), MOST_PASSES, &replay->passes, 1) &&
           (!values[LAG] || cli_read_numbers(FLAG(LAG), 100000, &lag.frees, 1)) &&
           (!values[DEVICE_SIZE] ||
            cli_read_size(FLAG(DEVICE_SIZE), CLI_SIM_LARGEST_DEVICE, &replay->device_size));
}

/* ---- Output ---- */

static void print_heading(const replay_t *replay)
{
    printf("Replay on %s%s; streams: %s\n\n", replay->device,
           sp_driver_is_simulated() ? " (SIMULATED: the times are not GPU figures)" : "",
           stream_names[replay->streams]);
    printf("%4s %11s %7s %9s %11s %13s %5s %11s %8s  %s\n", "pass", "allocations", "threads",
           "time", "peak live", "peak reserved", "ratio", "growths", "returns", "log");
}

static void print_row(const char *path, unsigned number, const pass_t *pass)
{
    char name[PATH_MAX];
    const player_result_t *played = &pass->played;
    snprintf(name, sizeof name, "%s", path);
    printf("%4u %11" PRIu64 " %7" PRIu32 " %9s %11s %13s %5.2f %11" PRIu64 " %8" PRIu64 "  %s\n",
           number, played->allocations, played->threads, CLI_TIME(played->nanoseconds),
           SP_SIZE(played->peak_live_bytes), SP_SIZE(pass->peak_reserved_bytes),
           (double)pass->peak_reserved_bytes / (double)sp_max(played->peak_live_bytes, 1),
           pass->slabs_taken, pass->slabs_returned, cli_make_printable(name));
    fflush(stdout);
}

static void print_json_heading(replay_t *replay)
{
    json_t *json = &replay->document;
    json_begin(json, JSON_FORMAT_VERSION);
    json_string(json, "streampool", streampool_version());
    json_string(json, "device", replay->device);
    json_bool(json, "simulated", sp_driver_is_simulated());
    json_string(json, "streams", stream_names[replay->streams]);
    json_open_array(json, "traces", JSON_BLOCK);
}

static void print_pass_fields(json_t *json, const pass_t *pass)
{
    json_fixed(json, "seconds", (double)pass->played.nanoseconds / 1e9, 9);
    json_integer(json, "peak_reserved_bytes", pass->peak_reserved_bytes);
    json_integer(json, "slabs_taken", pass->slabs_taken);
    json_integer(json, "slabs_returned", pass->slabs_returned);
    json_integer(json, "fences_recorded", pass->fences_recorded);
}

/* A log's object has the figures of the first pass itself, and those of every pass in an array. */
static void print_json(replay_t *replay, const char *path, const pass_t *passes)
{
    json_t *json = &replay->document;
    const player_result_t *played = &passes->played;
    json_open_object(json, NULL, JSON_INLINE);
    json_string(json, "file", path);
    json_integer(json, "allocations", played->allocations);
    json_integer(json, "frees", played->frees);
    json_integer(json, "threads", played->threads);
    json_integer(json, "peak_live_bytes", played->peak_live_bytes);
    json_break(json);
    print_pass_fields(json, passes);
    json_break(json);
    json_open_array(json, "passes", JSON_HANGING);
    for (unsigned pass = 0; pass < replay->passes; pass++) {
        json_open_object(json, NULL, JSON_INLINE);
        print_pass_fields(json, &passes[pass]);
        json_close(json);
    }
    json_close(json);
    json_close(json);
}

/* ---- Running ---- */

static bool check(streampool_status_t status)
{
    return !status || CLI_FAIL(false, "%s", streampool_last_error());
}

static bool play_pass(player_t *player, const char *path, pass_t *pass)
{
    streampool_stats_t before;
    streampool_stats_t after;
    if (!check(streampool_reset_peaks()) || !check(streampool_get_stats(&before, sizeof before)) ||
        !player_play(player, path, &pass->played) ||
        !check(streampool_get_stats(&after, sizeof after)))
        return false;
    pass->peak_reserved_bytes = after.peak_reserved_bytes;
    pass->slabs_taken = after.slabs_taken - before.slabs_taken;
    pass->slabs_returned = after.slabs_returned - before.slabs_returned;
    pass->fences_recorded = after.fences_recorded - before.fences_recorded;
    return true;
}

static bool play_log(replay_t *replay, const char *path)
{
    player_allocator_t allocator = player_streampool;
    if (lag.frees)
        allocator.release = release_late;
    lag.so_far = 0;
    player_t *player = player_create(&allocator, replay->streams);
    if (!player)
        return false;
    pass_t passes[MOST_PASSES] = {0};
    bool played = true;
    for (unsigned pass = 0; played && pass < replay->passes; pass++)
        if ((played = play_pass(player, path, &passes[pass])) && !replay->json)
            print_row(path, pass + 1, &passes[pass]);
    if (played && replay->json)
        print_json(replay, path, passes);
    player_destroy(player);
    return check(streampool_trim(0)) && played;
}

static int run(const cli_arguments_t *arguments)
{
    replay_t replay = {0};
    if (!read_flags(arguments, &replay))
        return CLI_BAD_USAGE;
    /* A variable that is left over from recording would have us write over what we read. */
    sp_trace_forgo();
    if (arguments->simulate && sp_driver_open()) {
        CLI_SIM(sim_keep_no_bytes)();
        lag.stall = CLI_SIM(sim_stall);
        lag.resume = CLI_SIM(sim_resume);
        if (replay.device_size)
            CLI_SIM(sim_set_memory)(replay.device_size);
    }
    if (!cli_name_device(replay.device, sizeof replay.device))
        return CLI_FAILED;

    if (replay.json)
        print_json_heading(&replay);
    else
        print_heading(&replay);
    int status = CLI_OK;
    for (char **path = arguments->operands; *path; path++)
        if (!play_log(&replay, *path))
            status = CLI_FAILED;
    if (replay.json)
        json_end(&replay.document);
    return status;
}

const cli_command_t cli_replay = {
    .name = "replay",
    .operands = "FILE...",
    .flags_may_follow = true,
    .summary = "Replay allocation logs, ours or RMM's, each on an empty pool",
    .flags = flags,
    .flag_count = SP_COUNT(flags),
    .run = run,
};
