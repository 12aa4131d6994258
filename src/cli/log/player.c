#include "cli/log/player.h"

#include "base/clock.h"
#include "cli/log/crew.h"
#include "cli/log/script.h"
#include "cli/support/complain.h"
#include "driver/context.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <streampool/streampool.h>
#include <string.h>

enum {
    STEPS_PER_BATCH = 16384
};

/* A step, made ready so that only the allocator's work is timed. */
typedef struct move {
    sp_action_t action;
    uint32_t thread, slot;
    uint64_t size;
    CUstream stream;
    void *block; /* that an allocation got */
} move_t;

struct player {
    const player_allocator_t *allocator;
    player_streams_t streams;
    bool (*watch)(void *, const script_t *, const step_t *, void *);
    void *watch_data;
    bool has_played;
    crew_t crew;
    sp_index_t stream_numbers; /* by logged handle */
    CUstream own_streams[PLAYER_MOST_STREAMS];

    /* Of the pass that is being played. */
    script_t script;
    void **blocks; /* by slot */
    uint32_t slot_count;
    move_t batch[STEPS_PER_BATCH];
    step_t steps[STEPS_PER_BATCH]; /* that the moves came from */
    size_t batch_size, played;
    player_result_t result;
    bool failed;
};

/* ---- On the crew's threads ---- */

static bool make(player_t *player, move_t *move)
{
    if (move->action == SP_ACTION_FAILURE)
        return true; /* it changed nothing */
    void **block = &player->blocks[move->slot];
    if (move->action == SP_ACTION_ALLOCATE)
        return (*block = move->block = player->allocator->allocate(move->size, move->stream));
    bool released = !*block || player->allocator->release(*block, move->size, move->stream);
    *block = NULL;
    return released;
}

static uint32_t take_turn(void *data, uint32_t thread)
{
    player_t *player = data;
    move_t *move = &player->batch[player->played];
    const move_t *end = &player->batch[player->batch_size];
    sp_context_t context;
    const char *error = sp_context_current(&context) ? streampool_last_error() : NULL;

    int64_t start = sp_now();
    while (!error && move < end && move->thread == thread)
        if (make(player, move))
            move++;
        else
            error = player->allocator->last_error();
    player->result.nanoseconds += sp_now() - start;

    player->played = (size_t)(move - player->batch);
    if (error && !player->failed)
        cli_complain("%s: line %" PRIu64 ": %s", player->script.reader.path,
                     player->steps[player->played].line, error);
    player->failed |= error != NULL;
    return error || move == end ? CREW_DONE : move->thread;
}

/* ---- Making moves ready ---- */

static bool find_stream(player_t *player, uint64_t logged, CUstream *stream)
{
    *stream = player->streams == PLAYER_AS_LOGGED ? sp_as_pointer(logged) : CU_STREAM_PER_THREAD;
    if (!sp_stream_is_explicit(*stream)) {
        *stream = *stream ? *stream : CU_STREAM_LEGACY;
        return true;
    }
    uint32_t number = sp_index_find(&player->stream_numbers, logged);
    if (number == SP_INDEX_NONE) {
        log_reader_t *reader = &player->script.reader;
        if ((number = (uint32_t)player->stream_numbers.count) == PLAYER_MOST_STREAMS)
            return log_fail(reader, "there are over %d streams; try --streams one",
                            PLAYER_MOST_STREAMS);
        if (sp_driver_open()->stream_create(&player->own_streams[number], CU_STREAM_NON_BLOCKING) ||
            !sp_index_add(&player->stream_numbers, logged, number))
            return log_fail(reader, "cannot create a stream");
    }
    *stream = player->own_streams[number];
    return true;
}

static bool find_thread(player_t *player, uint32_t logged, uint32_t *thread)
{
    log_reader_t *reader = &player->script.reader;
    *thread = player->streams == PLAYER_ONE_STREAM ? 0 : logged;
    if (*thread >= CREW_MOST_THREADS)
        return log_fail(reader, "there are over %d threads; try --streams one", CREW_MOST_THREADS);
    return crew_hire(&player->crew, *thread + 1) ||
           log_fail(reader, "cannot start a thread: %s", strerror(errno));
}

