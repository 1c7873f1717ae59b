/* Endpoints whose operations are delayed, reordered, refused, repeated and lost. */
#include "base/list.h"
#include "base/system.h"
#include "ofi/endpoint.h"
#include "sim/world.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ADDRESSES 4096
#define LATE (300 * RY_MS)

struct registration {
	struct ry_list link;
	struct ry_mr *mr;
	struct ry_memory memory;
};

/* A posted receive, a message that waits for one, or a completion. */
struct entry {
	struct ry_list link;
	struct ry_completion completion;
	char *buffer;
	size_t length;
};

struct ry_endpoint {
	const struct ry_nic *nic;
	struct ry_address address;
	uint64_t number;
	struct ry_list registrations, receives, messages, completions;
};

enum step {
	DELIVER_MESSAGE,
	READ_SOURCE,
	LAND,
	READ_FROM_SELF,
	COMPLETE,
};

struct event {
	struct ry_list link;
	enum step step;
	uint64_t due;
	struct ry_endpoint *origin; /* NULL once nothing is owed to it */
	struct ry_op *op;
	int error;
	struct ry_write write;
	struct ry_read read;
	char *bytes;
	struct ry_endpoint *begun_at; /* the target, once it has checked the key */
	char *destination;
};

static struct ry_endpoint *endpoints[MAX_ADDRESSES];
static unsigned open_count, last_number;
static struct ry_list events = { &events, &events };

static void *zeroed(size_t bytes)
{
	void *memory = calloc(1, bytes);
	SIM_REQUIRE(memory);
	return memory;
}

static char *copy_of(const void *bytes, size_t length)
{
	return memcpy(zeroed(length), bytes, length);
}

static struct entry *add_entry(struct ry_list *list, struct ry_completion completion)
{
	struct entry *entry = zeroed(sizeof(*entry));
	entry->completion = completion;
	ry_list_append(list, &entry->link);
	return entry;
}

static void drop_entry(struct entry *entry)
{
	ry_list_remove(&entry->link);
	free(entry);
}

static struct event *schedule(struct event event, enum step step, uint64_t longest_delay)
{
	struct event *added = zeroed(sizeof(*added));
	*added = event;
	added->step = step;
	added->due = sim.now + sim_below(longest_delay + 1);
	ry_list_append(&events, &added->link);
	return added;
}

static void complete_later(struct ry_endpoint *origin, struct ry_op *op, int error)
{
	if (origin)
		schedule((struct event){ .origin = origin, .op = op, .error = error }, COMPLETE,
			 sim.weather.longest_delay);
}

static void drop_event(struct event *event)
{
	ry_list_remove(&event->link);
	free(event->bytes);
	free(event);
}

static char *find_place(struct ry_endpoint *target, uint64_t key, uint64_t address, size_t length)
{
	RY_LIST_EACH (registration, &target->registrations, struct registration, link) {
		if (registration->mr->key != key)
			continue;
		char *start = registration->memory.start;
		uint64_t offset =
			address - (target->nic->traits.virtual_addresses ? (uintptr_t)start : 0);
		SIM_REQUIRE(offset + length <= registration->memory.length);
		return start + offset;
	}
	return NULL;
}

static void begin_landing(struct event *event)
{
	const struct ry_write *write = &event->write;
	event->begun_at = endpoints[write->target];
	if (event->begun_at)
		event->destination = sim_behind(find_place(event->begun_at, write->key,
							   write->remote_address, write->length));
}

static void read_source(const struct event *event)
{
	sim.check_access(sim_behind(event->write.source), event->write.length, false);
	struct event landing = *event;
	uint64_t delay = sim.weather.longest_delay;
	if (sim_chance(sim.weather.write_error)) {
		complete_later(event->origin, event->op, EIO);
		if (sim_chance(300))
			return;
		/* It lands all the same: soon or much later, whole or cut short. */
		landing.origin = NULL;
		delay = sim_chance(500) ? delay : LATE;
		if (sim_chance(300)) {
			landing.write.length = (landing.write.length + 1) / 2;
			landing.write.with_immediate = false;
		}
	}
	landing.bytes = copy_of(sim_behind(landing.write.source), landing.write.length);
	/* As on tcp, deregistering does not stop a write that has begun. */
	if (sim_chance(500))
		begin_landing(&landing);
	schedule(landing, LAND, delay);
}

static void land(struct event *event)
{
	if (!event->begun_at)
		begin_landing(event);
	const struct ry_write *write = &event->write;
	struct ry_endpoint *target = event->begun_at;
	char *destination = event->destination;
	if (!destination) {
		if (target || !sim.weather.silent_when_closed)
			complete_later(event->origin, event->op, ECONNRESET);
		return;
	}
	sim.check_access(destination, write->length, true);
	memcpy(destination, event->bytes, write->length);
	if (write->with_immediate)
		add_entry(&target->completions,
			  (struct ry_completion){ .value = write->immediate });
	complete_later(event->origin, event->op, 0);
}

