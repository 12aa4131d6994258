#include "base/option.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/suggest.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "STREAMPOOL_"

static const sp_option_t options[SP_OPTION_COUNT] = {
    [SP_OPTION_INITIAL_SIZE] = {"initial_size", PREFIX "INITIAL_SIZE", "initial-size", SP_TYPE_SIZE,
                                "SIZE", "0",
                                "Memory that a pool takes at its first allocation; trim keeps it"},
    [SP_OPTION_MAX_SIZE] = {"max_size", PREFIX "MAX_SIZE", "max-size", SP_TYPE_LIMIT, "SIZE",
                            "unlimited", "The most memory that each pool may reserve"},
    [SP_OPTION_OVERFLOW_SIZE] = {"overflow_size", PREFIX "OVERFLOW_SIZE", "overflow-size",
                                 SP_TYPE_SIZE, "SIZE", "0",
                                 "Host memory for the blocks that a pool cannot fit on its device"},
    [SP_OPTION_BACKING] = {"backing", PREFIX "BACKING", "backing", SP_TYPE_CHOICE,
                           "auto|pages|plain", "auto",
                           "What stream-ordered blocks lie on; auto is pages where those are safe"},
    [SP_OPTION_SLAB_SIZE] = {"slab_size", PREFIX "SLAB_SIZE", "slab-size", SP_TYPE_SIZE, "SIZE",
                             "16MiB", "The usual step by which a pool grows while it has room"},
    [SP_OPTION_ARENA_SIZE] = {"arena_size", PREFIX "ARENA_SIZE", "arena-size", SP_TYPE_SIZE, "SIZE",
                              "16MiB",
                              "Free memory that a stream may keep; a busy stream earns more"},
    [SP_OPTION_PINNED_MAX_SIZE] = {"pinned_max_size", PREFIX "PINNED_MAX_SIZE", "pinned-max-size",
                                   SP_TYPE_SIZE, "SIZE", "10%",
                                   "The most host memory to keep pinned; a share is of the host's"},
    [SP_OPTION_CAPTURES] = {"captures", PREFIX "CAPTURES", "captures", SP_TYPE_CHOICE,
                            "detect|announced", "detect",
                            "With 'announced', look for no graph capture but the announced ones"},
    [SP_OPTION_FREE] = {"free", PREFIX "FREE", "free", SP_TYPE_CHOICE, "sync|deferred|stream",
                        "sync",
                        "What cudaFree means under the preload; only sync suits every program"},
    [SP_OPTION_DEFERRED_SIZE] = {"deferred_size", PREFIX "DEFERRED_SIZE", "deferred-size",
                                 SP_TYPE_SIZE, "SIZE", "352MiB",
                                 "The most free memory that deferred frees may grow a pool by"},
    [SP_OPTION_MALLOC_ASYNC] = {"malloc_async", PREFIX "MALLOC_ASYNC", "malloc-async",
                                SP_TYPE_CHOICE, "pool|driver", "pool",
                                "Who serves cudaMallocAsync under the preload"},
    [SP_OPTION_IDLE_TIME] = {"idle_time", PREFIX "IDLE_TIME", "idle-time", SP_TYPE_DURATION, "TIME",
                             "3s", "Give back memory that lay idle this long; or 'never'"},
    [SP_OPTION_PASSTHROUGH] = {"passthrough", PREFIX "PASSTHROUGH", "passthrough", SP_TYPE_SWITCH,
                               "on|off", "off",
                               "Pool nothing: each block is an allocation of the driver's"},
    [SP_OPTION_RNDV_THRESH] =
        {"rndv_thresh", PREFIX "RNDV_THRESH", "rndv-thresh", SP_TYPE_THRESHOLD, "SIZE|inf|auto",
         "unset", "Smaller messages go eagerly; unset means UCX_RNDV_THRESH, or else auto"},
    [SP_OPTION_WINDOW_SIZE] = {"window_size", PREFIX "WINDOW_SIZE", "window-size", SP_TYPE_SIZE,
                               "SIZE", "0.5%",
                               "Device memory beside the pool that messages to peers go through"},
    [SP_OPTION_PEER_TIMEOUT] = {"peer_timeout", PREFIX "PEER_TIMEOUT", "peer-timeout",
                                SP_TYPE_DURATION, "TIME", "20s",
                                "Give up on a peer on another host after this silence; or 'never'"},
    [SP_OPTION_SECRET] = {"secret", PREFIX "SECRET", NULL, SP_TYPE_SECRET, "TEXT", "",
                          "What peers must share; needed beyond loopback, and between users"},
    [SP_OPTION_UCX_DIR] =
        {"ucx_dir", PREFIX "UCX_DIR", "ucx-dir", SP_TYPE_FILE, "FOLDER", "auto",
         "The folder with UCX's libraries; auto is the build's, or else the system's"},
    [SP_OPTION_STATS] = {"stats", PREFIX "STATS", "stats", SP_TYPE_SWITCH, "on|off", "off",
                         "Print a summary on standard error at exit"},
    [SP_OPTION_TRACE] =
        {"trace", PREFIX "TRACE", "trace", SP_TYPE_FILE, "FILE", "off",
         "Log every allocation to this file; %p is the process id, and %r the rank"},
    [SP_OPTION_PROFILE] = {"profile", PREFIX "PROFILE", "profile", SP_TYPE_SWITCH, "on|off", "off",
                           "Under the preload, add the program's copies to the trace"},
    [SP_OPTION_STACKS] = {"stacks", PREFIX "STACKS", "stacks", SP_TYPE_SWITCH, "on|off", "off",
                          "Add each allocation's call stack to the trace, to find leaks"},
    [SP_OPTION_LOG] = {"log", PREFIX "LOG", "log", SP_TYPE_CHOICE, "off|warn|info|debug", "warn",
                       "What to report: info adds failed calls, and debug adds growth"},
    [SP_OPTION_DRIVER] = {"driver", PREFIX "DRIVER", "driver", SP_TYPE_FILE, "FILE", "libcuda.so.1",
                          "The CUDA driver library, opened at the first CUDA call"},
};

