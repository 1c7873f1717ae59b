/* Rails that fail and return. All of these take how= and way= (rails.h). */
#include <signal.h>
#include <stdio.h>

#include "reliability/job.h"
#include "reliability/rails.h"
#include "reliability/scenario.h"

#define PROMISED_QUIET_STALL 0.1
#define PROMISED_STALL 0.5
#define PROMISED_STANDBY_STALL 2
#define PROMISED_RETURN 5
#define PROMISED_RESUMPTION 1
/* More than can have been under way, or waiting to be tested, when a rail was cut. */
#define FRESH_MESSAGES (4 * RY_FLOW_WINDOW)

static int rails(void)
{
	return ry_job->fused > 1 ? ry_job->fused : 2;
}

static void cut(int rail)
{
	ry_rail_cut(rail, ry_option("how", "drop"), ry_option("way", "both"));
}

static int returns_seen(const struct ry_job_rank *rank)
{
	return ry_logbook_count(&rank->log, RY_LOGGED_INFO, "is back");
}

static void await_warnings(int count)
{
	RY_EACH_RANK (rank)
		RY_WATCH(ry_logbook_count(&rank->log, RY_LOGGED_WARN, ".") >= count);
}

static void expect_one_warning_of(int rail)
{
	ry_job_expect_warnings(1, "is down");
	RY_EACH_RANK (rank) {
		const struct ry_job_rank *peer = &ry_job->ranks[!rank->number];
		char pattern[256];
		(void)snprintf(pattern, sizeof(pattern), "rail %s(-rdm)? .*%s.*\\<%d\\>",
			       rank->rail_names[rail], peer->host, peer->process.pid);
		RY_EXPECT(ry_logbook_count(&rank->log, RY_LOGGED_WARN, pattern),
			  "rank %d's warning is not like /%s/", rank->number, pattern);
	}
}

/* One direction alone would give a rail half of an even share. */
static void await_share(int rail)
{
	RY_WATCH(ry_rail_share(rail, rails()) > 0.7 / ry_job->fused);
}

/* Small messages keep to one rail, so only bulk has shares. */
static void restore_and_await_use(int rail)
{
	ry_rail_restore(rail);
	double restored_at = ry_seconds();
	if (ry_job->mix != RY_MIX_EAGER)
		await_share(rail);
	else
		RY_EACH_RANK (rank)
			RY_WATCH(returns_seen(rank));
	ry_figure("a rail that returns is used again", ry_seconds() - restored_at, PROMISED_RETURN);
}

static int busiest_rail(void)
{
	int busiest = 0;
	for (int rail = 1; rail < rails(); rail++)
		if (ry_rail_bytes(rail) > ry_rail_bytes(busiest))
			busiest = rail;
	return busiest;
}

/* rail=N, by default the busiest; for=SECONDS more once it was noticed; returns=no; quiet=yes on
 * rails without queues. */
void ry_scenario_cut(void)
{
	ry_job_launch(2);
	ry_job_open(0);
	int rail = (int)ry_number("rail", busiest_rail());
	/* Rails with room to spare need not share evenly. */
	if (ry_job->mix != RY_MIX_EAGER && !ry_option_is("quiet", "yes"))
		await_share(rail);
	ry_job_take_stall();
	cut(rail);
	await_warnings(1);
	ry_job_await_messages(0, FRESH_MESSAGES);
	ry_job_watch_for(ry_number("for", 0));
	if (!ry_option_is("returns", "no"))
		restore_and_await_use(rail);
	if (ry_option_is("quiet", "yes"))
		ry_figure("stall when a rail fails on a quiet network", ry_job_take_stall(),
			  PROMISED_QUIET_STALL);
	else
		ry_figure("stall when one of several rails fails", ry_job_take_stall(),
			  PROMISED_STALL);
	ry_job_drain(0);
	expect_one_warning_of(rail);
	ry_job_end();
}

static void hold_sends(struct ry_job_rank *rank, int session)
{
	rank->sessions[session].out.limit = 0;
}

/* rail=N; when=before connect, during the handshake, or after it but before any lane
 * has connected. */
