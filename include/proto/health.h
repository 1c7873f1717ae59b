/* health.h: whether a path works. Only a round trip counts, since a link can fail one way.
 * Silence alone proves nothing: the peer may be stopped, or short of CPU. It takes other_answers,
 * which are answers over other paths meanwhile. A few have the path avoided, which is quick and
 * easily undone. It is down only if it fails the same test again much later.
 * `lag` is that of answers (lag.h). */
#pragma once

#include "base/system.h"

#include <stdbool.h>

/* Probes that test a path go this far apart. Work that has not moved for twice as long is late. */
static inline uint64_t ry_probe_gap(uint64_t lag)
{
	return 10 * RY_MS + lag;
}

/* An answer that takes longer means an outage, or that one end was not running. */
static inline uint64_t ry_prompt(uint64_t lag)
{
	return 120 * RY_MS + 4 * lag;
}

enum ry_path_state {
	RY_PATH_UNTRIED, /* It has never answered. */
	RY_PATH_UP,
	RY_PATH_AVOIDED, /* It is up again with its next answer. */
	RY_PATH_DOWN,
	RY_PATH_HELD, /* It answers again, but is not trusted yet. */
};

struct ry_path_health {
	enum ry_path_state state;
	uint8_t other_answers, failed_writes, flaps;
	bool on_probation; /* It was avoided for its writes, and has delivered none since. */
	uint64_t asked_at; /* the first probe since its last answer, or 0 */
	uint64_t suspected_at, other_answered_at;
	uint64_t avoided_at, probation_since;
	uint64_t changed_at; /* Being avoided is no change. */
};

static inline uint64_t ry_health_silence(const struct ry_path_health *health, uint64_t now)
{
	return health->asked_at ? now - health->asked_at : 0;
}

static inline void ry_health_on_delivery(struct ry_path_health *health)
{
	health->asked_at = 0;
	health->other_answers = health->failed_writes = 0;
	health->on_probation = false;
}

/* With no other path up, there is no point in holding this one off. */
void ry_health_on_answer(struct ry_path_health *health, bool others_up, uint64_t now);
void ry_health_on_other_answer(struct ry_path_health *health, uint64_t now, uint64_t lag);

/* Whether new work should go elsewhere. */
bool ry_health_doubtful(const struct ry_path_health *health);
/* Whether other paths have kept answering, for at least `time`, while this one has not. */
bool ry_health_silent_alone(const struct ry_path_health *health, uint64_t time);

void ry_health_avoid(struct ry_path_health *health, uint64_t now);
/* How often it has failed lately. */
unsigned ry_health_flaps(const struct ry_path_health *health, uint64_t now);
/* `flaps` is how many failures this one counts as. */
void ry_health_fail(struct ry_path_health *health, unsigned flaps, uint64_t now);
uint64_t ry_health_hold(const struct ry_path_health *health);
