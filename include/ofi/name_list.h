/* name_list.h: lists of device names, as NCCL_SOCKET_IFNAME and NCCL_IB_HCA write them.
 * "eth,ib" takes names that start so, and "=eth0,ib0" exactly those. A leading '^' (also "^=")
 * takes all others. A later entry may have marks of its own, as in "eth,^eth1", and any may end in
 * ":port". Spaces and quotes do not count. */
#pragma once

#include <stdbool.h>

#define RY_ANY_PORT (-1)

struct ry_name_list {
	const char *entries; /* borrowed; NULL if there are none, which takes every name */
	bool excludes;
	bool exact;
};

struct ry_name_entry {
	const char *text; /* without marks, and not terminated */
	int length;
	bool excludes, exact;
};

struct ry_name_list ry_name_list_parse(const char *text); /* Takes NULL. */
bool ry_name_list_takes(const struct ry_name_list *list, const char *name, int port);

/* Removes the list's first entry; false if there is none. */
bool ry_name_list_pop(struct ry_name_list *list, struct ry_name_entry *entry);
bool ry_name_entry_matches(const struct ry_name_entry *entry, const char *name, int port);
