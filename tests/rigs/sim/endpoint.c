/* Endpoints: their addresses, registrations and queues. */
#include "rigs/sim/transit.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct registration {
	struct ry_list link;
	struct ry_mr *mr;
	struct ry_memory memory;
};

struct hold {
	struct ry_map_node by_name, by_owner;
	struct ry_list link;
};

static struct ry_list closed = { &closed, &closed };

static void push(struct sim_ring *ring, struct sim_slot slot)
{
	if (ring->count == ring->capacity) {
		unsigned capacity = ring->capacity ? 2 * ring->capacity : 16;
		struct sim_slot *slots = sim_new(capacity * sizeof(*slots));
		for (unsigned i = 0; i < ring->count; i++)
			slots[i] = ring->slots[(ring->first + i) & (ring->capacity - 1)];
		free(ring->slots);
		*ring = (struct sim_ring){ slots, 0, ring->count, capacity };
	}
	ring->slots[(ring->first + ring->count++) & (ring->capacity - 1)] = slot;
}

static struct sim_slot pop(struct sim_ring *ring)
{
	ring->count--;
	return ring->slots[ring->first++ & (ring->capacity - 1)];
}

void sim_complete(struct sim_endpoint *endpoint, struct ry_completion completion)
{
	if (!endpoint->closed)
		push(&endpoint->completions, (struct sim_slot){ .completion = completion });
}

void sim_complete_post(struct sim_endpoint *endpoint, struct ry_completion completion)
{
	if (!endpoint->closed)
		push(&endpoint->completions,
		     (struct sim_slot){ completion, .ends_a_post = endpoint->role != RY_ROLE_IN });
}

struct sim_endpoint *sim_find_endpoint(uint64_t name)
{
	RY_LIST_EACH (endpoint, &sim_rail_of(name)->endpoints, struct sim_endpoint, link)
		if (endpoint->name == name)
			return endpoint;
	return NULL;
}

static uint64_t unused_name(struct sim_rail *rail)
{
	if (sim_net.addresses_recur)
		rail->last_port = 0;
	while (sim_find_endpoint(sim_name(rail, ++rail->last_port)))
		;
	return sim_name(rail, rail->last_port);
}

int ry_endpoint_open(const struct ry_nic *nic, const struct ry_endpoint_options *options,
		     struct ry_endpoint **out)
{
	struct sim_rail *rail = RY_OWNER(nic, struct sim_rail, nic);
	if (rail->outage.blocks_opening)
		return -EADDRNOTAVAIL;
	struct sim_endpoint *endpoint = ry_allocate(sizeof(*endpoint));
	if (!endpoint)
		return -ENOMEM;
	if (ry_map_init(&endpoint->holds_by_name) || ry_map_init(&endpoint->holds_by_owner)) {
		ry_map_destroy(&endpoint->holds_by_name);
		free(endpoint);
		return -ENOMEM;
	}
	ry_list_init(&endpoint->holds);
	endpoint->rail = rail;
	endpoint->role = options->role;
	endpoint->name = unused_name(rail);
	endpoint->address.length = sim_net.address_length;
	memcpy(endpoint->address.bytes, &endpoint->name, sizeof(endpoint->name));
	ry_list_init(&endpoint->registrations);
	ry_list_init(&endpoint->waiting);
	ry_list_append(&rail->endpoints, &endpoint->link);
	SIM_TRACE(SIM_NAME " opens in role %d", SIM_NAME_PARTS(endpoint->name), options->role);
	*out = (struct ry_endpoint *)endpoint;
	return 0;
}

void ry_endpoint_close(struct ry_endpoint *endpoint)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	if (!self)
		return;
	SIM_TRACE(SIM_NAME " closes", SIM_NAME_PARTS(self->name));
	SIM_REQUIRE(!self->closed);
	RY_LIST_EACH (registration, &self->registrations, struct registration, link)
		ry_endpoint_deregister(endpoint, registration->mr);

	free(self->completions.slots);
	free(self->receives.slots);
	RY_LIST_EACH (hold, &self->holds, struct hold, link)
		free(hold);
	ry_map_destroy(&self->holds_by_name);
	ry_map_destroy(&self->holds_by_owner);
	self->closed = true;
	ry_list_remove(&self->link);
	ry_list_append(&closed, &self->link);
	RY_LIST_EACH (parcel, &self->waiting, struct sim_parcel, link) {
		if (parcel->kind == SIM_WRITE)
			sim_land(parcel); /* and is turned away */
		else
			sim_end_packet(parcel, false);
	}
}

