/* report.h: tells the engine's ledger what the engine is doing. It changes nothing else. */
#pragma once

#include "engine/comm.h"

#define RY_REPORT_TEXT 800

/* Needs only the engine's config. Returns 0 or -ENOMEM. */
int ry_report_open(struct ry_engine *engine);

/* Whenever the peer's hello or first address has become known, or the search for paths ends. */
void ry_report_peer(struct ry_peer *peer);
/* Whenever its state may have changed. */
void ry_report_path(struct ry_peer *peer, const struct ry_path *path);

/* Before the peers' own timers, which may stop watching them. */
void ry_report_tick(struct ry_engine *engine, uint64_t now);

/* Counts the comm's fault. Gives sentences, each after a space, to end its warning with. */
void ry_report_fault(struct ry_comm *comm, char text[RY_REPORT_TEXT]);