typedef struct value {
    sp_size_t size;
    int number; /* a word's position, whether a switch is on, or milliseconds */
    char text[STREAMPOOL_OPTION_VALUE_MAX];
} value_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static value_t values[SP_OPTION_COUNT];        /* guarded by `lock` */
atomic_int sp_option_numbers[SP_OPTION_COUNT]; /* written under `lock` */

static pthread_once_t environment_once = PTHREAD_ONCE_INIT;
static bool environment_is_valid = true;

static void lock_values(void)
{
    sp_lock(&lock, SP_RANK_OPTIONS);
}

static void unlock_values(void)
{
    sp_unlock(&lock, SP_RANK_OPTIONS);
}

/* A forked child keeps the options, so it must not find one half written. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_values, unlock_values, unlock_values);
}

/* ---- Parsing ---- */

/* The position of `word` among `words`, which are separated by '|', or -1. */
static int find_word(const char *words, const char *word)
{
    for (int position = 0; *words; position++) {
        size_t length = strcspn(words, "|");
        if (strlen(word) == length && strncasecmp(words, word, length) == 0)
            return position;
        words += length + (words[length] == '|');
    }
    return -1;
}

static bool copy_trimmed(char *to, size_t capacity, const char *text)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t length = strnlen(text, capacity);
    if (length == capacity)
        return false;
    while (length > 0 && strchr(blanks, text[length - 1]))
        length--;
    memcpy(to, text, length);
    to[length] = '\0';
    return true;
}

static const char *parse_size(sp_option_type_t type, value_t *value)
{
    const char *cause = sp_size_parse(value->text, &value->size);
    if (cause)
        return cause;
    if (type == SP_TYPE_SIZE && value->size.bytes == SP_SIZE_UNLIMITED)
        return "only a limit can be unlimited";
    if (type == SP_TYPE_LIMIT && value->size.bytes == 0 && value->size.percent <= 0)
        return "a limit of 0 would refuse every allocation; write 'unlimited' for none";
    return NULL;
}

static const char *parse_threshold(value_t *value)
{
    int word = find_word("unset|auto", value->text);
    value->number = word < 0 ? SP_THRESHOLD_SIZE : word;
    const char *cause = word < 0 ? sp_size_parse(value->text, &value->size) : NULL;
    return value->size.percent > 0 ? "a threshold cannot be a share" : cause;
}

/* Returns NULL, or why `text` is no value for the option. */
static const char *parse(const sp_option_t *option, const char *text, value_t *value)
{
    if (!copy_trimmed(value->text, sizeof value->text, text))
        return "it is longer than 1023 bytes";
    switch (option->type) {
    case SP_TYPE_SIZE:
    case SP_TYPE_LIMIT:
        return parse_size(option->type, value);
    case SP_TYPE_THRESHOLD:
        return parse_threshold(value);
    case SP_TYPE_SECRET:
        return NULL;
    case SP_TYPE_DURATION:
        return sp_duration_parse(value->text, &value->number);
    case SP_TYPE_SWITCH:
        value->number = find_word("off|on|0|1|no|yes|false|true|n|y", value->text) % 2;
        break;
    case SP_TYPE_CHOICE:
        value->number = find_word(option->syntax, value->text);
        break;
    case SP_TYPE_FILE:
        return *value->text ? NULL : "it is empty";
    }
    return value->number < 0 ? "the choices are " : NULL;
}

