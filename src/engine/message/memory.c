/* A comm's registrations. Releasing one that is still in use aborts whoever uses it. */
#include "base/log.h"
#include "engine/message/private.h"

#include <stdlib.h>
#include <string.h>

/* Holds one reference to its region, however often the comm has registered that. */
struct comm_registration {
	struct ry_list link;
	struct ry_region *region;
	unsigned count;
};

static bool uses(const struct ry_comm *comm, const struct ry_region *region)
{
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link) {
		if (comm->sends) {
			if (RY_OWNER(request, struct ry_send, request)->region == region)
				return true;
			continue;
		}
		RY_EACH_BUFFER (buffer, RY_OWNER(request, struct ry_receive, request))
			if (buffer->region == region)
				return true;
	}
	return false;
}

static void abort_if_using(struct ry_comm *comm, const struct ry_region *region)
{
	if (ry_region_in_use(region) && uses(comm, region))
		ry_comm_hang_up(comm, RY_FAULT_ABORTED);
}

/* A comm may use a region that only another one has registered. */
static void put_region(struct ry_messages *messages, struct ry_region *region)
{
	if (!ry_region_is_shared(region) && ry_region_in_use(region))
		RY_LIST_EACH (peer, &messages->core->peers, struct ry_peer, link)
			RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
				abort_if_using(comm, region);
	ry_region_put(region);
}

static struct comm_registration *find(const struct ry_comm *comm, const struct ry_region *region)
{
	RY_LIST_EACH (registration, &comm->registrations, struct comm_registration, link)
		if (registration->region == region)
			return registration;
	return NULL;
}

/* Takes the caller's reference over, unless it fails. */
static int remember(struct ry_comm *comm, struct ry_region *region)
{
	struct comm_registration *registration = find(comm, region);
	if (registration) {
		ry_region_put(region);
	} else {
		registration = ry_allocate(sizeof(*registration));
		if (!registration)
			return -ENOMEM;
		registration->region = region;
		ry_list_append(&comm->registrations, &registration->link);
	}
	registration->count++;
	return 0;
}

static int explain(int error, const struct ry_memory *memory)
{
	if (error)
		RY_WARN("cannot register %zu bytes: %s. Check ulimit -v and ulimit -n.",
			memory->length, strerror(-error));
	return error;
}

int ry_comm_expect_gpu(struct ry_comm *comm)
{
	int error = comm->sends ? 0 : ry_gpu_reads_open(ry_receiver(comm));
	if (error)
		return error;
	comm->has_gpu_memory = true;
	comm->region_uses |= comm->sends ? RY_SEND_FROM_GPU : RY_RECEIVE_IN_GPU;
	if (!comm->sends)
		ry_receiver(comm)->carrying_bulk = true;
	return 0;
}

int ry_comm_register(struct ry_comm *comm, const struct ry_memory *memory, struct ry_region **out)
{
	struct ry_bulk *bulk = comm->messages->bulk;
	/* Bulk needs a registration first, so this starts the workers off the data path. */
	ry_bulk_start_workers(bulk);
	struct ry_region *region;
	int error = explain(ry_region_get(bulk, memory, &region), memory);
	if (error)
		return error;
	error = ry_region_register(region, comm->sends ? RY_FOR_SENDING : RY_FOR_RECEIVING);
	if (!error && ry_region_on_gpu(region))
		error = explain(ry_comm_expect_gpu(comm), memory);
	if (!error)
		error = explain(remember(comm, region), memory);
	if (error) {
		put_region(comm->messages, region);
		return error;
	}
	*out = region;
	return 0;
}

static void release(struct ry_comm *comm, struct comm_registration *registration)
{
	struct ry_region *region = registration->region;
	ry_list_remove(&registration->link);
	free(registration);
	abort_if_using(comm, region);
	put_region(comm->messages, region);
	if (comm->fault.kind && comm->unfinished)
		ry_bulk_await_resets(comm->messages->bulk);
}

void ry_comm_deregister(struct ry_comm *comm, struct ry_region *region)
{
	struct comm_registration *registration = find(comm, region);
	if (!registration)
		RY_WARN("ignoring the release of a registration that this comm does not hold.");
	else if (!--registration->count)
		release(comm, registration);
}

void ry_comm_deregister_all(struct ry_comm *comm)
{
	RY_LIST_EACH (registration, &comm->registrations, struct comm_registration, link)
		release(comm, registration);
}
