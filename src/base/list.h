/* An intrusive, circular, doubly linked list. A head and a link are the same type. */
#ifndef SP_BASE_LIST_H
#define SP_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct sp_list {
    struct sp_list *prev, *next;
} sp_list_t;

#define SP_LIST_ITEM(link, type, member) ((type *)(void *)((char *)(link)-offsetof(type, member)))

/* Visits each link from the front. The body may remove the link that it is given. */
// NOLINTBEGIN(bugprone-macro-parentheses): `link` is declared here
#define SP_LIST_EACH(link, head)                                                                   \
    for (sp_list_t *link = (head)->next, *link##_after = link->next; link != (head);               \
         link = link##_after, link##_after = link->next)
// NOLINTEND(bugprone-macro-parentheses)

static inline void sp_list_init(sp_list_t *list)
{
    list->prev = list->next = list;
}

/* For a link: whether it is in no list. */
static inline bool sp_list_is_empty(const sp_list_t *list)
{
    return list->next == list;
}

static inline void sp_list_append(sp_list_t *head, sp_list_t *link)
{
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

static inline void sp_list_prepend(sp_list_t *head, sp_list_t *link)
{
    sp_list_append(head->next, link);
}

/* Moves all of `from` to the end of `to`. */
static inline void sp_list_splice(sp_list_t *to, sp_list_t *from)
{
    if (sp_list_is_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    sp_list_init(from);
}

/* Harmless on a link that is in no list. */
static inline void sp_list_remove(sp_list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    sp_list_init(link);
}

#endif