static void read_from_self(const struct event *event)
{
	const struct ry_read *read = &event->read;
	const char *source =
		find_place(event->origin, read->key, read->remote_address, read->length);
	SIM_REQUIRE(source);
	bool to_gpu = (uintptr_t)read->destination & SIM_GPU_BIT;
	sim.check_access(sim_behind(to_gpu ? read->destination : source), read->length, true);
	memcpy(sim_behind(read->destination), sim_behind(source), read->length);
	if (event->op)
		complete_later(event->origin, event->op, 0);
}

static void deliver_message(struct event *event)
{
	struct ry_endpoint *target = endpoints[event->write.target];
	if (!target)
		return;
	struct entry *message = add_entry(&target->messages, (struct ry_completion){ 0 });
	message->buffer = event->bytes;
	message->length = event->write.length;
	event->bytes = NULL;
}

void sim_network_step(void)
{
	RY_LIST_EACH (event, &events, struct event, link) {
		if (event->due > sim.now)
			continue;
		if (event->step == DELIVER_MESSAGE)
			deliver_message(event);
		else if (event->step == LAND)
			land(event);
		else if (event->origin && event->step == READ_SOURCE)
			read_source(event);
		else if (event->origin && event->step == READ_FROM_SELF)
			read_from_self(event);
		else if (event->origin)
			add_entry(&event->origin->completions,
				  (struct ry_completion){ .op = event->op, .error = event->error });
		drop_event(event);
	}
}

void sim_network_clear(void)
{
	RY_LIST_EACH (event, &events, struct event, link)
		drop_event(event);
	last_number = 0;
}

unsigned sim_open_endpoints(void)
{
	return open_count;
}

int ry_endpoint_open(const struct ry_nic *nic, const struct ry_endpoint_options *options,
		     struct ry_endpoint **out)
{
	struct ry_endpoint *endpoint = ry_allocate(sizeof(*endpoint));
	if (!endpoint)
		return -ENOMEM;
	if (sim.weather.addresses_recur && options->role != RY_ROLE_CONTROL)
		last_number = 0;
	do
		last_number = (last_number + 1) % MAX_ADDRESSES;
	while (endpoints[last_number]);
	endpoint->nic = nic;
	endpoint->number = last_number;
	endpoint->address.length = 32;
	memcpy(endpoint->address.bytes, &endpoint->number, sizeof(endpoint->number));
	ry_list_init(&endpoint->registrations);
	ry_list_init(&endpoint->receives);
	ry_list_init(&endpoint->messages);
	ry_list_init(&endpoint->completions);
	endpoints[last_number] = endpoint;
	open_count++;
	*out = endpoint;
	return 0;
}

void ry_endpoint_close(struct ry_endpoint *endpoint)
{
	if (!endpoint)
		return;
	RY_LIST_EACH (event, &events, struct event, link) {
		if (event->origin == endpoint)
			event->origin = NULL;
		if (event->begun_at == endpoint) {
			event->begun_at = NULL;
			event->destination = NULL;
		}
	}
	RY_LIST_EACH (registration, &endpoint->registrations, struct registration, link)
		ry_endpoint_deregister(endpoint, registration->mr);
	RY_LIST_EACH (message, &endpoint->messages, struct entry, link) {
		free(message->buffer);
		drop_entry(message);
	}
	RY_LIST_EACH (entry, &endpoint->receives, struct entry, link)
		drop_entry(entry);
	RY_LIST_EACH (entry, &endpoint->completions, struct entry, link)
		drop_entry(entry);
	endpoints[endpoint->number] = NULL;
	open_count--;
	free(endpoint);
}

const struct ry_address *ry_endpoint_address(const struct ry_endpoint *endpoint)
{
	return &endpoint->address;
}

int ry_endpoint_resolve(struct ry_endpoint *endpoint, const struct ry_address *address,
			uint64_t *target)
{
	SIM_REQUIRE(address->length == endpoint->address.length);
	memcpy(target, address->bytes, sizeof(*target));
	return 0;
}

int ry_endpoint_register(struct ry_endpoint *endpoint, const struct ry_memory *memory,
			 uint64_t wanted_key, struct ry_mr *mr)
{
	struct registration *registration = ry_allocate(sizeof(*registration));
	if (!registration)
		return -ENOMEM;
	registration->mr = mr;
	registration->memory = *memory;
	ry_list_append(&endpoint->registrations, &registration->link);
	*mr = (struct ry_mr){ .key = sim.weather.provider_keys ? ry_random() : wanted_key,
			      .descriptor = registration,
			      .handle = registration };
	return 0;
}

void ry_endpoint_deregister(struct ry_endpoint *endpoint, struct ry_mr *mr)
{
	(void)endpoint;
	struct registration *registration = mr->handle;
	if (registration)
		ry_list_remove(&registration->link);
	free(registration);
	*mr = (struct ry_mr){ 0 };
}

