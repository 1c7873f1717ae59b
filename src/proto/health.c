#include "proto/health.h"

#include "base/numbers.h"

#define OTHER_ANSWERS_TO_DOUBT 2
#define OTHER_ANSWERS_TO_CONDEMN 3
#define FAILED_WRITES_TO_CONDEMN 4

/* Under TCP's shortest retransmission delay: an outage that costs a probe may have left a lane
 * waiting for far longer. */
#define SILENCE_TO_CONDEMN (150 * RY_MS)

/* Behind a deep queue answers come late again and again, and that earns patience for a while. */
#define LONGEST_PATIENCE (2 * RY_SECOND)
#define LAG_FORGOTTEN_AFTER (5 * RY_SECOND)

/* In so long a gap between other_answers, one end was not running. */
#define OTHER_ANSWERS_EXPIRE_AFTER (240 * RY_MS)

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

static uint64_t recent_lag(const struct ry_path_health *health, uint64_t now)
{
	return now - health->lagged_at < LAG_FORGOTTEN_AFTER ? health->lag : 0;
}

static uint64_t patience(const struct ry_path_health *health, uint64_t now)
{
	return ry_clamp(2 * recent_lag(health, now), SILENCE_TO_CONDEMN, LONGEST_PATIENCE);
}

void ry_health_on_lag(struct ry_path_health *health)
{
	if (health->state != RY_PATH_UP || !ry_health_doubtful(health))
		return;
	uint64_t lag = health->other_answered_at - health->suspected_at + RY_LATE;
	uint64_t before = recent_lag(health, health->other_answered_at);
	/* The first may have been a short outage, and must not slow the failover of a longer one.
	 */
	health->lag = before ? ry_max(lag, before - before / 8) : lag / 2;
	health->lagged_at = health->other_answered_at;
}

void ry_health_on_answer(struct ry_path_health *health, bool others_up, uint64_t now)
{
	bool interrupted = health->state == RY_PATH_HELD &&
			   ry_health_silence(health, now) > SILENCE_TO_HOLD_AFRESH;
	ry_health_on_lag(health);
	health->asked_at = 0;
	health->other_answers = 0;
	if (health->state == RY_PATH_DOWN || interrupted)
		change(health, RY_PATH_HELD, now);
	bool trusted = health->state == RY_PATH_HELD &&
		       (!others_up || now - health->changed_at >= ry_health_hold(health));
	if (trusted || health->state == RY_PATH_UNTRIED)
		change(health, RY_PATH_UP, now);
}

/* A burst of answers from a peer that has just woken is one witness. */
void ry_health_on_other_answer(struct ry_path_health *health, uint64_t now)
{
	if (!health->asked_at ||
	    (health->other_answers && now - health->other_answered_at < RY_LATE / 2))
		return;
	if (now - health->other_answered_at > OTHER_ANSWERS_EXPIRE_AFTER)
		health->other_answers = 0;
	if (!health->other_answers)
		health->suspected_at = now;
	health->other_answered_at = now;
	health->other_answers += health->other_answers < OTHER_ANSWERS_TO_CONDEMN;
}

bool ry_health_doubtful(const struct ry_path_health *health)
{
	return health->other_answers >= OTHER_ANSWERS_TO_DOUBT;
}

/* The last witness must be recent, or the peer may have stopped since. */
bool ry_health_condemned(const struct ry_path_health *health, uint64_t now)
{
	uint64_t allowed = patience(health, now);
	bool silent = health->other_answers >= OTHER_ANSWERS_TO_CONDEMN &&
		      now - health->suspected_at >= allowed &&
		      health->other_answered_at - health->suspected_at >= allowed - RY_LATE;
	return health->state == RY_PATH_UP &&
	       (silent || health->failed_writes >= FAILED_WRITES_TO_CONDEMN);
}

void ry_health_fail(struct ry_path_health *health, unsigned flaps, uint64_t now)
{
	health->flaps -= ry_min((now - health->changed_at) / FLAP_FORGOTTEN_AFTER, health->flaps);
	health->flaps = ry_min(health->flaps + flaps, MOST_FLAPS);
	health->other_answers = health->failed_writes = 0;
	health->lag = 0;
	change(health, RY_PATH_DOWN, now);
}
