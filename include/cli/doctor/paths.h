/* paths.h: which rails of two hosts to try with each other, and what the results mean.
 * Pure: a trial is the caller's function. */
#pragma once

#include "cli/doctor/findings.h"
#include "cli/doctor/inventory.h"

#define RY_PATHS_MAX 1024
#define RY_PATH_ERROR_BYTES 400

enum ry_end {
	RY_HERE,
	RY_THERE,
	RY_ENDS,
};

/* Best first. */
enum ry_path_state {
	RY_PATH_OK,
	RY_PATH_SLOW,
	RY_PATH_DIVERTED, /* The data arrived, but the kernel took it over another interface. */
	RY_PATH_DEAD,
	RY_PATH_CORRUPT,
	RY_PATH_STATES,
};

/* It travels to the other host as it is. */
struct ry_path {
	uint32_t rails[RY_ENDS];
	uint32_t state;
	float latency_us, mbps_from[RY_ENDS]; /* NaN unless measured */
	char error[RY_PATH_ERROR_BYTES];
};

struct ry_paths {
	uint32_t count;
	struct ry_path list[RY_PATHS_MAX];
};

struct ry_path_survey {
	const struct ry_inventory *hosts[RY_ENDS];
	struct ry_paths *paths;
	/* Fills all but the rails, and never says slow. False if no more trials are possible. */
	bool (*try_path)(void *context, struct ry_path *path);
	void *context;
};

/* Finds each rail a partner that it reaches, and marks the slow paths. False if it was cut short.
 */
bool ry_paths_explore(const struct ry_path_survey *survey);

/* Names the rails at fault. */
void ry_paths_judge(const struct ry_inventory *hosts[RY_ENDS], const struct ry_paths *paths,
		    struct ry_findings *findings);

static inline bool ry_path_works(const struct ry_path *path)
{
	return path->state <= RY_PATH_SLOW;
}

/* The working path whose slower direction is fastest, or NULL. */
const struct ry_path *ry_fastest_path(const struct ry_paths *paths);
