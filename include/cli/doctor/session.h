/* session.h: the test between two hosts. The client directs it, and both report the result.
 *
 * Each connection starts with the client's request. On the first, the two then swap inventories,
 * and at the end the client sends the paths. Each later one asks for a driver or an echo on one
 * rail. Functions return 0 or -errno; -EPROTO is for anything but a doctor of this version. */
#pragma once

#include "cli/doctor/doctor.h"

/* These two add their own findings. */
void ry_session_connect(struct ry_doctor *doctor);
void ry_session_serve(struct ry_doctor *doctor, int listener);

/* They arrive as seen from the receiver's end. */
int ry_paths_send(const struct ry_doctor *doctor, int link, uint64_t deadline);
int ry_paths_receive(struct ry_doctor *doctor, int link, uint64_t deadline);

/* Adds the findings about the other host, and about the paths to it. */
void ry_session_conclude(struct ry_doctor *doctor);

/* The largest IP packet that passes both ways between two rails, while the other end of `link`
 * runs the echo; or 0 if none does. `session` marks the packets. */
unsigned ry_measure_path_mtu(int link, const struct ry_rail_entry *own,
			     const struct ry_rail_entry *other, uint64_t session);
void ry_echo_mtu_probes(int link, const struct ry_rail_entry *own, uint64_t session,
			uint64_t deadline);
