/* endpoint.h: one libfabric endpoint with an address vector and a completion queue of its own.
 * Owns:    those, and a domain unless it shares the NIC's. Borrows the NIC, which must outlive it.
 * Threads: has no lock; callers use one endpoint from one thread at a time. Different endpoints may
 *          be opened, used and closed at once.
 * Buffers: the provider's from post until their completion is polled or the endpoint is closed.
 * Errors:  0 or -errno. Only opening and registering log. -EAGAIN from a post means "poll, and try
 *          again later", which a dead peer can prolong for ever. */
#pragma once

#include "base/address.h"
#include "base/list.h"
#include "ofi/nic.h"

#include <stdatomic.h>

#define RY_POLL_MAX 16

enum ry_role {
	RY_ROLE_CONTROL, /* sends and receives messages */
	RY_ROLE_OUT,	 /* writes to a peer's RY_ROLE_IN */
	RY_ROLE_IN,
};

struct ry_endpoint_options {
	enum ry_role role;
	bool waitable;	   /* A thread may want to sleep until it has work. */
	bool quiet;	   /* A failure to open or to register is not logged. */
	bool disabled;	   /* It stops short of fi_enable, and serves only to query the provider. */
	int traffic_class; /* NCCL's; -1 if unset */
	unsigned rails;	   /* of its engine, which share a budget of pinned memory; 0 asks for the
			      least */
	/* Turns true when somebody waits for the close, which then gives up sooner. NULL for
	 * always. */
	const atomic_bool *awaited;
};

/* Scratch space that belongs to this layer while an operation is posted. */
struct ry_op {
	void *scratch[24];
};

struct ry_completion {
	struct ry_op *op; /* NULL if a peer's write arrived. */
	uint32_t value;	  /* Bytes received, or the arrived write's immediate. */
	int error;	  /* 0 or a positive errno; only ever set together with op. */
	uint32_t length;  /* of the arrived write, with traits.write_lengths */
};

enum ry_memory_kind {
	RY_MEMORY_HOST,
	RY_MEMORY_GPU,
	RY_MEMORY_DMABUF, /* GPU memory too, with a descriptor */
};

struct ry_memory {
	void *start;
	size_t length;
	enum ry_memory_kind kind;
	int device;	   /* the GPU's ordinal */
	uint64_t identity; /* Tells apart allocations that had the same address; 0 if unknown. */
	int dmabuf_fd;
	uint64_t dmabuf_offset; /* of `start` within the dma-buf */
};

static inline bool ry_memory_is_same(const struct ry_memory *a, const struct ry_memory *b)
{
	if (a->start != b->start || a->length != b->length)
		return false;
	if (a->kind == RY_MEMORY_HOST || b->kind == RY_MEMORY_HOST)
		return a->kind == b->kind;
	return a->identity && a->identity == b->identity && a->device == b->device;
}

static inline uint64_t ry_memory_hash(const struct ry_memory *memory)
{
	return (uintptr_t)memory->start ^
	       (memory->length + memory->identity) * UINT64_C(0xff51afd7ed558ccd);
}

/* One registration on one endpoint. All zero is "none"; it must not move while registered. */
struct ry_mr {
	uint64_t key;
	void *descriptor;
	void *handle;		     /* private to this layer */
	struct ry_shared_mr *source; /* likewise */
	size_t length;		     /* likewise */
	struct ry_list link;	     /* likewise */
};

/* A write or a read. Only a write has an immediate. */
struct ry_rma {
	void *local;
	void *descriptor;
	size_t length;
	uint64_t target; /* from ry_endpoint_resolve */
	uint64_t remote_address;
	uint64_t key;
	uint32_t immediate;
	bool with_immediate;
};

struct ry_endpoint;

int ry_endpoint_open(const struct ry_nic *nic, const struct ry_endpoint_options *options,
		     struct ry_endpoint **out);

/* Ends all access to memory, without completions, and resets every ry_mr still registered here to
 * "none". Takes NULL. */
void ry_endpoint_close(struct ry_endpoint *endpoint);

const struct ry_address *ry_endpoint_address(const struct ry_endpoint *endpoint);

/* Turns an address from the wire into a target that lasts as long as the endpoint; -EINVAL if it is
 * not an address of this provider. */
int ry_endpoint_resolve(struct ry_endpoint *endpoint, const struct ry_address *address,
			uint64_t *target);
/* The same, but it lasts until all its owners have released it, which they may with nothing posted.
 * Releasing ends all of an owner's targets, and the TCP connections made to them. */
int ry_endpoint_hold(struct ry_endpoint *endpoint, const void *owner,
		     const struct ry_address *address, uint64_t *target);
void ry_endpoint_release(struct ry_endpoint *endpoint, const void *owner);

/* Grants the access that the endpoint's role needs, and no more. Where the provider lets us pick
 * the key, it is wanted_key (cut to the provider's width), or another random one if that is taken.
 * Only lanes take GPU memory. A dma-buf that is refused is tried as peer memory. */
int ry_endpoint_register(struct ry_endpoint *endpoint, const struct ry_memory *memory,
			 uint64_t wanted_key, struct ry_mr *mr);
void ry_endpoint_deregister(struct ry_endpoint *endpoint, struct ry_mr *mr); /* Takes "none". */

/* Copies at most max_inject bytes at once, and yields no completion. */
int ry_endpoint_inject(struct ry_endpoint *endpoint, const void *data, size_t length,
		       uint64_t target);
/* Its completion only frees the buffer; it does not prove delivery. */
int ry_endpoint_send(struct ry_endpoint *endpoint, const void *data, size_t length,
		     void *descriptor, uint64_t target, struct ry_op *op);
int ry_endpoint_receive(struct ry_endpoint *endpoint, void *buffer, size_t length, void *descriptor,
			struct ry_op *op);
/* Completes without error only once the bytes are in the target's memory. With EAGAIN they are
 * there, but the immediate has not gone and never will. */
int ry_endpoint_write(struct ry_endpoint *endpoint, const struct ry_rma *write, struct ry_op *op);
/* Has an RY_ROLE_IN endpoint copy between two of its own registrations: the target is its own
 * address. Needs traits.self_read. */
int ry_endpoint_read(struct ry_endpoint *endpoint, const struct ry_rma *read, struct ry_op *op);

/* How many sends, writes and reads may be posted at once, to all peers together. */
#define RY_ANY_DEPTH (1U << 30)
unsigned ry_endpoint_depth(const struct ry_endpoint *endpoint);

/* Drives the provider. Returns how many completions it stored, or -errno if the queue broke. */
int ry_endpoint_poll(struct ry_endpoint *endpoint, struct ry_completion completions[RY_POLL_MAX]);

/* A descriptor that turns readable when polling may find work, or -1 if there is none.
 * It does not tell when a refused post would succeed: while one waits, sleep with a timeout. */
int ry_endpoint_wait_fd(const struct ry_endpoint *endpoint);
/* Call before each sleep on that descriptor; false means "poll again first". */
bool ry_endpoint_may_sleep(struct ry_endpoint *endpoint);

/* Writes the address as people read it, such as "10.0.0.7:41234". */
void ry_endpoint_describe(const struct ry_endpoint *endpoint, const struct ry_address *address,
			  char *text, size_t size);
