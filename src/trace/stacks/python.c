#include "trace/stacks/python.h"

#include "base/log.h"
#include "trace/stacks/author.h"
#include "trace/stacks/hash.h"

#include <dlfcn.h>
#include <stdlib.h>

/* Where a release of CPython keeps what we read, in bytes. Patch releases move nothing. */
typedef struct layout {
    struct {
        uint8_t frame;  /* in the thread's state: its innermost frame, or its _PyCFrame */
        int8_t c_frame; /* in a _PyCFrame: the innermost frame; or -1 */
    } thread;
    struct {
        uint8_t code, globals, previous, instruction;
        uint8_t step;     /* the instruction is an int that counts these bytes; with 0, a pointer */
        uint8_t is_entry; /* or 0 */
        uint8_t owner;    /* or 0 */
    } frame;
    struct {
        uint8_t file, name, first_line, line_table, bytecode;
    } code;
    struct {
        uint8_t ascii, other; /* where the characters begin */
    } string;
} layout_t;

enum {
    OLDEST_RELEASE = 8
};

static const layout_t layouts[] = {
    /* 3.8 */ {{24, -1}, {32, 48, 24, 104, 1, 0, 0}, {104, 112, 40, 120, 0}, {48, 72}},
    /* 3.9 */ {{24, -1}, {32, 48, 24, 104, 1, 0, 0}, {104, 112, 40, 120, 0}, {48, 72}},
    /* 3.10 */ {{24, -1}, {32, 48, 24, 96, 2, 0, 0}, {104, 112, 40, 120, 0}, {48, 72}},
    /* 3.11 */ {{56, 8}, {32, 8, 48, 56, 0, 68, 0}, {112, 128, 72, 136, 184}, {48, 72}},
    /* 3.12 */ {{56, 0}, {0, 24, 8, 56, 0, 0, 70}, {112, 128, 68, 136, 192}, {40, 56}},
    /* 3.13 */ {{72, -1}, {0, 24, 8, 56, 0, 0, 70}, {112, 128, 68, 136, 200}, {40, 56}},
    /* 3.14 */ {{72, -1}, {0, 24, 8, 56, 0, 0, 74}, {112, 128, 68, 136, 208}, {40, 56}},
    /* 3.15 */ {{72, -1}, {0, 24, 8, 56, 0, 0, 74}, {112, 128, 68, 136, 208}, {40, 56}},
};

/* What all of those releases share. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16,
    BYTES_DATA = 32,
    STRING_STATE = 32,
    STATE_KIND_SHIFT = 2, /* three bits: the bytes in a character */
    STATE_COMPACT = 0x20,
    STATE_ASCII = 0x40,
    FIRST_NATIVE_OWNER = 3, /* of a frame that only marks a call from native code */
    REFERENCE_TAGS = 3      /* low bits of a frame's reference to its code */
};

#define READ(type, object, offset) (*(type const *)((object) + (offset)))

/* Written before the trace is turned on, and then only read. None of these calls needs the GIL. */
static struct {
    int (*is_running)(void);
    const char *(*thread_state)(void);
    int (*line_of)(const char *code, int offset);
    int (*next_item)(const char *dict, ptrdiff_t *position, const char **key, const char **value);
    const void *code_type, *string_type;
    const layout_t *layout; /* NULL if no frames are read */
} python;

static const layout_t *layout_of(const char *version)
{
    char *rest = NULL;
    unsigned long release = strtoul(version + strlen("3."), &rest, 10) - OLDEST_RELEASE;
    rest += strspn(rest, ".0123456789");
    bool is_settled = *rest != 'a' && *rest != 'b' && !strstr(rest, "free-threading");
    return *version == '3' && release < SP_COUNT(layouts) && is_settled ? &layouts[release] : NULL;
}

