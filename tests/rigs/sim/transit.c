/* Operations on their way: delayed, reordered, refused, repeated, lost and failed. */
#include "rigs/sim/transit.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct sim_network sim_net;

static struct sim_parcel *new_parcel(enum sim_parcel_kind kind, struct sim_endpoint *origin,
				     uint64_t to, size_t length)
{
	struct sim_parcel *parcel = malloc(sizeof(*parcel) + length);
	SIM_REQUIRE(parcel);
	*parcel = (struct sim_parcel){
		.kind = kind, .origin = origin, .from = origin->name, .to = to, .length = length
	};
	return parcel;
}

void sim_complete_early(struct sim_parcel *parcel, int error)
{
	if (parcel->op)
		sim_complete_post(parcel->origin,
				  (struct ry_completion){ .op = parcel->op, .error = error });
	parcel->op = NULL;
}

static void complete_now(void *event)
{
	struct sim_parcel *parcel = event;
	sim_complete_early(parcel, parcel->error);
	free(parcel);
}

void sim_give_up(struct sim_parcel *parcel)
{
	parcel->error = ECONNRESET;
	complete_now(parcel);
}

static struct sim_parcel *new_receipt(struct sim_endpoint *origin, struct ry_op *op, int error)
{
	struct sim_parcel *receipt = new_parcel(SIM_RECEIPT, origin, origin->name, 0);
	receipt->op = op;
	receipt->error = error;
	return receipt;
}

static void complete_later(struct sim_endpoint *origin, struct ry_op *op, int error)
{
	sim_schedule(&new_receipt(origin, op, error)->event, sim.now + sim_delay(), complete_now);
}

static void send_receipt(const struct sim_parcel *parcel, int error)
{
	if (!parcel->op)
		return;
	struct sim_parcel *receipt = new_receipt(parcel->origin, parcel->op, error);
	receipt->from = parcel->to;
	sim_schedule(&receipt->event, sim.now + sim_net.latency + sim_delay(), sim_arrive);
}

/* Books a rail, and returns when these bytes will be through it. */
static uint64_t occupy(uint64_t *busy_until, unsigned rate_mbps, uint64_t earliest, size_t length)
{
	if (!rate_mbps)
		return earliest;
	*busy_until = ry_max(*busy_until, earliest) + length * 8000 / rate_mbps;
	return *busy_until;
}

static uint64_t arrival_time(struct sim_parcel *parcel, size_t length)
{
	struct sim_rail *from = parcel->origin->rail->port, *to = sim_rail_of(parcel->to)->port;
	parcel->origin->rail->host->posts++;
	parcel->origin->rail->host->bytes_posted += length;
	unsigned sending_rate = sim_net.longest_queue ? 0 : from->rate_mbps;
	uint64_t begins = ry_max(sim.now, from->sending_until);
	uint64_t sent = occupy(&from->sending_until, sending_rate, sim.now, length);
	if (parcel->kind == SIM_PACKET && !sim_net.packets_queue)
		return sim.now + sim_net.latency;
	uint64_t received = occupy(&to->receiving_until, to->rate_mbps, begins, length);
	uint64_t wait = ry_max(sent, received) - sim.now;
	/* The rest of the backlog waits in its senders' sockets. */
	parcel->overflowed =
		parcel->kind == SIM_PACKET && sim_net.longest_queue && wait > sim_net.longest_queue;
	return sim.now + (parcel->overflowed ? sim_net.longest_queue : wait) + sim_net.latency;
}

static void begin_write(struct sim_parcel *parcel)
{
	const struct ry_rma *write = &parcel->write;
	struct sim_endpoint *target = parcel->begun_at = sim_find_endpoint(parcel->to);
	bool welcome =
		target && target->role == RY_ROLE_IN && sim_knows_writer(target, parcel->from);
	parcel->destination =
		welcome ? sim_find_place(target, write->key, write->remote_address, write->length)
			: NULL;
}

static void land(struct sim_parcel *parcel)
{
	if (!parcel->destination || parcel->begun_at->closed)
		begin_write(parcel);
	const struct ry_rma *write = &parcel->write;
	SIM_TRACE("write " SIM_NAME " > " SIM_NAME " %#x %s", SIM_NAME_PARTS(parcel->from),
		  SIM_NAME_PARTS(parcel->to), write->immediate,
		  parcel->destination ? "lands" : "is turned away");
	if (!parcel->destination) {
		sim_totals.late_writes++;
		if (parcel->begun_at || !sim_net.silent_when_closed)
			send_receipt(parcel, ECONNRESET);
		return;
	}
	if (!sim_net.hostile)
		sim_net.check_access(parcel->destination, write->length, true);
	if (!sim_net.weightless)
		memcpy(parcel->destination, parcel->bytes, write->length);
	parcel->origin->rail->bytes_written += write->length;
	parcel->begun_at->rail->bytes_written += write->length;
	SIM_REQUIRE(!write->with_immediate || sim_net.hostile ||
		    parcel->origin->rail->nic.traits.trailers ==
			    parcel->begun_at->rail->nic.traits.trailers);
	if (write->with_immediate)
		sim_complete(parcel->begun_at,
			     (struct ry_completion){
				     .value = write->immediate,
				     .length = parcel->origin->rail->nic.traits.write_lengths &&
							       !sim_net.loses_lengths
						       ? write->length
						       : 0 });
	send_receipt(parcel, parcel->error == EAGAIN ? EAGAIN : 0);
}

