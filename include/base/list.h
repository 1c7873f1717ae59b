/* list.h: an intrusive circular list. A link that is in no list points at itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct ry_list {
	struct ry_list *next, *prev;
};

#define RY_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The item that holds a link, or NULL at the list's head. */
#define RY_LIST_ITEM(list, link, type, member) \
	((type *)ry_list_item(list, link, offsetof(type, member)))
#define RY_LIST_FIRST(list, type, member) RY_LIST_ITEM(list, (list)->next, type, member)

/* The body may remove or free the current item, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration. */
#define RY_LIST_EACH(item, list, type, member) \
	for (type *item = RY_LIST_FIRST(list, type, member), *item##_next; \
	     item && (item##_next = RY_LIST_ITEM(list, item->member.next, type, member), true); \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *ry_list_item(const struct ry_list *list, struct ry_list *link, size_t offset)
{
	return link == list ? NULL : (char *)link - offset;
}

static inline void ry_list_init(struct ry_list *list)
{
	list->next = list->prev = list;
}

/* Empties a list whose items belong to the parent of a fork. They stay within a leak checker's
 * sight through `keepsake`. */
static inline void ry_list_disown(struct ry_list *list, struct ry_list *volatile *keepsake)
{
	if (list->next != list)
		*keepsake = list->next;
	ry_list_init(list);
}

static inline bool ry_list_empty(const struct ry_list *list)
{
	return list->next == list;
}

static inline bool ry_list_linked(const struct ry_list *link)
{
	return link->next != link;
}

/* Given an item's link instead of a list, this inserts before that item. */
static inline void ry_list_append(struct ry_list *list, struct ry_list *link)
{
	struct ry_list *last = list->prev;
	link->prev = last;
	link->next = list;
	last->next = link;
	list->prev = link;
}

static inline void ry_list_append_once(struct ry_list *list, struct ry_list *link)
{
	if (!ry_list_linked(link))
		ry_list_append(list, link);
}

/* For a link that is about to be freed, or put in another list: it is left dangling. */
static inline void ry_list_unlink(const struct ry_list *link)
{
	struct ry_list *next = link->next, *prev = link->prev;
	prev->next = next;
	next->prev = prev;
}

/* Takes a link that is in no list too. */
static inline void ry_list_remove(struct ry_list *link)
{
	ry_list_unlink(link);
	ry_list_init(link);
}