void sp_python_find(bool wants_frames)
{
    int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    const char *(*version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    python.thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python.line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    python.code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    python.string_type = dlsym(RTLD_DEFAULT, "PyUnicode_Type");
    python.next_item = dlsym(RTLD_DEFAULT, "PyDict_Next");
    dlerror(); /* or the program would find our failures there */
    if (!is_running || !version || !python.thread_state || !python.line_of || !python.next_item ||
        !is_running())
        return;
    python.is_running = is_running;
    if (wants_frames && !(python.layout = layout_of(version())))
        sp_log(SP_LOG_WARN,
               "stacks: they will have no Python frames, which can be read only in releases 3.%d "
               "to 3.%zu with a GIL, and not in %s",
               OLDEST_RELEASE, OLDEST_RELEASE + SP_COUNT(layouts) - 1, version());
}

bool sp_python_is_ending(void)
{
    return python.is_running && !python.is_running();
}

const void *sp_python_address(void)
{
    return python.layout ? python.code_type : NULL;
}

/* ---- Frames ---- */

/* An interpreter that is shutting down frees the frames of its daemon threads. */
static const char *innermost_frame(const layout_t *layout)
{
    const char *thread = layout && python.is_running() ? python.thread_state() : NULL;
    const char *frame = thread ? READ(char *, thread, layout->thread.frame) : NULL;
    return frame && layout->thread.c_frame >= 0 ? READ(char *, frame, layout->thread.c_frame)
                                                : frame;
}

size_t sp_python_walk(sp_python_frame_t frames[SP_PYTHON_MOST_FRAMES])
{
    const layout_t *layout = python.layout;
    size_t count = 0;
    for (const char *frame = innermost_frame(layout); frame && count < SP_PYTHON_MOST_FRAMES;
         frame = READ(char *, frame, layout->frame.previous)) {
        if (layout->frame.owner && READ(char, frame, layout->frame.owner) >= FIRST_NATIVE_OWNER) {
            if (count)
                frames[count - 1].is_entry = true;
            continue;
        }
        const char *code =
            sp_as_pointer(READ(uintptr_t, frame, layout->frame.code) & ~(uintptr_t)REFERENCE_TAGS);
        if (!code || READ(void *, code, OBJECT_TYPE) != python.code_type)
            continue;
        ptrdiff_t offset =
            layout->frame.step
                ? READ(int, frame, layout->frame.instruction) * layout->frame.step
                : READ(char *, frame, layout->frame.instruction) - (code + layout->code.bytecode);
        bool is_entry = layout->frame.is_entry ? READ(bool, frame, layout->frame.is_entry)
                                               : !layout->frame.owner;
        frames[count++] = (sp_python_frame_t){code, READ(char *, frame, layout->frame.globals),
                                              (int)offset, is_entry};
    }
    return count;
}

/* ---- Their text ---- */

typedef struct string {
    const char *characters;
    size_t length, width;
} string_t;

SP_INLINE string_t string_of(const char *object)
{
    bool is_string = READ(void *, object, OBJECT_TYPE) == python.string_type;
    unsigned state = is_string ? READ(unsigned char, object, STRING_STATE) : 0;
    if (!(state & STATE_COMPACT))
        return (string_t){"?", 1, 1};
    return (string_t){
        object + (state & STATE_ASCII ? python.layout->string.ascii : python.layout->string.other),
        READ(size_t, object, OBJECT_LENGTH), state >> STATE_KIND_SHIFT & 7};
}

/* A function that was edited and loaded again has another table of lines. */
uint64_t sp_python_hash(sp_python_frame_t frame)
{
    enum {
        TABLE_BYTES = 64
    };
    const layout_t *layout = python.layout;
    string_t file = string_of(READ(char *, frame.code, layout->code.file));
    string_t name = string_of(READ(char *, frame.code, layout->code.name));
    const char *table = READ(char *, frame.code, layout->code.line_table);
    uint64_t table_size = READ(size_t, table, OBJECT_LENGTH);
    uint64_t first_line = READ(unsigned, frame.code, layout->code.first_line);
    return sp_hash_bytes(first_line, file.characters, file.length * file.width) ^
           sp_hash_bytes((uint64_t)frame.offset, name.characters, name.length * name.width) ^
           sp_hash_bytes(table_size, table + BYTES_DATA, sp_min(table_size, TABLE_BYTES));
}

/* As UTF-8. Python keeps a byte of a file's name that is not UTF-8 as a lone surrogate. */
static void encode(string_t string, char text[SP_FRAME_LONGEST_TEXT])
{
    const char *last = text + SP_FRAME_LONGEST_TEXT - sizeof(uint32_t) - 1;
    for (size_t i = 0; i < string.length && text <= last; i++) {
        uint32_t code = 0;
        memcpy(&code, string.characters + i * string.width, string.width);
        unsigned more = code < 0x80 || code >> 8 == 0xdc ? 0
                        : code < 0x800                   ? 1
                        : code < 0x10000                 ? 2
                                                         : 3;
        *text++ = (char)(more ? 0xff80U >> more | code >> 6 * more : code);
        while (more--)
            *text++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    *text = '\0';
}

static bool says(string_t string, const char *ascii)
{
    return string.width == 1 && string.length == strlen(ascii) &&
           memcmp(string.characters, ascii, string.length) == 0;
}

/*
 * cloudpickle, which brings a Dask worker its tasks, drops the file's name from their code. But it
 * gives each task globals of its own, and __file__ is among the first of those.
 */
static string_t file_of(sp_python_frame_t frame)
{
    enum {
        FIRST_GLOBALS = 4
    };
    string_t file = string_of(READ(char *, frame.code, python.layout->code.file));
    const char *key = NULL;
    const char *value = NULL;
    for (ptrdiff_t position = 0; says(file, "<dynamic-code>") && position < FIRST_GLOBALS &&
                                 python.next_item(frame.globals, &position, &key, &value);)
        if (says(string_of(key), "__file__"))
            return string_of(value);
    return file;
}

uint32_t sp_python_intern(sp_tree_t *tree, sp_python_frame_t frame)
{
    char function[SP_FRAME_LONGEST_TEXT];
    char file[SP_FRAME_LONGEST_TEXT];
    encode(string_of(READ(char *, frame.code, python.layout->code.name)), function);
    encode(file_of(frame), file);
    int line = python.line_of(frame.code, frame.offset);
    return sp_tree_intern_frame(tree, (sp_frame_t){function, file, line > 0 ? (uint32_t)line : 0,
                                                   sp_author_of_python(file), .is_python = true});
}