void sim_land(struct sim_parcel *parcel)
{
	land(parcel);
	free(parcel);
}

void sim_end_packet(struct sim_parcel *packet, bool received)
{
	if (received || !sim_net.silent_when_closed)
		send_receipt(packet, received ? 0 : ECONNRESET);
	free(packet);
}

static void deliver_packet(struct sim_parcel *packet, struct sim_endpoint *target)
{
	if (!target || target->role != RY_ROLE_CONTROL) {
		sim_end_packet(packet, target);
		return;
	}
	if (!sim_net.acks_need_receives || target->waiting_packets < target->receives.count) {
		send_receipt(packet, 0);
		packet->op = NULL;
	}
	target->waiting_packets++;
	ry_list_append(&target->waiting, &packet->link);
}

void sim_deliver(struct sim_parcel *parcel)
{
	struct sim_endpoint *target = sim_find_endpoint(parcel->to);
	if (parcel->kind == SIM_RECEIPT) {
		complete_now(parcel);
	} else if (parcel->kind == SIM_PACKET) {
		deliver_packet(parcel, target);
	} else if (target && target->role == RY_ROLE_IN && target->rail->nic.traits.software) {
		ry_list_append(&target->waiting, &parcel->link);
	} else {
		sim_land(parcel);
	}
}

static struct sim_parcel *launch(struct sim_endpoint *origin, const void *data, size_t length,
				 uint64_t target, uint64_t delay)
{
	size_t room = sim_net.tamper ? ry_max(length, RY_MIN_PACKET) : length;
	struct sim_parcel *packet = new_parcel(SIM_PACKET, origin, target, room);
	memcpy(packet->bytes, data, length);
	if (sim_net.tamper)
		packet->length = sim_net.tamper(target, packet->bytes, length, room);
	sim_schedule(&packet->event, arrival_time(packet, length) + delay, sim_arrive);
	return packet;
}

static void trace_packet(const struct sim_endpoint *origin, const char *bytes, size_t length,
			 uint64_t target)
{
	struct ry_header header;
	struct ry_record record;
	char types[41] = "";
	memcpy(&header, bytes, sizeof(header));
	for (size_t at = sizeof(header), count = 0; at < length && count + 1 < sizeof(types);
	     at += ry_padded(record.length)) {
		memcpy(&record, bytes + at, sizeof(record));
		types[count++] = "0123456789abcdefghijklmnopqrstuv"[record.type % 32];
	}
	sim_say("packet " SIM_NAME " > " SIM_NAME " number %u ack %u flags %#x records [%s]",
		SIM_NAME_PARTS(origin->name), SIM_NAME_PARTS(target),
		types[0] ? header.number - RY_FIRST_NUMBER : 0, header.ack - RY_FIRST_NUMBER,
		header.flags, types);
}

static bool refused(const struct sim_endpoint *origin, uint64_t target)
{
	SIM_REQUIRE(!origin->closed && ry_map_find(&origin->holds_by_name, target));
	return origin->posted >= ry_endpoint_depth((const struct ry_endpoint *)origin) ||
	       origin->rail->host->state == SIM_KILLED || sim_chance(sim_net.refusal) ||
	       sim_link_refuses(origin->name, target);
}

static int post_packet(struct sim_endpoint *origin, const void *data, size_t length,
		       uint64_t target, struct ry_op *op)
{
	if (refused(origin, target)) {
		origin->rail->host->refused_packets++;
		return -EAGAIN;
	}
	sim_totals.packets++;
	origin->posted += !!op;
	origin->rail->host->probes += !!(((const struct ry_header *)data)->flags & RY_HEADER_PROBE);
	if (sim.tracing)
		trace_packet(origin, data, length, target);
	if (sim_net.on_post)
		sim_net.on_post(origin->name, target, data, length);
	bool lost = sim_chance(sim_net.loss);
	struct sim_parcel *packet = lost ? NULL : launch(origin, data, length, target, sim_delay());
	/* A socket takes the bytes at once; a NIC keeps them until the far end has answered. */
	if (packet && !sim_net.tcp)
		packet->op = op;
	else if (op)
		complete_later(origin, op, lost && sim_chance(500) ? EIO : 0);
	if (sim_chance(sim_net.duplication))
		launch(origin, data, length, target, sim_below(SIM_LATE));
	if (sim_chance(sim_net.garbage))
		launch(origin, data, sim_between(1, length - 1), target, 0);
	return 0;
}

int ry_endpoint_inject(struct ry_endpoint *endpoint, const void *data, size_t length,
		       uint64_t target)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(length <= self->rail->nic.traits.max_inject);
	return post_packet(self, data, length, target, NULL);
}

