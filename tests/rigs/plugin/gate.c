/* Takes the place of fi_fabric, and gives each object that descends from it a copy of its table of
 * operations, in which the gated entry is replaced. */
#include "rigs/plugin/gate.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_endpoint.h>
#include <stdatomic.h>
#include <string.h>

#include "rigs/plugin/expect.h"

struct table_copy {
	union {
		size_t size; /* Every table starts with it. A newer libfabric's are longer. */
		void *entries[32];
	};
	const void *original;
};

static _Atomic enum ry_gated_call shut_for;
static atomic_bool call_waits;
static _Thread_local bool has_shut_it;
static ry_packet_watcher *watcher;

void ry_gate_watch_packets(ry_packet_watcher *function)
{
	watcher = function;
}

void ry_gate_shut(enum ry_gated_call call)
{
	has_shut_it = true;
	shut_for = call;
}

void ry_gate_await_call(void)
{
	RY_AWAIT(call_waits);
}

void ry_gate_open(void)
{
	RY_EXPECT(atomic_exchange(&call_waits, false), "no call was waiting at the gate");
}

/* Its deadline ends a test whose other work is stuck behind this call. */
static void pass(enum ry_gated_call call)
{
	if (!atomic_compare_exchange_strong(&shut_for, &call, RY_GATED_NOTHING))
		return;
	ry_note("a call that other work should not have waited for");
	call_waits = true;
	RY_AWAIT((ry_nap(0.001), !call_waits));
}

/* Objects share tables, so each is copied once. */
static void *copy_with(const void *original, size_t offset, void *replacement)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct table_copy copies[16];
	struct table_copy *copy = copies;
	size_t size = *(const size_t *)original;
	(void)pthread_mutex_lock(&lock);
	while (copy->original && copy->original != original)
		RY_EXPECT(++copy < copies + RY_COUNT(copies), "the provider has too many tables");
	if (!copy->original) {
		RY_EXPECT(size > offset && size <= sizeof(copy->entries), "a table of %zu B", size);
		memcpy((void *)copy->entries, original, size);
		copy->entries[offset / sizeof(void *)] = replacement;
		copy->original = original;
	}
	(void)pthread_mutex_unlock(&lock);
	return copy;
}

#define REPLACE(table, entry, replacement) \
	((table) = copy_with(table, offsetof(__typeof__(*(table)), entry), (void *)(replacement)))
#define ORIGINAL(table) ((const __typeof__(*(table)) *)((struct table_copy *)(table))->original)

static int close_endpoint(struct fid *fid)
{
	pass(RY_GATED_CLOSE);
	return ORIGINAL(fid->ops)->close(fid);
}

static ssize_t show(ssize_t result, const void *packet, size_t length)
{
	if (!result)
		watcher(packet, length);
	return result;
}

static ssize_t send_packet(struct fid_ep *endpoint, const void *packet, size_t length,
			   void *descriptor, fi_addr_t target, void *context)
{
	return show(ORIGINAL(ORIGINAL(endpoint->msg))
			    ->send(endpoint, packet, length, descriptor, target, context),
		    packet, length);
}

static ssize_t inject_packet(struct fid_ep *endpoint, const void *packet, size_t length,
			     fi_addr_t target)
{
	return show(ORIGINAL(ORIGINAL(endpoint->msg))->inject(endpoint, packet, length, target),
		    packet, length);
}

/* tcp opens an endpoint of another type for each connection, which is its own affair. */
static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
			 void *context)
{
	bool plugins = info->ep_attr->type == FI_EP_RDM;
	if (plugins)
		pass(RY_GATED_OPEN);
	int result = ORIGINAL(domain->ops)->endpoint(domain, info, out, context);
	if (result || !plugins)
		return result;
	REPLACE((*out)->fid.ops, close, close_endpoint);
	if (watcher) {
		REPLACE((*out)->msg, send, send_packet);
		REPLACE((*out)->msg, inject, inject_packet);
	}
	return 0;
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t count)
{
	if (has_shut_it)
		pass(RY_GATED_POLL);
	return ORIGINAL(queue->ops)->read(queue, entries, count);
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **out,
		      void *context)
{
	int result = ORIGINAL(ORIGINAL(domain->ops))->cq_open(domain, attributes, out, context);
	if (!result)
		REPLACE((*out)->ops, read, read_queue);
	return result;
}

static int register_memory(struct fid *fid, const struct fi_mr_attr *attributes, uint64_t flags,
			   struct fid_mr **out)
{
	pass(RY_GATED_REGISTER);
	return ORIGINAL(((struct fid_domain *)fid)->mr)->regattr(fid, attributes, flags, out);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
		       void *context)
{
	int result = ORIGINAL(fabric->ops)->domain(fabric, info, out, context);
	if (result)
		return result;
	/* The second makes a copy of the first's copy. */
	REPLACE((*out)->ops, cq_open, open_queue);
	REPLACE((*out)->ops, endpoint, open_endpoint);
	REPLACE((*out)->mr, regattr, register_memory);
	return 0;
}

__attribute__((visibility("default"))) int fi_fabric(struct fi_fabric_attr *attr,
						     struct fid_fabric **fabric, void *context)
{
	__typeof__(fi_fabric) *real = dlsym(RTLD_NEXT, "fi_fabric");
	RY_EXPECT(real, "libfabric is not loaded after this program");
	int result = real(attr, fabric, context);
	if (!result)
		REPLACE((*fabric)->ops, domain, open_domain);
	return result;
}
