/* connect.h: the handshake. A connect is answered as soon as it arrives, by whichever thread polls;
 * accept only collects the comm. */
#pragma once

#include "engine/comm.h"

struct ry_listener {
	struct ry_map_node by_token;
	struct ry_list link;
	struct ry_engine *engine;
	const void *owner;
	struct ry_comm *comm; /* until accept collects it */
	bool connected;
	int error;
};

void ry_listener_end(struct ry_listener *listener);

/* These return false if the channel has no room. */
bool ry_connect_greet(struct ry_comm *comm);
bool ry_connect_send_close(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind);

void ry_connect_on_request(struct ry_peer *peer, const struct ry_connect *request);
void ry_connect_on_accept(struct ry_comm *comm, const struct ry_accept *accept);

/* Ends the comm's connect, if that is still pending. */
void ry_connect_forget(struct ry_comm *comm);
