/* Which rails pair up, and when a path counts as dead. */
#include "proto/health.h"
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
	uint64_t apart;
	bool condemned;
} silences[] = {
	{ 0, RY_SECOND, false },			/* The peer may be stopped. */
	{ 100, RY_US, false },				/* It has woken, and answers old probes. */
	{ 2, RY_SECOND, false }, { 3, RY_LATE, false }, /* It has stopped again. */
	{ 6, RY_LATE, true },
};

START_TEST(silence_condemns_a_path_only_while_another_keeps_answering)
{
	struct ry_path_health health = { .state = RY_PATH_UP };
	uint64_t now = RY_SECOND;
	ry_health_on_probe(&health, now);
	for (unsigned i = 0; i < silences[_i].other_answers; i++)
		ry_health_on_other_answer(&health, now += silences[_i].apart);
	ck_assert_int_eq(ry_health_condemned(&health, now + 10 * RY_SECOND),
			 silences[_i].condemned);
	ry_health_on_delivery(&health);
	ck_assert(!ry_health_condemned(&health, now + 10 * RY_SECOND));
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
	tcase_add_loop_test(tests, silence_condemns_a_path_only_while_another_keeps_answering, 0,
			    RY_ROWS(silences));
	tcase_add_test(tests, each_flap_doubles_the_hold_off_and_good_service_forgives);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