void sim_break_control_endpoint(struct sim_rail *rail)
{
	SIM_TRACE("BREAK the control endpoint of %s", rail->nic.name);
	rail->has_failed = true;
	RY_LIST_EACH (endpoint, &rail->endpoints, struct sim_endpoint, link)
		endpoint->broken |= endpoint->role == RY_ROLE_CONTROL;
}

void sim_endpoints_end(void)
{
	for (unsigned host = 0; host < sim_host_count; host++)
		for (unsigned rail = 0; rail < sim_hosts[host]->config.rail_count; rail++)
			SIM_REQUIRE(ry_list_empty(&sim_hosts[host]->rails[rail].endpoints));
	RY_LIST_EACH (endpoint, &closed, struct sim_endpoint, link)
		free(endpoint);
	ry_list_init(&closed);
}

const struct ry_address *ry_endpoint_address(const struct ry_endpoint *endpoint)
{
	const struct sim_endpoint *self = sim_endpoint_of(endpoint);
	return &self->address;
}

bool sim_parse_address(const struct ry_address *address, uint64_t *name)
{
	memcpy(name, address->bytes, sizeof(*name));
	return address->length == sim_net.address_length && *name >> 40 < sim_host_count &&
	       (*name >> 32 & 0xff) < sim_hosts[*name >> 40]->config.rail_count;
}

bool sim_knows_writer(const struct sim_endpoint *target, uint64_t writer)
{
	return !target->rail->nic.traits.resolves_writers ||
	       ry_map_find(&target->holds_by_name, writer);
}

int ry_endpoint_hold(struct ry_endpoint *endpoint, const void *owner,
		     const struct ry_address *address, uint64_t *target)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	SIM_REQUIRE(!self->closed);
	if (!sim_parse_address(address, &name))
		return -EINVAL;
	struct hold *hold = sim_new(sizeof(*hold));
	*hold = (struct hold){ .by_name.key = name, .by_owner.key = (uintptr_t)owner };
	ry_map_add(&self->holds_by_name, &hold->by_name);
	ry_map_add(&self->holds_by_owner, &hold->by_owner);
	ry_list_append(&self->holds, &hold->link);
	*target = name;
	return 0;
}

void ry_endpoint_release(struct ry_endpoint *endpoint, const void *owner)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(!self->closed);
	for (void *node; (node = ry_map_find(&self->holds_by_owner, (uintptr_t)owner));) {
		struct hold *hold = RY_OWNER(node, struct hold, by_owner);
		ry_map_remove(&self->holds_by_name, &hold->by_name);
		ry_map_remove(&self->holds_by_owner, &hold->by_owner);
		ry_list_unlink(&hold->link);
		free(hold);
	}
}

unsigned sim_count_addresses(const struct sim_host *host)
{
	unsigned count = 0;
	for (unsigned rail = 0; rail < host->config.rail_count; rail++)
		RY_LIST_EACH (endpoint, &host->rails[rail].endpoints, struct sim_endpoint, link)
			RY_LIST_EACH (hold, &endpoint->holds, struct hold, link)
				count += endpoint->role != RY_ROLE_IN ||
					 hold->by_name.key != endpoint->name;
	return count;
}

void ry_endpoint_describe(const struct ry_endpoint *endpoint, const struct ry_address *address,
			  char *text, size_t size)
{
	const struct sim_endpoint *self = sim_endpoint_of(endpoint);
	uint64_t name;
	SIM_REQUIRE(!self->closed);
	(void)sim_parse_address(address, &name);
	(void)snprintf(text, size, SIM_NAME, SIM_NAME_PARTS(name));
}

