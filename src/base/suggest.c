#include "base/suggest.h"

#include <string.h>

enum {
    LONGEST_NAME = 63,
    SHORTEST_FRAGMENT = 3
};

static int fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '-' ? '_' : c;
}

/* Levenshtein's distance. `b` has at most LONGEST_NAME characters. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    size_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (fold(*a) != fold(b[j - 1]));
            diagonal = row[j];
            row[j] = sp_min(replace, sp_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

void sp_suggestion_offer(sp_suggestion_t *suggestion, const char *name)
{
    size_t typed = strnlen(suggestion->typed, LONGEST_NAME + 1);
    if (typed > LONGEST_NAME)
        return;
    size_t distance = edit_distance(name, suggestion->typed);
    size_t longer = sp_max(typed, strlen(name));
    size_t shorter = sp_min(typed, strlen(name));
    bool typo = distance <= 1 + longer / 4 && distance < shorter;
    bool fragment = distance == longer - shorter && shorter >= SHORTEST_FRAGMENT;
    if ((typo || fragment) && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

bool sp_names_match(const char *a, const char *b)
{
    while (*a && fold(*a) == fold(*b)) {
        a++;
        b++;
    }
    return !*a && !*b;
}
