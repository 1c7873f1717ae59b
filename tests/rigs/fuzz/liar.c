/* Two real engines carry traffic both ways. An input is a list of deeds, most of which alter a
 * packet on its way or add a record to it. It stays well addressed, so it reaches the handlers.
 * Such a peer can fail a comm, and put what it likes in memory that is registered for it. It must
 * not crash the process, cause a leak, make us read a buffer that is not being sent, or get a size
 * past its buffer's. */
#include "rigs/fuzz/liar.h"

#include "base/numbers.h"
#include "rigs/sim/job.h"

#include <string.h>

#define MOST_STEPS 60
#define STEPS_AFTER_THE_LAST_DEED 6
#define REMEMBERED 64
#define LONGEST_RECORD 256

enum deed {
	SPARE,	     /* Lets some packets pass. */
	FLIP,	     /* Alters a byte anywhere. */
	FLIP_RECORD, /* Alters a byte of one record. */
	REPEAT,	     /* Adds a record that was sent before, with one byte altered. */
	INVENT,	     /* Adds a record of the input's own, for a comm that exists. */
	CUT,	     /* Takes a rail down, or brings it back. */
	DEEDS,
};

static const uint8_t *input, *input_end;
static unsigned spared;

/* The records that each host has been sent. */
static struct memory {
	unsigned count;
	_Alignas(8) char records[REMEMBERED][LONGEST_RECORD];
} memories[2];

static uint8_t next_byte(void)
{
	return input < input_end ? *input++ : 0;
}

static struct ry_record *record_at(char *bytes, size_t at)
{
	return (struct ry_record *)(void *)(bytes + at);
}

static void remember(struct memory *memory, char *packet, size_t length)
{
	for (size_t at = sizeof(struct ry_header); at < length;) {
		size_t size = ry_padded(record_at(packet, at)->length);
		if (size <= LONGEST_RECORD)
			memcpy(memory->records[memory->count++ % REMEMBERED], packet + at, size);
		at += size;
	}
}

static struct ry_record *recall(struct memory *memory)
{
	return record_at(memory->records[next_byte() % ry_min(memory->count, REMEMBERED)], 0);
}

static void flip(char *bytes, size_t length)
{
	size_t at = next_byte() % length;
	((uint8_t *)bytes)[at] ^= next_byte();
}

static void flip_record(char *packet, size_t length)
{
	size_t at = sizeof(struct ry_header);
	for (unsigned skip = next_byte() % 8; skip; skip--)
		if (at + ry_padded(record_at(packet, at)->length) < length)
			at += ry_padded(record_at(packet, at)->length);
	flip(packet + at, record_at(packet, at)->length);
}

/* Returns its size. */
static size_t add_record(char *end, struct memory *memory, bool invents)
{
	const struct ry_record *model = recall(memory);
	struct ry_record *record = memcpy(end, model, ry_padded(model->length));
	if (!invents) {
		flip(end, model->length);
		return ry_padded(model->length);
	}
	record->type = next_byte() % RY_RECORD_TYPES;
	record->kind = next_byte();
	record->length = sizeof(*record) + next_byte() % (LONGEST_RECORD - sizeof(*record));
	for (size_t at = sizeof(*record); at < ry_padded(record->length); at++)
		end[at] = (char)next_byte();
	return ry_padded(record->length);
}

static void toggle_rail(struct sim_host *host)
{
	uint8_t choice = next_byte();
	struct sim_rail *rail = &host->rails[choice % host->config.rail_count];
	if (rail->outage.inbound)
		sim_mend(rail);
	else
		sim_cut(rail, (struct sim_outage){ true, true, .barrier = choice / 64 });
}

static size_t tamper(uint64_t to, char *packet, size_t length, size_t room)
{
	struct memory *memory = &memories[sim_host_of(to)->index];
	struct ry_header *header = (void *)packet;
	bool numbered = length > sizeof(*header);
	remember(memory, packet, length);
	if (spared || input == input_end) {
		spared -= spared > 0;
		return length;
	}
	/* The deed's top bit asks for another to the same packet. */
	for (uint8_t byte = 0x80, intact = true; byte & 0x80;) {
		byte = next_byte();
		enum deed deed = byte % 0x80 % DEEDS;
		if (deed == SPARE)
			spared = next_byte() % 32;
		else if (deed == CUT)
			toggle_rail(sim_host_of(to));
		else if (deed == FLIP || !numbered || !memory->count)
			flip(packet, length);
		else if (deed == FLIP_RECORD && intact)
			flip_record(packet, length);
		else if (length + LONGEST_RECORD <= room)
			header->length = length +=
				add_record(packet + length, memory, deed == INVENT);
		intact = false;
	}
	return length;
}

void fuzz_as_lying_peer(uint64_t seed, const uint8_t *data, size_t size)
{
	input = data;
	input_end = data + size;
	spared = memories[0].count = memories[1].count = 0;
	sim_make_world(seed);
	sim_net.hostile = true;
	sim_net.refusal = 0;
	sim_net.tamper = tamper;
	for (int i = 0; i < 2; i++) {
		struct sim_host *host = sim_add_random_host(sim_between(1, 3));
		host->config.standbys = host->config.rail_count == 2 && sim_chance(500);
		sim_set_timeout(host, 1);
	}
	sim_start_engines();
	for (int i = 0; i < 2; i++)
		sim_add_stream(sim_hosts[i], sim_hosts[!i], 4, 0, 6000)->total = 24;
	for (int steps = 0, after = 0; steps < MOST_STEPS && after < STEPS_AFTER_THE_LAST_DEED;
	     steps++) {
		sim_step();
		after += input == input_end;
	}
	sim_pass(seed % 8 ? 0 : 200 * RY_MS);
	SIM_EACH_FLOW (flow) {
		sim_flow_abort(flow, &flow->sender);
		sim_flow_abort(flow, &flow->receiver);
	}
	sim_net.tamper = NULL;
	sim_pass(5 * RY_MS);
	/* Lingering takes long, so it is rare. */
	for (int i = 0; i < 2 && seed % 32; i++)
		sim_kill_engine(sim_hosts[i]);
	sim_end_job();
}
