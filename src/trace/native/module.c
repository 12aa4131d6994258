#include "trace/native/module.h"

#define UNW_LOCAL_ONLY

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <execinfo.h>
#include <fcntl.h>
#include <gelf.h>
#include <libunwind.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Unwinding ---- */

extern void thread_sanitizer(void) __asm__("__tsan_init")
    __attribute__((weak, visibility("default")));

/*
 * unw_backtrace() is the quick way, since each thread remembers how it left each frame. But a
 * thread frees that memory so late in its exit that a program with ThreadSanitizer crashes there.
 * Such a program gets the C library's slower unwinder.
 */
int sp_module_unwind(void **addresses, int most)
{
    return thread_sanitizer ? backtrace(addresses, most) : unw_backtrace(addresses, most);
}

/* ---- Files. Each stays mapped once it has been read. ---- */

typedef struct symbol {
    uint64_t start, size;
    const char *name;
} symbol_t;

typedef struct object {
    struct object *next;
    Elf *elf;
    Dwarf *dwarf;      /* or NULL */
    symbol_t *symbols; /* the functions, by address: a framework has too many to search in turn */
    size_t symbol_count;
    char path[];
} object_t;

static object_t *objects;

static int by_start(const void *left, const void *right)
{
    const symbol_t *a = left;
    const symbol_t *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static int within(const void *address, const void *element)
{
    const symbol_t *symbol = element;
    uint64_t wanted = *(const uint64_t *)address;
    return wanted < symbol->start ? -1 : wanted - symbol->start >= symbol->size;
}

static Elf_Data *find_section(Elf *elf, GElf_Word type, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type == type)
            return elf_getdata(section, NULL);
    return NULL;
}

/* A stripped file still has the symbols that it exports. */
static void read_symbols(object_t *object)
{
    GElf_Shdr header;
    Elf_Data *table = find_section(object->elf, SHT_SYMTAB, &header);
    if (!table)
        table = find_section(object->elf, SHT_DYNSYM, &header);
    if (!table || !(object->symbols = calloc(table->d_size / sizeof(Elf64_Sym), sizeof(symbol_t))))
        return;
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol); i++)
        if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size)
            object->symbols[object->symbol_count++] =
                (symbol_t){symbol.st_value, symbol.st_size,
                           elf_strptr(object->elf, header.sh_link, symbol.st_name)};
    qsort(object->symbols, object->symbol_count, sizeof(symbol_t), by_start);
}

static object_t *open_object(const char *path)
{
    for (object_t *object = objects; object; object = object->next)
        if (strcmp(object->path, path) == 0)
            return object;
    object_t *object = calloc(1, sizeof *object + strlen(path) + 1);
    if (!object)
        return NULL;
    memcpy(object->path, path, strlen(path) + 1);
    object->next = objects;
    objects = object;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return object;
    elf_version(EV_CURRENT);
    if ((object->elf = elf_begin(file, ELF_C_READ_MMAP, NULL))) {
        elf_cntl(object->elf, ELF_C_FDREAD); /* it needs the descriptor no longer */
        object->dwarf = dwarf_begin_elf(object->elf, DWARF_C_READ, NULL);
        read_symbols(object);
    }
    close(file);
    return object;
}

/* ---- Lines ---- */

/* Clang writes no index of addresses, so this asks each unit. */
static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit)
{
    for (Dwarf_CU *each = NULL; dwarf_get_units(dwarf, each, &each, NULL, NULL, unit, NULL) == 0;)
        if (dwarf_haspc(unit, address) > 0)
            return true;
    return false;
}

/* Finds the scope directly inside `outer` that has the address, looking through namespaces. */
static bool find_scope(Dwarf_Die *outer, uint64_t address, // NOLINT(misc-no-recursion)
                       Dwarf_Die *scope)
{
    Dwarf_Die child;
    for (int end = dwarf_child(outer, &child); !end; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
        if (dwarf_tag(&child) == DW_TAG_namespace && find_scope(&child, address, scope))
            return true;
    }
    return false;
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(scope, name, &attribute), &number);
    return number;
}

/* Each inlined call goes in front of the sources so far. Returns their number. */
static size_t add_lines(Dwarf_Die *unit, uint64_t address, sp_source_t *sources, size_t most)
{
    Dwarf_Line *line = dwarf_getsrc_die(unit, address);
    Dwarf_Files *files = NULL;
    int number = 0;
    size_t count = 1;
    if (!line || dwarf_lineno(line, &number) || dwarf_getsrcfiles(unit, &files, NULL))
        return count;
    Dwarf_Attribute attribute;
    sources->folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
    for (Dwarf_Die scope = *unit; count < most && find_scope(&scope, address, &scope);) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        sources->file = dwarf_filesrc(files, number_of(&scope, DW_AT_call_file), NULL, NULL);
        sources->line = (uint32_t)number_of(&scope, DW_AT_call_line);
        memmove(sources + 1, sources, count++ * sizeof *sources);
        sources->function = dwarf_diename(&scope);
    }
    sources->file = dwarf_linesrc(line, NULL, NULL);
    sources->line = (uint32_t)number;
    return count;
}

size_t sp_module_locate(const char *path, uint64_t address, sp_source_t *sources, size_t most)
{
    const object_t *object = open_object(path);
    const symbol_t *symbol =
        object && object->symbols
            ? bsearch(&address, object->symbols, object->symbol_count, sizeof *symbol, within)
            : NULL;
    *sources = (sp_source_t){.function = symbol ? symbol->name : NULL};
    Dwarf_Die unit;
    return object && object->dwarf && find_unit(object->dwarf, address, &unit)
               ? add_lines(&unit, address, sources, most)
               : 1;
}