void ry_scenario_cut_in_setup(void)
{
	bool during = ry_option_is("when", "during"), after = ry_option_is("when", "after");
	int rail = (int)ry_number("rail", 0);
	ry_job_launch(2);
	ry_job_listen(0);
	RY_EACH_RANK (rank)
		ry_job_order(rank, hold_sends, 0);
	if (after) {
		ry_job_start_connecting(0);
		ry_job_await_connection(0);
	} else if (during) {
		/* Rank 1's kernel takes the connection, and its plugin cannot answer yet. */
		ry_job_signal(&ry_job->ranks[1], SIGSTOP);
		ry_job_start_connecting(0);
		ry_job_watch_for(0.03);
	}
	cut(rail);
	if (during)
		ry_job_signal(&ry_job->ranks[1], SIGCONT);
	else if (!after)
		ry_job_start_connecting(0);

	double cut_at = ry_seconds();
	ry_job_resume(0);
	ry_job_await_messages(0, 1);
	double first = ry_seconds() - cut_at;
	ry_job_await_messages(0, FRESH_MESSAGES);
	double stall = ry_job_take_stall();
	stall = first > stall ? first : stall;
	if (ry_job->fused > 1)
		ry_figure("stall when a rail fails during set-up", stall, PROMISED_STALL);
	else
		ry_figure("stall until a standby takes over", stall, PROMISED_STANDBY_STALL);
	RY_WATCH(
		ry_logbook_count(&ry_job->ranks[0].log, RY_LOGGED_WARN, "is down|reaches no rail"));
	restore_and_await_use(rail);
	ry_job_drain(0);
	/* Rank 1 has nothing to report if its rail found another partner. */
	RY_EACH_RANK (rank)
		RY_EXPECT(ry_logbook_count(&rank->log, RY_LOGGED_WARN, ".") <= 1,
			  "one rail is worth one warning");
	ry_job_end();
}

void ry_scenario_standby(void)
{
	ry_job_launch(1);
	ry_job_open(0);
	if (ry_job->mix != RY_MIX_EAGER)
		RY_EXPECT(ry_rail_share(1, 2) < 0.01, "the standby carries traffic for no reason");
	ry_job_take_stall();
	cut(0);
	await_warnings(1);
	ry_job_await_messages(0, FRESH_MESSAGES);
	restore_and_await_use(0);
	ry_figure("stall until a standby takes over", ry_job_take_stall(), PROMISED_STANDBY_STALL);
	RY_WATCH(ry_job->mix == RY_MIX_EAGER || ry_rail_share(1, 2) < 0.01);
	ry_job_drain(0);
	expect_one_warning_of(0);
	ry_job_end();
}

/* flaps=N, at least 3. */
void ry_scenario_flapping(void)
{
	ry_job_launch(2);
	ry_job_open(0);
	ry_job_take_stall();
	int flaps = (int)ry_number("flaps", 4);
	double held_off = 0;
	for (int flap = 1; flap <= flaps; flap++) {
		cut(1);
		await_warnings(flap);
		double restored_at = ry_seconds();
		ry_rail_restore(1);
		RY_EACH_RANK (rank)
			RY_WATCH(returns_seen(rank) == flap);
		held_off = ry_seconds() - restored_at;
		(void)printf("# flap %d: held off for %.2f s\n", flap, held_off);
		/* Load can only lengthen this. */
		RY_EXPECT(held_off > 0.1 * (1 << flap), "that is too short");
		ry_job_await_messages(0, RY_FLOW_WINDOW);
	}
	await_share(1);
	ry_figure("stall while a rail flaps", ry_job_take_stall(), PROMISED_STALL);
	ry_job_end();
}

/* The cut must be one that keeps packets. They arrive once every buffer has been used again and
 * blanked, and once more in the middle of traffic. */
void ry_scenario_late_packets(void)
{
	ry_job_launch(2);
	ry_job_open(0);
	for (int round = 1; round <= 2; round++) {
		await_share(1);
		cut(1);
		await_warnings(round);
		ry_job_await_messages(0, FRESH_MESSAGES);
		if (round == 1)
			ry_job_drain(0);
		ry_rail_release(1);
		ry_job_watch_for(0.1);
		RY_EACH_RANK (rank)
			if (round == 1)
				ry_job_order(rank, ry_rank_expect_blank, 0);
		ry_job_resume(0);
	}
	ry_job_await_messages(0, FRESH_MESSAGES);
	ry_job_end();
}

/* All of fuse=N rails are silent for=SECONDS; then the last one returns. */
void ry_scenario_outage(void)
{
	ry_job_launch(1);
	ry_job_open(0);
	for (int rail = 0; rail < ry_job->fused; rail++)
		cut(rail);
	ry_job_watch_for(ry_number("for", 1));
	ry_rail_restore(ry_job->fused - 1);
	double restored_at = ry_seconds();
	ry_job_await_messages(0, RY_FLOW_WINDOW + 1);
	ry_figure("traffic resumes when the only rail returns", ry_seconds() - restored_at,
		  PROMISED_RESUMPTION);
	ry_job_await_messages(0, FRESH_MESSAGES);
	ry_job_end();
}
