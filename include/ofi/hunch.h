/* hunch.h: saves a system call between a message's arrival and its completion.
 * The tcp provider asks epoll which socket to read, and then reads it. While one peer does all the
 * talking we name its socket unasked, so that the polling thread spins on the read itself. A read
 * that finds nothing is harmless. Threads: as for the endpoint. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

struct ry_socket;

struct ry_hunch {
	bool wanted;
	struct ry_socket *socket; /* the last that had data, or NULL */
	unsigned streak;	  /* how often in a row */
	uint64_t asked_at;	  /* when epoll last was */
	unsigned asks;		  /* since there was data */
};

void ry_hunch_on_data(struct ry_hunch *hunch, struct ry_socket *socket);
/* In place of an epoll_wait that does not wait. */
int ry_hunch_poll(struct ry_hunch *hunch, int epoll, struct epoll_event *events, int room);
