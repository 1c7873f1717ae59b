/* Which rails pair up, and when a path counts as dead. */
#include "proto/health.h"
#include "proto/lag.h"
#include "proto/pairing.h"
#include "rigs/support/suite.h"

#define PAIR(rail, peer_rail) RY_BIT(8 * (rail) + (peer_rail))
#define WITH_STANDBY (2 | RY_RAIL_CONFIG_STANDBY)

static struct ry_pairing pairing_of(uint8_t ours, uint8_t theirs, uint64_t neighbours)
{
	struct ry_pairing pairing;
	ry_pairing_make(&pairing, ours, theirs, neighbours);
	return pairing;
}

START_TEST(any_two_counts_of_rails_are_all_used_and_evenly)
{
	unsigned ours = 1 + _i / 8, theirs = 1 + _i % 8;
	unsigned more = ry_max(ours, theirs), fewer = ry_min(ours, theirs);
	uint64_t guessed = pairing_of(ours, theirs, 0).guessed;
	ck_assert_uint_eq(__builtin_popcountll(guessed), more);
	ck_assert_uint_eq(ry_rails_in(guessed), ry_low_bits(ours));
	ck_assert_uint_eq(ry_peer_rails_in(guessed), ry_low_bits(theirs));
	for (unsigned rail = 0; rail < fewer; rail++) {
		uint64_t its = ours < theirs ? ry_pairs_between(RY_BIT(rail), UINT8_MAX)
					     : ry_pairs_between(UINT8_MAX, RY_BIT(rail));
		ck_assert(guessed & PAIR(rail, rail));
		ck_assert_uint_le(__builtin_popcountll(guessed & its), ry_divide_up(more, fewer));
	}
}
END_TEST

static const struct {
	uint8_t ours, theirs;
	uint64_t neighbours, guessed;
} guesses[] = {
	{ 2, 2, PAIR(0, 1) | PAIR(1, 0), PAIR(0, 1) | PAIR(1, 0) },
	{ 2, 2, PAIR(0, 1), PAIR(0, 1) | PAIR(1, 0) }, /* The others may be routed. */
	{ 2, 1, PAIR(1, 0), PAIR(1, 0) },
	{ WITH_STANDBY, WITH_STANDBY, 0, PAIR(0, 0) },
	{ WITH_STANDBY, 2, 0, PAIR(0, 0) | PAIR(0, 1) },
	{ WITH_STANDBY, 1, PAIR(1, 0), PAIR(1, 0) }, /* Only the standby reaches it. */
};

START_TEST(the_first_guess_follows_subnets_and_spares_standbys)
{
	ck_assert_uint_eq(
		pairing_of(guesses[_i].ours, guesses[_i].theirs, guesses[_i].neighbours).guessed,
		guesses[_i].guessed);
}
END_TEST

START_TEST(a_standby_is_chosen_only_when_nothing_else_works_and_one_before_two)
{
	struct ry_pairing pairing = pairing_of(WITH_STANDBY, WITH_STANDBY, 0);
	ck_assert_uint_eq(ry_pairing_choose(&pairing, pairing.all), PAIR(0, 0));
	ck_assert_uint_eq(ry_pairing_choose(&pairing, PAIR(1, 0) | PAIR(1, 1)), PAIR(1, 0));
	ck_assert_uint_eq(ry_pairing_choose(&pairing, PAIR(1, 1)), PAIR(1, 1));
}
END_TEST

START_TEST(other_partners_are_tried_for_a_rail_that_never_had_one)
{
	struct ry_pairing pairing = pairing_of(2, 2, 0);
	ck_assert_uint_eq(ry_pairing_alternatives(&pairing, PAIR(0, 0), PAIR(0, 0)),
			  pairing.all & ~PAIR(0, 0));
	ck_assert_uint_eq(ry_pairing_alternatives(&pairing, PAIR(0, 0), pairing.guessed),
			  PAIR(1, 1));
	ck_assert_uint_eq(ry_pairing_choose(&pairing, pairing.all), pairing.guessed);
}
END_TEST