static bool play_batch(player_t *player)
{
    player->played = 0;
    if (player->batch_size)
        crew_run(&player->crew, player->batch[0].thread);
    bool finished = player->played == player->batch_size;
    player->batch_size = 0;
    for (size_t i = 0; finished && player->watch && i < player->played; i++)
        finished =
            !player->steps[i].row || player->watch(player->watch_data, &player->script,
                                                   &player->steps[i], player->batch[i].block);
    return finished;
}

static bool queue(player_t *player, const step_t *step)
{
    move_t *move = &player->batch[player->batch_size];
    *move = (move_t){step->action, .slot = step->slot, .size = step->size};
    player->steps[player->batch_size] = *step;
    if (!find_thread(player, step->thread, &move->thread) ||
        !find_stream(player, step->stream, &move->stream))
        return false;
    if (step->slot == player->slot_count) {
        if (!SP_ARRAY_MAKE_ROOM(player->blocks, player->slot_count))
            return log_fail(&player->script.reader, "out of memory");
        player->blocks[player->slot_count++] = NULL;
    }
    return ++player->batch_size < STEPS_PER_BATCH || play_batch(player);
}

/* ---- Passes ---- */

static bool play_step(player_t *player, const step_t *step)
{
    player->result.allocations += step->action == SP_ACTION_ALLOCATE;
    player->result.frees += step->action == SP_ACTION_FREE;
    return queue(player, step);
}

/* After a failure too, when the script is ahead of what was played. */
static bool free_the_rest(player_t *player)
{
    player->batch_size = 0;
    for (uint32_t slot = 0; slot < player->slot_count; slot++) {
        step_t step = player->failed ? (step_t){.slot = slot} : player->script.blocks[slot];
        step.action = SP_ACTION_FREE;
        step.row = 0; /* it is not the log's, so it is not watched */
        if (player->blocks[slot] && !queue(player, &step))
            return false;
    }
    return play_batch(player);
}

bool player_play(player_t *player, const char *path, player_result_t *result)
{
    script_t *script = &player->script;
    if (!script_open(script, path, player->has_played || player->watch))
        return false;
    player->has_played = true;
    player->result = (player_result_t){0};
    player->slot_count = 0;
    bool going = true;
    player->failed = false;
    for (step_t step; going && script_next(script, &step);)
        going = play_step(player, &step);
    player->failed = !going || script->reader.failed || !play_batch(player);

    *result = player->result;
    result->rows = script->rows;
    result->threads = script->thread_count;
    result->peak_live_bytes = script->peak_live_bytes;
    bool succeeded = free_the_rest(player) && !player->failed;
    script_close(script);
    return succeeded;
}

player_t *player_create(const player_allocator_t *allocator, player_streams_t streams)
{
    sp_context_t context;
    if (sp_context_current(&context))
        return CLI_FAIL(NULL, "%s", streampool_last_error());
    player_t *player = calloc(1, sizeof *player);
    if (!player)
        return CLI_FAIL(NULL, "out of memory");
    player->allocator = allocator;
    player->streams = streams;
    crew_init(&player->crew, take_turn, player);
    return player;
}

void player_watch(player_t *player, bool (*watch)(void *, const script_t *, const step_t *, void *),
                  void *data)
{
    player->watch = watch;
    player->watch_data = data;
}

void player_destroy(player_t *player)
{
    crew_destroy(&player->crew);
    for (size_t i = 0; i < player->stream_numbers.count; i++)
        sp_driver_open()->stream_destroy(player->own_streams[i]);
    sp_index_destroy(&player->stream_numbers);
    free(player->blocks);
    free(player);
}

/* ---- The pool as an allocator ---- */

static void *allocate(size_t size, CUstream stream)
{
    void *block;
    return streampool_malloc_async(&block, size, stream) ? NULL : block;
}

static bool release(void *block, size_t size, CUstream stream)
{
    (void)size;
    return !streampool_free_async(block, stream);
}

const player_allocator_t player_streampool = {allocate, release, streampool_last_error};
