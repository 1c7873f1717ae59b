/* sockets.h: finds the TCP sockets that libfabric opens for our endpoints.
 * libfabric does not report them, so they are recognised by address: an accepted socket has the
 * endpoint's own, and an outgoing one leads to a peer that the endpoint is connecting to. Other
 * descriptors of the process are only queried, never changed. A forked child loses all of ours.
 * Owns:    one table for the process, indexed by descriptor.
 * Threads: any, with ry_sockets_lock held unless stated. Any thread may find or forget a socket,
 *          but only one that has the endpoint to itself may change it: libfabric closes sockets in
 *          any call on the endpoint, and the application may then get their numbers. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "ofi/interface.h"

#include <stdatomic.h>
#include <sys/types.h>

#define RY_HOST_BUCKETS 64

enum ry_socket_kind {
	RY_SOCKET_LISTENER,
	RY_SOCKET_ACCEPTED,
	RY_SOCKET_OUTGOING,
	RY_SOCKET_PLAIN, /* opened by Railyard itself, and in no set */
};

struct ry_socket {
	struct ry_list host_link;
	struct ry_list queue_link; /* in the set's `found`, then free for the set's owner */
	struct ry_socket_set *set;
	struct ry_destination *destination; /* of an outgoing one */
	union ry_ip_address peer;	    /* AF_UNSPEC if it has none */
	ino_t inode;
	int fd;
	enum ry_socket_kind kind;
	/* For the set's owner; they start at 0. */
	uint64_t adopted_at, verified_at;
	unsigned checks, checks_since_end;
	struct {
		uint64_t since, acked;
		uint32_t segments;
	} stuck;
	bool watched;
	bool answered;
};

/* One endpoint's sockets. */
struct ry_socket_set {
	struct ry_list link;
	union ry_ip_address address;	       /* on which it listens */
	struct ry_list hosts[RY_HOST_BUCKETS]; /* all members, by the peer's host */
	struct ry_list found;		       /* those that the owner has yet to adopt */
	atomic_bool has_found;		       /* A hint, to be read without the lock. */
	struct ry_map destinations;
	struct ry_list destination_list;
};

void ry_sockets_lock(void);
void ry_sockets_unlock(void);

int ry_socket_set_open(struct ry_socket_set *set, const union ry_ip_address *address);
/* Call before libfabric closes the endpoint, whose address may then go to anyone. */
void ry_socket_set_freeze(struct ry_socket_set *set);
/* Call afterwards. Closes the accepted sockets that libfabric left open. */
void ry_socket_set_close(struct ry_socket_set *set);

/* A list by host_link that holds the connections to that host, among others. */
struct ry_list *ry_socket_set_bucket(struct ry_socket_set *set, const union ry_ip_address *host);

/* Looks for the socket with which the endpoint connects to the peer. False if there is none. */
bool ry_socket_set_expect(struct ry_socket_set *set, const union ry_ip_address *peer);
void ry_socket_set_withdraw(struct ry_socket_set *set, const union ry_ip_address *peer);

/* Looks where new descriptors appear, and at a few of the rest, every 10 to 50 ms for the whole
 * process. Its system calls do not grow with the number of sockets. Without the lock. */
void ry_sockets_scan(uint64_t now);
/* The errno with which the last scan failed to get a descriptor, or 0. Without the lock. */
int ry_sockets_shortage(void);

/* Whether the descriptor is still that socket. If not, the record is freed. */
bool ry_socket_verify(struct ry_socket *socket);
/* A descriptor that stays that socket whoever closes the original, or -1. */
int ry_socket_pin(const struct ry_socket *socket);
void ry_socket_unpin(const struct ry_socket *socket, int pinned);

/* A non-blocking TCP socket that no child inherits, or -errno. Both without the lock. */
int ry_plain_socket_open(int family);
void ry_plain_socket_close(int fd); /* Takes a negative one. */

/* 0 for anything but a socket. Needs no lock. */
ino_t ry_socket_inode(int fd);
