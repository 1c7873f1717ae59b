/* Runs a scenario's ranks, each on a thread of its own. */
#include "rigs/traffic/scenario.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "rigs/plugin/payload.h"

/* Holds the largest message and the largest slack of its receive. */
#define BUFFER_BYTES (4 * RY_MIB + 4 * RY_KIB)

struct rank {
	pthread_t thread;
	struct ry_run *run;
	int communicator, number;
	int stream_count;
	struct ry_stream streams[2 * RY_MAX_CONNECTIONS];
};

static void add_stream(struct rank *rank, void *context, int connection, enum ry_traffic_role role)
{
	const struct ry_scenario *scenario = &rank->run->scenario;
	struct ry_stream *stream = &rank->streams[rank->stream_count++];
	int devices = 0;
	RY_OK(ry_plugin.table.devices(&devices));
	RY_EXPECT(devices > 0, "the plugin has no device");

	uint64_t state = rank->run->seed;
	for (const char *letter = scenario->name; *letter; letter++)
		state = ry_draw(&state) + (unsigned char)*letter;
	state += (uint64_t)(rank->communicator * RY_MAX_CONNECTIONS + connection);

	stream->role = role;
	stream->context = context;
	stream->device = rank->communicator % devices;
	stream->board = &rank->run->boards[rank->communicator][connection];
	stream->plan.style = scenario->style;
	stream->plan.buffer_bytes = BUFFER_BYTES;
	stream->plan.messages_left = scenario->messages;
	stream->plan.random = ry_draw(&state);
	stream->order = ry_draw(&state);
	(void)snprintf(stream->name, sizeof(stream->name),
		       "%s with TEST_SEED=%" PRIu64 ", communicator %d, connection %d",
		       scenario->name, rank->run->seed, rank->communicator, connection);
}

static void drive(struct rank *rank)
{
	double last_move = ry_seconds();
	for (int open = rank->stream_count; open;) {
		bool moved = false;
		open = 0;
		for (int i = 0; i < rank->stream_count; i++) {
			if (rank->streams[i].phase == RY_CLOSED)
				continue;
			moved |= ry_stream_step(&rank->streams[i]);
			open += rank->streams[i].phase != RY_CLOSED;
		}
		if (moved)
			last_move = ry_seconds();
		else
			ry_keep_waiting(last_move, "any request to finish", __FILE__, __LINE__);
	}
}

static void *play_rank(void *argument)
{
	struct rank *rank = argument;
	const struct ry_scenario *scenario = &rank->run->scenario;
	void *context = ry_communicator_open();
	for (int connection = 0; connection < scenario->connections; connection++) {
		bool sends = connection % 2 == rank->number;
		if (sends || scenario->layout == RY_ONE_THREAD)
			add_stream(rank, context, connection, RY_SENDER);
		if (!sends || scenario->layout == RY_ONE_THREAD)
			add_stream(rank, context, connection, RY_RECEIVER);
	}
	drive(rank);
	ry_communicator_close(context); /* As in NCCL, with no regard for the other rank. */
	for (int i = 0; i < rank->stream_count; i++)
		ry_stream_release(&rank->streams[i]);
	return NULL;
}

static bool lives_in(enum ry_traffic_layout layout, int rank, int process)
{
	if (layout == RY_TWO_PROCESSES)
		return rank == process;
	return process == 0 && (layout == RY_ONE_PROCESS || rank == 0);
}

void ry_play(struct ry_run *run, int process)
{
	struct rank *ranks = calloc((size_t)2 * RY_MAX_COMMUNICATORS, sizeof(*ranks));
	RY_EXPECT(ranks, "out of memory");
	int count = 0;
	for (int i = 0; i < 2 * run->scenario.communicators; i++) {
		if (!lives_in(run->scenario.layout, i % 2, process))
			continue;
		struct rank *rank = &ranks[count++];
		rank->run = run;
		rank->communicator = i / 2;
		rank->number = i % 2;
		RY_EXPECT(!pthread_create(&rank->thread, NULL, play_rank, rank),
			  "cannot start a thread");
	}
	for (int i = 0; i < count; i++)
		(void)pthread_join(ranks[i].thread, NULL);
	free(ranks);
}
