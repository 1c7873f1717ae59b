/* health.h: whether a path works. Only a round trip counts, since a link can fail one way.
 * Silence alone condemns nothing: the peer may be stopped, or short of CPU. It takes other_answers,
 * which are answers over other paths meanwhile. */
#pragma once

#include "base/system.h"

#include <stdbool.h>

/* Work that has not moved for this long is late, and sets off probes this far apart. */
#define RY_LATE (30 * RY_MS)

/* An answer that takes longer means an outage, or that one end is short of CPU. */
#define RY_PROMPT (4 * RY_LATE)

enum ry_path_state {
	RY_PATH_UNTRIED, /* It has never answered. */
	RY_PATH_UP,
	RY_PATH_DOWN,
	RY_PATH_HELD, /* It answers again, but is not trusted yet. */
};

struct ry_path_health {
	enum ry_path_state state;
	uint8_t other_answers, failed_writes, flaps;
	uint64_t asked_at; /* the first probe since its last answer, or 0 */
	uint64_t suspected_at, other_answered_at;
	uint64_t changed_at;
	uint64_t lag, lagged_at; /* how far its late answers have trailed those of other paths */
};

static inline void ry_health_on_probe(struct ry_path_health *health, uint64_t now)
{
	if (!health->asked_at)
		health->asked_at = now;
}

static inline uint64_t ry_health_silence(const struct ry_path_health *health, uint64_t now)
{
	return health->asked_at ? now - health->asked_at : 0;
}

/* The path has answered or delivered, but only after others had. */
void ry_health_on_lag(struct ry_path_health *health);

static inline void ry_health_on_delivery(struct ry_path_health *health)
{
	if (health->other_answers)
		ry_health_on_lag(health);
	health->asked_at = 0;
	health->other_answers = health->failed_writes = 0;
}

/* With no other path up, there is no point in holding this one off. */
void ry_health_on_answer(struct ry_path_health *health, bool others_up, uint64_t now);
void ry_health_on_other_answer(struct ry_path_health *health, uint64_t now);

/* Whether new work should avoid the path; and whether to give up on the work that it has. */
bool ry_health_doubtful(const struct ry_path_health *health);
bool ry_health_condemned(const struct ry_path_health *health, uint64_t now);

/* `flaps` is how many failures this one counts as. */
void ry_health_fail(struct ry_path_health *health, unsigned flaps, uint64_t now);
uint64_t ry_health_hold(const struct ry_path_health *health);
