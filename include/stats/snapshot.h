/* snapshot.h: what `railyard diagnose` needs to know of one process, as records in JSON.
 * Launchers mix the lines of many hosts, and cut those over 1 KiB. So each record is one short line
 * that names its process. docs/dev/diagnosis.md lists the fields.
 * The pages must be sound: their texts ended, and their counts in range. */
#pragma once

#include "stats/stats.h"

#include <stdio.h>

#define RY_SNAPSHOT_BEGIN "{\"records\": ["
#define RY_SNAPSHOT_END "]}"
#define RY_RECORD_BEGIN "{\"at\":"

#define RY_SNAPSHOT_PEERS 16

struct ry_snapshot_of {
	const struct ry_page *const *pages; /* at least one */
	size_t page_count;
	uint64_t now;
	const char *cause; /* "dump", "error", "abort" or "wait" */
	bool stopped;
};

/* Writes the records, with a comma and a newline between them. Returns 0 or -ENOMEM. */
int ry_snapshot_write(FILE *out, const struct ry_snapshot_of *process);

/* The process's one file in the folder, which tells how its trouble began: it is replaced only if
 * messages have moved since. `cause` is a literal. Both return false if they should be asked again.
 * Threads: under the engine's lock. */
bool ry_snapshot_leave(struct ry_stats *stats, const char *folder, const char *cause);
/* For when its wait is over: removes the file that this engine left for that, if a message or
 * a connection has come since. An engine that is `closing` cannot ask again, and so waits for
 * another's writing. */
bool ry_snapshot_withdraw(struct ry_stats *stats, bool closing);