static const struct {
	unsigned other_answers;
	uint64_t apart, lag;
	bool silent_alone;
} silences[] = {
	{ 0, RY_SECOND, 0, false }, /* The peer may be stopped. */
	{ 100, RY_US, 0, false },   /* It has woken, and answers old probes. */
	{ 3, RY_SECOND, 0, false }, /* It has stopped again. */
	{ 4, 10 * RY_MS, 0, true },
	{ 20, 10 * RY_MS, 200 * RY_MS, false }, /* Answers queue, and come in bunches. */
};

START_TEST(silence_counts_against_a_path_only_while_another_keeps_answering)
{
	uint64_t now = RY_SECOND;
	struct ry_path_health health = { .state = RY_PATH_UP, .asked_at = now };
	for (unsigned i = 0; i < silences[_i].other_answers; i++)
		ry_health_on_other_answer(&health, now += silences[_i].apart, silences[_i].lag);
	ck_assert_int_eq(ry_health_silent_alone(&health, 30 * RY_MS), silences[_i].silent_alone);
	ry_health_on_delivery(&health);
	ck_assert(!ry_health_silent_alone(&health, 0));
}
END_TEST

START_TEST(lag_follows_a_run_of_late_answers_but_not_a_burst_and_fades)
{
	struct ry_lag lag = { 0 };
	uint64_t now = RY_SECOND;
	ry_lag_add(&lag, 20 * RY_MS, now);
	ck_assert_uint_eq(lag.time, 0);
	for (int i = 0; i < 1000; i++)
		ry_lag_add(&lag, 10 * RY_SECOND, now);
	ck_assert_uint_eq(lag.time, 50 * RY_MS);
	for (int i = 0; i < 10; i++)
		ry_lag_add(&lag, 400 * RY_MS, now += 400 * RY_MS);
	ck_assert(lag.time > 350 * RY_MS && lag.time < 400 * RY_MS);
	for (int i = 0; i < 1000; i++)
		ry_lag_fade(&lag, 20 * RY_MS, RY_SECOND);
	ck_assert_uint_lt(lag.time, RY_MS);
}
END_TEST

/* Fails the path, has it answer every 10 ms, and returns how long it was held off. */
static uint64_t flap(struct ry_path_health *health, uint64_t *now)
{
	uint64_t failed_at = *now;
	ry_health_fail(health, 1, *now);
	for (; health->state != RY_PATH_UP; *now += 10 * RY_MS)
		ry_health_on_answer(health, true, *now);
	return *now - failed_at - 10 * RY_MS;
}

START_TEST(each_flap_doubles_the_hold_off_and_good_service_forgives)
{
	struct ry_path_health health = { .state = RY_PATH_UP };
	uint64_t now = RY_SECOND;
	for (unsigned flaps = 0; flaps < 10; flaps++)
		ck_assert_uint_eq(flap(&health, &now), 250 * RY_MS << ry_min(flaps, 7));
	now += 120 * RY_SECOND;
	ck_assert_uint_eq(flap(&health, &now), 250 * RY_MS);
	ry_health_fail(&health, 1, now);
	ry_health_on_answer(&health, false, now);
	ck_assert_int_eq(health.state, RY_PATH_UP);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("paths");
	TCase *tests = tcase_create("paths");
	tcase_add_loop_test(tests, any_two_counts_of_rails_are_all_used_and_evenly, 0, 64);
	tcase_add_loop_test(tests, the_first_guess_follows_subnets_and_spares_standbys, 0,
			    RY_ROWS(guesses));
	tcase_add_test(tests, a_standby_is_chosen_only_when_nothing_else_works_and_one_before_two);
	tcase_add_test(tests, other_partners_are_tried_for_a_rail_that_never_had_one);
	tcase_add_loop_test(tests, silence_counts_against_a_path_only_while_another_keeps_answering,
			    0, RY_ROWS(silences));
	tcase_add_test(tests, lag_follows_a_run_of_late_answers_but_not_a_burst_and_fades);
	tcase_add_test(tests, each_flap_doubles_the_hold_off_and_good_service_forgives);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
