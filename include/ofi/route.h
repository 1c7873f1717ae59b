/* route.h: asks the kernel which way a packet would go. Nothing is sent. Threads: any. */
#pragma once

#include "ofi/interface.h"

struct ry_route {
	unsigned interface; /* its index; 0 if there is no route */
	bool local;	    /* The destination is this host. */
};

struct ry_route ry_route_find(const union ry_ip_address *from, const union ry_ip_address *to);

/* Whether the tables hold a route by that interface, even if another is preferred. */
bool ry_route_exists(const union ry_ip_address *to, unsigned interface);
/* The interface that has this address of the host; 0 if none. */
unsigned ry_route_owner(const union ry_ip_address *address);
