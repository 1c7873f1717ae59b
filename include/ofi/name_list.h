/* name_list.h: lists of device names, as NCCL_SOCKET_IFNAME and NCCL_IB_HCA write them.
 * "eth,ib" takes names that start so, and "=eth0,ib0" exactly those. A leading '^' (also "^=")
 * takes all others. An entry may end in ":port". Spaces and quotes do not count. */
#pragma once

#include <stdbool.h>

#define RY_ANY_PORT (-1)

struct ry_name_list {
	const char *entries; /* borrowed; NULL if there are none, which takes every name */
	bool excludes;
	bool exact;
};

struct ry_name_list ry_name_list_parse(const char *text); /* Takes NULL. */
bool ry_name_list_takes(const struct ry_name_list *list, const char *name, int port);