static streampool_status_t store(sp_option_id_t id, const char *typed_name, const char *text)
{
    value_t value = {0};
    const char *cause = parse(&options[id], text, &value);
    if (cause)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_VALUE, "%s: bad value '%.64s': %s%s", typed_name,
                       options[id].type == SP_TYPE_SECRET ? "(hidden)" : text, cause,
                       value.number < 0 ? options[id].syntax : "");
    sp_lock(&lock, SP_RANK_OPTIONS);
    values[id] = value;
    SP_STORE(sp_option_numbers[id], value.number);
    if (id == SP_OPTION_LOG)
        sp_log_set_level((sp_log_level_t)value.number);
    sp_unlock(&lock, SP_RANK_OPTIONS);
    return STREAMPOOL_SUCCESS;
}

static const sp_option_t *closest(const char *typed)
{
    sp_suggestion_t suggestion = {.typed = typed};
    const sp_option_t *best = NULL;
    for (const sp_option_t *option = options; option < options + SP_OPTION_COUNT; option++) {
        sp_suggestion_offer(&suggestion, option->name);
        if (suggestion.best == option->name)
            best = option;
    }
    return best;
}

/* ---- The environment ---- */

static void read_variable(const char *entry)
{
    char name[64];
    size_t length = strcspn(entry, "=");
    const char *text = entry + length + (entry[length] == '=');
    snprintf(name, sp_min(sizeof name, length + 1), "%s", entry);
    if (!*text || strncmp(name, SP_RUN_PREFIX, strlen(SP_RUN_PREFIX)) == 0)
        return;

    const sp_option_t *option = closest(name + strlen(PREFIX));
    if (!option) {
        sp_log(SP_LOG_WARN, "%s is not an option; `streampool info` lists them", name);
    } else if (strcmp(option->variable, name) != 0) {
        sp_log(SP_LOG_WARN, "%s is not an option; did you mean %s?", name, option->variable);
    } else if (store((sp_option_id_t)(option - options), name, text)) {
        sp_print("%s", streampool_last_error());
        environment_is_valid = false;
    }
}

static void read_environment(void)
{
    for (sp_option_id_t id = 0; id < SP_OPTION_COUNT; id++)
        store(id, options[id].name, options[id].fallback);
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            read_variable(*entry);
}

bool sp_options_load(void)
{
    pthread_once(&environment_once, read_environment);
    return environment_is_valid;
}

/* ---- Access by id ---- */

const sp_option_t *sp_option_describe(sp_option_id_t id)
{
    return &options[id];
}

streampool_status_t sp_option_set(sp_option_id_t id, const char *typed_name, const char *text)
{
    sp_options_load();
    return store(id, typed_name, text ? text : options[id].fallback);
}

static value_t current(sp_option_id_t id)
{
    sp_options_load();
    sp_lock(&lock, SP_RANK_OPTIONS);
    value_t value = values[id];
    sp_unlock(&lock, SP_RANK_OPTIONS);
    return value;
}

uint64_t sp_option_bytes(sp_option_id_t id, uint64_t total)
{
    return sp_size_resolve(current(id).size, total);
}

int sp_option_number(sp_option_id_t id)
{
    sp_options_load();
    return SP_LOAD(sp_option_numbers[id]);
}

void sp_option_text(sp_option_id_t id, char text[STREAMPOOL_OPTION_VALUE_MAX])
{
    value_t value = current(id);
    memcpy(text, value.text, strlen(value.text) + 1);
}

/* ---- Access by name ---- */

static streampool_status_t find(const char *name, sp_option_id_t *id)
{
    if (!name)
        return SP_FAIL_NULL("name");
    const sp_option_t *option = closest(name);
    if (!option)
        return SP_FAIL(STREAMPOOL_ERROR_UNKNOWN_OPTION, "'%.64s' is not an option", name);
    if (!sp_names_match(option->name, name))
        return SP_FAIL(STREAMPOOL_ERROR_UNKNOWN_OPTION, "'%s' is not an option; did you mean %s?",
                       name, option->name);
    *id = (sp_option_id_t)(option - options);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_set_option(const char *name, const char *value)
{
    sp_option_id_t id;
    streampool_status_t status = find(name, &id);
    return status ? status : sp_option_set(id, name, value);
}

streampool_status_t streampool_get_option(const char *name, char *value, size_t capacity)
{
    sp_option_id_t id;
    streampool_status_t status = value ? find(name, &id) : SP_FAIL_NULL("value");
    if (status)
        return status;
    char text[STREAMPOOL_OPTION_VALUE_MAX];
    sp_option_text(id, text);
    size_t needed = strlen(text) + 1;
    if (needed > capacity)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the value of %s needs %zu bytes, not %zu", name, needed, capacity);
    memcpy(value, text, needed);
    return STREAMPOOL_SUCCESS;
}

const char *streampool_option_name(size_t index)
{
    return index < SP_OPTION_COUNT ? options[index].name : NULL;
}
