/*
 * Telling `streampool run` what the processes under it did. Each appends marks to a file of the
 * launcher's, the *tally*, which the launcher reads once the command has ended.
 */
#ifndef SP_TRACE_LAUNCHER_H
#define SP_TRACE_LAUNCHER_H

#include "base/compiler.h"

/* With no folder for it, the tally is a memory file of this name, which is opened through /proc. */
#define SP_TALLY_MEMORY_FILE "streampool-tally"

typedef enum sp_tally_mark {
    SP_TALLY_INTERCEPTED = 'i',
    SP_TALLY_SUMMARISED = 's',
    SP_TALLY_TRACED = 't' /* with the path of a log that has stacks */
} sp_tally_mark_t;

/* Appends the mark, the text and a zero. False if no launcher is listening. */
SP_PRIVATE_API bool sp_launcher_tell(sp_tally_mark_t mark, const char *text);

#endif
