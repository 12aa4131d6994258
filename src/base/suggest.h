/* Finds the name that a misspelt one was meant to be. */
#ifndef SP_BASE_SUGGEST_H
#define SP_BASE_SUGGEST_H

#include "base/compiler.h"

/* Start with {.typed = ...}, offer every valid name, and read `best`. */
typedef struct sp_suggestion {
    const char *typed;
    const char *best; /* NULL while nothing is close */
    size_t distance;
} sp_suggestion_t;

SP_PRIVATE_API void sp_suggestion_offer(sp_suggestion_t *suggestion, const char *name);

/* Whether two names differ only in letter case, and in '-' for '_'. */
bool sp_names_match(const char *a, const char *b);

#endif
