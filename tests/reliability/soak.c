/* Random cuts under the steady flows and, beside them, the traffic program's mix of tags, groups
 * and sizes on connections that keep being replaced. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "reliability/job.h"
#include "reliability/rails.h"
#include "reliability/scenario.h"
#include "rigs/plugin/payload.h"
#include "rigs/traffic/stream.h"

#define MOST_ROUNDS 20000
#define ROUND_MESSAGES 60
#define BUFFER_BYTES (4 * RY_MIB + 4 * RY_KIB)
#define STEPS_PER_TURN 16

/* Each round has a connection from each rank. */
static struct {
	uint64_t seed;
	atomic_int allowed, begun[RY_RANKS], ended[RY_RANKS];
	struct ry_noticeboard boards[MOST_ROUNDS][RY_RANKS];
} * rounds;

static void begin_round(const struct ry_job_rank *rank, struct ry_stream streams[RY_RANKS])
{
	int round = rounds->begun[rank->number]++;
	for (int sender = 0; sender < RY_RANKS; sender++) {
		struct ry_stream *stream = &streams[sender];
		*stream = (struct ry_stream){
			.role = sender == rank->number ? RY_SENDER : RY_RECEIVER,
			.context = rank->sessions[0].context,
			.device = rank->device,
			.board = &rounds->boards[round][sender],
			.plan = { .style = RY_STYLE_MIXED,
				  .buffer_bytes = BUFFER_BYTES,
				  .messages_left = ROUND_MESSAGES },
		};
		stream->plan.random = stream->order =
			(rounds->seed << 16) + (uint64_t)(round * RY_RANKS + sender);
		(void)snprintf(stream->name, sizeof(stream->name), "rank %d, round %d",
			       rank->number, round);
	}
}

static void play_rounds(struct ry_job_rank *rank)
{
	static struct ry_stream streams[RY_RANKS];
	if (rounds->begun[rank->number] == rounds->ended[rank->number]) {
		if (rounds->begun[rank->number] >= rounds->allowed)
			return;
		begin_round(rank, streams);
	}
	for (int i = 0; i < RY_RANKS; i++)
		for (int step = 0; step < STEPS_PER_TURN && ry_stream_step(&streams[i]); step++)
			continue;
	if (streams[0].phase != RY_CLOSED || streams[1].phase != RY_CLOSED)
		return;
	for (int i = 0; i < RY_RANKS; i++)
		ry_stream_release(&streams[i]);
	rounds->ended[rank->number]++;
}

static void allow_next_round(void)
{
	if (rounds->ended[0] == rounds->allowed && rounds->ended[1] == rounds->allowed &&
	    rounds->allowed < MOST_ROUNDS)
		rounds->allowed++;
}

static void pass_time(uint64_t *random, double longest)
{
	allow_next_round();
	ry_job_watch_for(longest * (double)(ry_draw(random) % 1000) / 1000);
}

static void cut_at_random(uint64_t *random, int rail)
{
	static const char *const on_tcp[] = { "drop", "reject", "reset", "hold", "down" };
	static const char *const emulated[] = { "drop", "fail", "late", "hold" };
	static const char *const ways[] = { "both", "in", "out" };
	uint64_t how = ry_draw(random), way = ry_draw(random) % RY_COUNT(ways);
	if (!ry_rails_are_tcp())
		ry_rail_cut(rail, emulated[how % RY_COUNT(emulated)], ways[way]);
	else if (how % RY_COUNT(on_tcp) == RY_COUNT(on_tcp) - 1)
		ry_rail_cut(rail, "down", "both");
	else
		ry_rail_cut(rail, on_tcp[how % RY_COUNT(on_tcp)], ways[way]);
}

/* Cuts are as often too short to notice as not. One in four overlaps with a second rail's. */
static int disturb(uint64_t *random)
{
	int rail = (int)(ry_draw(random) % (unsigned)ry_job->fused);
	int count = ry_draw(random) % 4 ? 1 : 2;
	for (int i = 0; i < count; i++) {
		cut_at_random(random, (rail + i) % ry_job->fused);
		pass_time(random, ry_draw(random) % 2 ? 0.8 : 0.15);
	}
	for (int i = 0; i < count; i++) {
		ry_rail_restore((rail + i) % ry_job->fused);
		pass_time(random, 0.2);
	}
	return count;
}

/* cuts=N. TEST_SEED replays the cuts and the messages, though not their timing. */
void ry_scenario_soak(void)
{
	rounds = mmap(NULL, sizeof(*rounds), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	RY_EXPECT(rounds != MAP_FAILED, "cannot map shared memory");
	uint64_t random = rounds->seed = ry_test_seed();
	(void)printf("# TEST_SEED=%" PRIu64 "\n", random);
	ry_list_thresholds();
	ry_job_launch(3);
	ry_job_open(0);
	ry_job->also = play_rounds;
	int cuts = 0;
	while (cuts < (int)ry_number("cuts", 200)) {
		cuts += disturb(&random);
		ry_job_await_messages(0, 1);
	}
	RY_EACH_RANK (rank)
		RY_WATCH(rounds->ended[rank->number] == rounds->allowed);
	ry_job_drain(0);
	const struct ry_session *session = ry_job->ranks[0].sessions;
	(void)printf("# %d cuts, %ld messages intact, longest stall %.2f s\n", cuts,
		     session->in.finished + session->out.finished +
			     (long)rounds->allowed * RY_RANKS * ROUND_MESSAGES,
		     ry_job_take_stall());
	ry_job_end();
}