int ry_endpoint_send(struct ry_endpoint *endpoint, const void *data, size_t length,
		     void *descriptor, uint64_t target, struct ry_op *op)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(length <= self->rail->nic.traits.max_send);
	sim_check_descriptor(self, descriptor, data, length);
	return post_packet(self, data, length, target, op);
}

/* A write that is reported as failed may land all the same: soon or late, whole or cut short. */
static void fail_write(struct sim_parcel *parcel)
{
	complete_later(parcel->origin, parcel->op, EIO);
	parcel->op = NULL;
	if (sim_chance(300)) {
		free(parcel);
		return;
	}
	if (sim_chance(300)) {
		parcel->write.length = (parcel->write.length + 1) / 2;
		parcel->write.with_immediate = false;
	}
	uint64_t delay = sim_chance(500) ? sim_delay() : sim_below(SIM_LATE);
	sim_schedule(&parcel->event, sim.now + delay, sim_arrive);
}

static void read_source(void *event)
{
	struct sim_parcel *parcel = event;
	if (parcel->origin->closed) {
		free(parcel);
		return;
	}
	sim_net.check_access(sim_behind(parcel->write.local), parcel->write.length, false);
	memcpy(parcel->bytes, sim_behind(parcel->write.local), parcel->length);
	/* As on tcp, deregistering does not stop a write that has begun. */
	if (sim_chance(500) && sim_passable(parcel->origin->rail, sim_rail_of(parcel->to)))
		begin_write(parcel);
	if (sim_chance(sim_net.write_error))
		fail_write(parcel);
	else
		sim_schedule(&parcel->event, sim.now + sim_delay(), sim_arrive);
}

int ry_endpoint_write(struct ry_endpoint *endpoint, const struct ry_rma *write, struct ry_op *op)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	const struct ry_traits *traits = &self->rail->nic.traits;
	SIM_REQUIRE(write->length && write->length <= traits->max_write);
	SIM_REQUIRE(!write->with_immediate || traits->immediate);
	sim_check_descriptor(self, write->descriptor, write->local, write->length);
	if (refused(self, write->target)) {
		self->rail->host->refused_writes++;
		return -EAGAIN;
	}
	self->posted++;
	sim_totals.writes++;
	SIM_TRACE("write " SIM_NAME " > " SIM_NAME " %#x of %zu bytes is posted",
		  SIM_NAME_PARTS(self->name), SIM_NAME_PARTS(write->target), write->immediate,
		  write->length);
	if (sim_net.on_post)
		sim_net.on_post(self->name, write->target, NULL, write->length);
	struct sim_parcel *parcel =
		new_parcel(SIM_WRITE, self, write->target, sim_net.weightless ? 0 : write->length);
	parcel->op = op;
	parcel->write = *write;
	if (write->with_immediate && traits->trailers && sim_chance(sim_net.refusal / 4)) {
		parcel->write.with_immediate = false;
		parcel->error = EAGAIN;
	}
	sim_schedule(&parcel->event, arrival_time(parcel, write->length) + sim_delay(),
		     read_source);
	return 0;
}

struct self_read {
	struct sim_event event;
	struct sim_endpoint *endpoint;
	struct ry_op *op;
	struct ry_rma read;
};

static void read_from_self(void *event)
{
	struct self_read *self = event;
	const struct ry_rma *read = &self->read;
	if (!self->endpoint->closed) {
		const char *source = sim_find_place(self->endpoint, read->key, read->remote_address,
						    read->length);
		SIM_REQUIRE(source);
		char *destination = sim_behind(read->local);
		sim_net.check_access(destination == read->local ? source : destination,
				     read->length, true);
		memcpy(destination, source, read->length);
		if (self->op)
			complete_later(self->endpoint, self->op, 0);
	}
	free(self);
}

int ry_endpoint_read(struct ry_endpoint *endpoint, const struct ry_rma *read, struct ry_op *op)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	const struct sim_outage *outage = &self->rail->outage;
	SIM_REQUIRE(self->rail->nic.traits.self_read && read->target == self->name);
	sim_check_descriptor(self, read->descriptor, read->local, read->length);
	if (sim_chance(sim_net.refusal) ||
	    (outage->blocks_self_reads && outage->barrier == SIM_REFUSES))
		return -EAGAIN;
	/* One that is reported as failed still happens, unless its endpoint closes first. */
	bool fails = outage->blocks_self_reads || sim_chance(sim_net.write_error);
	SIM_TRACE(SIM_NAME " reads from itself%s", SIM_NAME_PARTS(self->name),
		  fails ? ", and fails" : "");
	if (fails)
		complete_later(self, op, EIO);
	self->rail->self_reads++;
	struct self_read *pending = sim_new(sizeof(*pending));
	*pending = (struct self_read){ .endpoint = self, .op = fails ? NULL : op, .read = *read };
	sim_schedule(&pending->event, sim.now + (fails ? sim_below(SIM_LATE) : sim_delay()),
		     read_from_self);
	return 0;
}