static void check_descriptor(const struct ry_endpoint *endpoint, const void *descriptor,
			     const char *start, size_t length)
{
	if (!endpoint->nic->traits.local_mr && !((uintptr_t)start & SIM_GPU_BIT))
		return;
	RY_LIST_EACH (registration, &endpoint->registrations, struct registration, link) {
		const char *first = registration->memory.start;
		if (registration == descriptor && start >= first &&
		    start + length <= first + registration->memory.length)
			return;
	}
	sim_fail("a descriptor does not cover its buffer");
}

static int launch(const void *data, size_t length, uint64_t target)
{
	const struct sim_weather *weather = &sim.weather;
	if (sim_chance(weather->refusal))
		return -EAGAIN;
	struct event event = { .write = { .length = length, .target = target } };
	if (!sim_chance(weather->loss))
		schedule(event, DELIVER_MESSAGE, weather->longest_delay)->bytes =
			copy_of(data, length);
	if (sim_chance(weather->duplication))
		schedule(event, DELIVER_MESSAGE, LATE)->bytes = copy_of(data, length);
	if (sim_chance(weather->garbage)) {
		event.write.length = 1 + sim_below(length - 1);
		schedule(event, DELIVER_MESSAGE, 0)->bytes = copy_of(data, event.write.length);
	}
	return 0;
}

int ry_endpoint_inject(struct ry_endpoint *endpoint, const void *data, size_t length,
		       uint64_t target)
{
	SIM_REQUIRE(length <= endpoint->nic->traits.max_inject);
	return launch(data, length, target);
}

int ry_endpoint_send(struct ry_endpoint *endpoint, const void *data, size_t length,
		     void *descriptor, uint64_t target, struct ry_op *op)
{
	SIM_REQUIRE(length <= endpoint->nic->traits.max_send);
	check_descriptor(endpoint, descriptor, data, length);
	int error = launch(data, length, target);
	if (!error)
		complete_later(endpoint, op, sim_chance(sim.weather.loss) ? EIO : 0);
	return error;
}

int ry_endpoint_receive(struct ry_endpoint *endpoint, void *buffer, size_t length, void *descriptor,
			struct ry_op *op)
{
	check_descriptor(endpoint, descriptor, buffer, length);
	struct entry *receive = add_entry(&endpoint->receives, (struct ry_completion){ .op = op });
	receive->buffer = buffer;
	receive->length = length;
	return 0;
}

int ry_endpoint_write(struct ry_endpoint *endpoint, const struct ry_write *write, struct ry_op *op)
{
	SIM_REQUIRE(write->length && (!write->with_immediate || endpoint->nic->traits.immediate));
	SIM_REQUIRE(write->length <= endpoint->nic->traits.max_write);
	check_descriptor(endpoint, write->descriptor, write->source, write->length);
	if (sim_chance(sim.weather.refusal))
		return -EAGAIN;
	schedule((struct event){ .origin = endpoint, .op = op, .write = *write }, READ_SOURCE,
		 sim.weather.longest_delay);
	return 0;
}

int ry_endpoint_read(struct ry_endpoint *endpoint, const struct ry_read *read, struct ry_op *op)
{
	SIM_REQUIRE(endpoint->nic->traits.self_read && read->target == endpoint->number);
	check_descriptor(endpoint, read->descriptor, read->destination, read->length);
	if (sim_chance(sim.weather.refusal))
		return -EAGAIN;
	/* One that is reported as failed still happens, unless its endpoint closes first. */
	bool fails = sim_chance(sim.weather.write_error);
	if (fails)
		complete_later(endpoint, op, EIO);
	schedule((struct event){ .origin = endpoint, .op = fails ? NULL : op, .read = *read },
		 READ_FROM_SELF, fails ? LATE : sim.weather.longest_delay);
	return 0;
}

int ry_endpoint_poll(struct ry_endpoint *endpoint, struct ry_completion completions[RY_POLL_MAX])
{
	RY_LIST_EACH (message, &endpoint->messages, struct entry, link) {
		struct entry *receive = RY_LIST_FIRST(&endpoint->receives, struct entry, link);
		if (!receive)
			break;
		SIM_REQUIRE(message->length <= receive->length);
		memcpy(receive->buffer, message->buffer, message->length);
		receive->completion.value = message->length;
		ry_list_remove(&receive->link);
		ry_list_append(&endpoint->completions, &receive->link);
		free(message->buffer);
		drop_entry(message);
	}
	int count = 0;
	RY_LIST_EACH (entry, &endpoint->completions, struct entry, link) {
		if (count == RY_POLL_MAX)
			break;
		completions[count++] = entry->completion;
		drop_entry(entry);
	}
	return count;
}

int ry_endpoint_wait_fd(const struct ry_endpoint *endpoint)
{
	(void)endpoint;
	return -1;
}

bool ry_endpoint_may_sleep(struct ry_endpoint *endpoint)
{
	(void)endpoint;
	return false;
}

void ry_endpoint_describe(const struct ry_endpoint *endpoint, const struct ry_address *address,
			  char *text, size_t size)
{
	(void)endpoint;
	(void)snprintf(text, size, "sim:%u", address->bytes[0]);
}
