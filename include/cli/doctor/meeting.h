/* meeting.h: what two doctors say to each other.
 *
 * Each connection starts with the visitor's greeting. On the first, the two then swap inventories,
 * and at the end the visitor sends the paths. Each later one asks for a driver on one rail, and
 * then carries the frames of `railyard bench`. Functions return 0 or -errno, as in socket.h;
 * -EPROTO is for anything but a doctor of this version. */
#pragma once

#include "cli/doctor/exam.h"

#define RY_NO_RAIL UINT32_MAX

struct ry_greeting {
	uint64_t session;
	uint32_t rail; /* the listener's; RY_NO_RAIL on the first connection */
	uint32_t listener_sends;
};

int ry_greeting_send(int link, const struct ry_greeting *greeting, uint64_t deadline);
int ry_greeting_receive(int link, struct ry_greeting *greeting, uint64_t deadline);

/* Sends exam->here and fills exam->there. */
int ry_inventories_swap(struct ry_exam *exam, int link, uint64_t deadline);

/* They arrive as seen from the receiver's end. */
int ry_paths_send(const struct ry_exam *exam, int link, uint64_t deadline);
int ry_paths_receive(struct ry_exam *exam, int link, uint64_t deadline);

/* Whether the two hosts' rails can be tried at all. */
bool ry_hosts_can_talk(const struct ry_exam *exam);

/* Adds the findings about the other host, and about the paths to it. */
void ry_meeting_conclude(struct ry_exam *exam);

/* Completes "the other host ..." for such an error. */
const char *ry_meeting_trouble(int error);
