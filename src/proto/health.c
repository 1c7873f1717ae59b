/* Moves a path between its states, and holds off one that keeps failing. */
#include "proto/health.h"

#include "base/numbers.h"

#define OTHER_ANSWERS_TO_DOUBT 2
#define OTHER_ANSWERS_TO_ACT 4

#define FIRST_HOLD (250 * RY_MS)
#define MOST_FLAPS 8
#define FLAP_FORGOTTEN_AFTER (15 * RY_SECOND)
#define SILENCE_TO_HOLD_AFRESH (500 * RY_MS)

uint64_t ry_health_hold(const struct ry_path_health *health)
{
	return FIRST_HOLD / 2 << health->flaps;
}

static void change(struct ry_path_health *health, enum ry_path_state state, uint64_t now)
{
	health->state = state;
	health->changed_at = now;
}

void ry_health_on_answer(struct ry_path_health *health, bool others_up, uint64_t now)
{
	bool interrupted = health->state == RY_PATH_HELD &&
			   ry_health_silence(health, now) > SILENCE_TO_HOLD_AFRESH;
	health->asked_at = 0;
	health->other_answers = 0;
	if (health->state == RY_PATH_AVOIDED &&
	    (!health->on_probation || !others_up || now - health->avoided_at >= FIRST_HOLD))
		health->state = RY_PATH_UP;
	if (health->state == RY_PATH_DOWN || interrupted)
		change(health, RY_PATH_HELD, now);
	bool trusted = health->state == RY_PATH_HELD &&
		       (!others_up || now - health->changed_at >= ry_health_hold(health));
	if (trusted || health->state == RY_PATH_UNTRIED)
		change(health, RY_PATH_UP, now);
}

/* A burst of answers from a peer that has just woken counts once. */
void ry_health_on_other_answer(struct ry_path_health *health, uint64_t now, uint64_t lag)
{
	if (!health->asked_at ||
	    (health->other_answers && now - health->other_answered_at < ry_probe_gap(lag) / 2))
		return;
	if (!health->other_answers)
		health->suspected_at = now;
	health->other_answered_at = now;
	health->other_answers += health->other_answers < OTHER_ANSWERS_TO_ACT;
}

bool ry_health_doubtful(const struct ry_path_health *health)
{
	return health->other_answers >= OTHER_ANSWERS_TO_DOUBT;
}

bool ry_health_silent_alone(const struct ry_path_health *health, uint64_t time)
{
	return health->other_answers >= OTHER_ANSWERS_TO_ACT &&
	       health->other_answered_at - health->suspected_at >= time;
}

void ry_health_avoid(struct ry_path_health *health, uint64_t now)
{
	health->state = RY_PATH_AVOIDED;
	health->avoided_at = now;
	health->other_answers = health->failed_writes = 0;
}

unsigned ry_health_flaps(const struct ry_path_health *health, uint64_t now)
{
	return health->flaps -
	       ry_min((now - health->changed_at) / FLAP_FORGOTTEN_AFTER, health->flaps);
}

void ry_health_fail(struct ry_path_health *health, unsigned flaps, uint64_t now)
{
	health->flaps = ry_min(ry_health_flaps(health, now) + flaps, MOST_FLAPS);
	health->other_answers = health->failed_writes = 0;
	change(health, RY_PATH_DOWN, now);
}