int ry_endpoint_register(struct ry_endpoint *endpoint, const struct ry_memory *memory,
			 uint64_t wanted_key, struct ry_mr *mr)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(!self->closed);
	if (self->rail->refuses_memory && self->role != RY_ROLE_CONTROL)
		return -EFAULT;
	struct registration *registration = ry_allocate(sizeof(*registration));
	if (!registration)
		return -ENOMEM;
	registration->mr = mr;
	registration->memory = *memory;
	ry_list_append(&self->registrations, &registration->link);
	*mr = (struct ry_mr){ .key = sim_net.provider_keys ? ry_random() : wanted_key,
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

char *sim_find_place(const struct sim_endpoint *target, uint64_t key, uint64_t address,
		     size_t length)
{
	RY_LIST_EACH (registration, &target->registrations, struct registration, link) {
		if (registration->mr->key != key)
			continue;
		const struct ry_memory *memory = &registration->memory;
		bool by_address = target->rail->nic.traits.virtual_addresses;
		uint64_t offset = address - (by_address ? (uintptr_t)memory->start : 0);
		if (offset <= memory->length && length <= memory->length - offset)
			return sim_behind(memory->start) + offset;
		SIM_REQUIRE(sim_net.hostile);
	}
	return NULL;
}

void sim_check_descriptor(const struct sim_endpoint *endpoint, const void *descriptor,
			  const char *start, size_t length)
{
	SIM_REQUIRE(!endpoint->closed);
	if (!endpoint->rail->nic.traits.local_mr && !((uintptr_t)start & SIM_GPU_BIT))
		return;
	RY_LIST_EACH (registration, &endpoint->registrations, struct registration, link) {
		uintptr_t offset = (uintptr_t)start - (uintptr_t)registration->memory.start;
		if (registration == descriptor && offset <= registration->memory.length &&
		    length <= registration->memory.length - offset)
			return;
	}
	sim_fail("a descriptor does not cover its buffer");
}

int ry_endpoint_receive(struct ry_endpoint *endpoint, void *buffer, size_t length, void *descriptor,
			struct ry_op *op)
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	sim_check_descriptor(self, descriptor, buffer, length);
	if (sim_chance(sim_net.loss)) /* A connection that breaks may take a receive with it. */
		sim_complete(self, (struct ry_completion){ .op = op, .error = ECANCELED });
	else
		push(&self->receives,
		     (struct sim_slot){ { .op = op, .value = length }, .buffer = buffer });
	return 0;
}

static void fill_receives(struct sim_endpoint *endpoint)
{
	RY_LIST_EACH (packet, &endpoint->waiting, struct sim_parcel, link) {
		if (!endpoint->receives.count)
			return;
		struct sim_slot receive = pop(&endpoint->receives);
		if (packet->length <= receive.completion.value) {
			memcpy(receive.buffer, packet->bytes, packet->length);
			receive.completion.value = packet->length;
		} else {
			SIM_REQUIRE(sim_net.hostile);
			receive.completion.error = EMSGSIZE;
		}
		sim_complete(endpoint, receive.completion);
		ry_list_remove(&packet->link);
		endpoint->waiting_packets--;
		sim_end_packet(packet, true);
	}
}

static void land_writes(struct sim_endpoint *endpoint)
{
	RY_LIST_EACH (write, &endpoint->waiting, struct sim_parcel, link) {
		ry_list_remove(&write->link);
		sim_land(write);
	}
}

int ry_endpoint_poll(struct ry_endpoint *endpoint, struct ry_completion completions[RY_POLL_MAX])
{
	struct sim_endpoint *self = sim_endpoint_of(endpoint);
	SIM_REQUIRE(!self->closed);
	self->rail->host->polls++;
	if (!ry_list_empty(&self->waiting))
		(self->role == RY_ROLE_IN ? land_writes : fill_receives)(self);
	if (self->completions.count && self->role != RY_ROLE_CONTROL)
		self->broken |= sim_chance(sim_net.breakage);
	if (self->broken)
		return -EIO;
	int count = 0;
	while (self->completions.count && count < RY_POLL_MAX) {
		struct sim_slot slot = pop(&self->completions);
		self->posted -= slot.ends_a_post;
		completions[count++] = slot.completion;
	}
	return count;
}

unsigned ry_endpoint_depth(const struct ry_endpoint *endpoint)
{
	bool control = sim_endpoint_of(endpoint)->role == RY_ROLE_CONTROL;
	return (control ? sim_net.control_depth : sim_net.lane_depth) ?: RY_ANY_DEPTH;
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
