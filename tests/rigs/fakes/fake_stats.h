/* fake_stats.h: stats that a test fills as an engine would, and reads back as the commands do. */
#pragma once

#include "base/system.h"
#include "cli/observe/snapshot.h"
#include "rigs/support/suite.h"
#include "stats/bulk.h"

/* Shared if that is possible. `second` may be NULL; the rail "spare" is a standby. */
struct ry_stats *open_stats(const char *first, const char *second);
struct ry_peer_stats meet(struct ry_stats *stats, const char *host, uint32_t pid);

/* A message of one chunk that takes this long, by the stats's clock. */
void send_taking(struct ry_peer_stats *peer_stats, unsigned rail, uint32_t size, uint64_t time);

struct ry_snapshot snapshot_self(void);

/* Of this process: tables, JSON, Prometheus, top, dump, dump's JSON and the trace. Free each. */
enum output {
	TABLES,
	JSON,
	PROMETHEUS,
	SCREEN,
	DUMP,
	DUMP_JSON,
	TRACE,
	OUTPUTS
};
char *print_self(enum output output);
