/* sockets.h: the record of which sockets are Railyard's, and of the endpoint that each serves.
 * Owns:    the records, which stay where they are for the life of the process.
 * Threads: any. A provider may accept in a thread of its own, so the lists have a lock. */
#pragma once

#include "base/list.h"
#include "ofi/hunch.h"
#include "ofi/interface.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

/* One endpoint's. */
struct ry_sockets {
	struct ry_sockets **bracket; /* see descriptors.h */
	struct ry_hunch hunch;
	struct ry_list members;
	const struct ry_interface *interface;
	_Atomic int listener; /* -1 if unknown */
	atomic_uint strays;
	bool running;  /* The endpoint has opened. */
	bool tcp;      /* If not, it has no members, and its sockets are only kept from children. */
	bool abortive; /* Closing a socket drops what it has not yet sent. */
};

struct ry_socket {
	struct ry_list link;
	struct ry_sockets *_Atomic owner;
	_Atomic ino_t inode; /* 0 while the descriptor is not ours */
	int fd;
	int epoll; /* what watches it, or -1 */
	struct epoll_event interest;
	bool accepted;
	bool stray;	       /* unless it goes on to complete its greeting */
	_Atomic uint8_t reads; /* by the provider; it stops counting after the greeting */
	uint64_t accepted_at, questioned_at;
	union ry_ip_address peer; /* AF_UNSPEC if it has none */
};

/* Takes a failed call's -1, and no owner. Returns fd. */
int ry_socket_adopt(int fd, struct ry_sockets *owner);
/* NULL unless the socket has an owner. Takes no lock. */
struct ry_socket *ry_socket_find(int fd);
void ry_socket_set_peer(struct ry_socket *socket, const struct sockaddr *peer, bool accepted);
/* Takes any descriptor. */
int ry_socket_close(int fd);

/* Visits the connections to that host, or all sockets if it is NULL, with the lock held. Returns
 * whether any visit gave true. */
bool ry_sockets_visit(struct ry_sockets *sockets, const union ry_ip_address *host,
		      bool (*visit)(struct ry_socket *));
/* For after the provider has closed the endpoint. */
void ry_sockets_close_rest(struct ry_sockets *sockets);

/* From here on, a forked child lets go of all adopted sockets. */
void ry_sockets_watch_forks(void);
