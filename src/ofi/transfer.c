/* The hot path: posting operations and collecting their completions. */
#include "base/log.h"
#include "base/speed.h"
#include "base/system.h"
#include "ofi/internal.h"

#include <rdma/fi_rma.h>

/* What a ry_op holds. Under FI_ASYNC_IOV the provider may read any of it until completion. */
struct posted_rma {
	struct fi_context2 context;
	struct fi_msg_rma message;
	struct iovec local;
	struct fi_rma_iov remote;
	void *descriptor;
	struct ry_list link; /* of a read, in the endpoint's */
};

_Static_assert(sizeof(struct posted_rma) <= sizeof(struct ry_op), "the scratch is too small");

#define RECEIVES_MAX 256

/* Each arriving write uses one up: by its trailer, or under FI_RX_CQ_DATA by its immediate. */
struct ry_cq_receives {
	struct fi_context2 contexts[RECEIVES_MAX];
	struct fi_context2 *unposted[RECEIVES_MAX];
	unsigned unposted_count;
	unsigned count;
	struct ry_mr mr;
	struct ry_trailer buffers[RECEIVES_MAX];
};

/* These two take any pointer. */
static struct ry_trailer *buffer_of(struct ry_cq_receives *receives, const void *context)
{
	size_t index =
		((uintptr_t)context - (uintptr_t)receives->contexts) / sizeof(*receives->contexts);
	return index < RECEIVES_MAX ? &receives->buffers[index] : NULL;
}

static void reclaim_receive(struct ry_cq_receives *receives, void *context)
{
	if (buffer_of(receives, context) && receives->unposted_count < receives->count)
		receives->unposted[receives->unposted_count++] = context;
}

static void repost_receives(struct ry_endpoint *endpoint)
{
	struct ry_cq_receives *receives = endpoint->cq_receives;
	for (; receives->unposted_count; receives->unposted_count--) {
		void *context = receives->unposted[receives->unposted_count - 1];
		if (fi_recv(endpoint->ep, buffer_of(receives, context), sizeof(struct ry_trailer),
			    receives->mr.descriptor, FI_ADDR_UNSPEC, context))
			break;
	}
}

int ry_cq_receives_open(struct ry_endpoint *endpoint)
{
	struct ry_cq_receives *receives = endpoint->cq_receives = ry_map_pages(sizeof(*receives));
	if (!receives) {
		if (!endpoint->quiet)
			RY_WARN("out of memory for the receives of an endpoint on %s",
				endpoint->nic->name);
		return -ENOMEM;
	}
	struct ry_memory memory = { .start = receives->buffers,
				    .length = sizeof(receives->buffers) };
	int error = ry_register_for(endpoint, FI_RECV, &memory, ry_random(), &receives->mr);
	if (error)
		return error;

	size_t allowed = endpoint->nic->traits.max_receives;
	receives->count = allowed < RECEIVES_MAX ? (unsigned)allowed : RECEIVES_MAX;
	for (unsigned i = 0; i < receives->count; i++)
		reclaim_receive(receives, &receives->contexts[i]);
	repost_receives(endpoint);
	return 0;
}

void ry_cq_receives_free(struct ry_cq_receives *receives)
{
	ry_unmap_pages(receives, sizeof(*receives));
}

RY_COLD static int refusal(struct ry_endpoint *endpoint, uint64_t target, ssize_t result)
{
	union ry_ip_address peer = { .v6 = { 0 } };
	if (!endpoint->connections)
		ry_shortage_suspect(&endpoint->shortage_seen_at);
	else if (target != FI_ADDR_UNSPEC &&
		 !fi_av_lookup(endpoint->av, target, &peer, &(size_t){ sizeof(peer) }))
		ry_connections_on_refusal(endpoint->connections, &peer);
	return ry_errno_result(result);
}

static int outcome(struct ry_endpoint *endpoint, uint64_t target, ssize_t result)
{
	return result ? refusal(endpoint, target, result) : 0;
}

int ry_endpoint_inject(struct ry_endpoint *endpoint, const void *data, size_t length,
		       uint64_t target)
{
	/* Providers only assert this, and then overrun their buffer. */
	if (length > endpoint->nic->traits.max_inject)
		return -EMSGSIZE;
	return outcome(endpoint, target, fi_inject(endpoint->ep, data, length, target));
}

int ry_endpoint_send(struct ry_endpoint *endpoint, const void *data, size_t length,
		     void *descriptor, uint64_t target, struct ry_op *op)
{
	if (RY_UNLIKELY(endpoint->outlets))
		return outcome(endpoint, target,
			       ry_outlets_send(endpoint, data, length, descriptor, target, op));
	return outcome(endpoint, target,
		       fi_send(endpoint->ep, data, length, descriptor, target, op));
}

int ry_endpoint_receive(struct ry_endpoint *endpoint, void *buffer, size_t length, void *descriptor,
			struct ry_op *op)
{
	ssize_t result = fi_recv(endpoint->ep, buffer, length, descriptor, FI_ADDR_UNSPEC, op);
	if (RY_UNLIKELY(endpoint->outlets) && !result)
		ry_receive_began(endpoint, op);
	return outcome(endpoint, FI_ADDR_UNSPEC, result);
}

static const struct fi_msg_rma *describe(struct ry_op *op, const struct ry_rma *transfer,
					 uint64_t data)
{
	struct posted_rma *posted = (struct posted_rma *)op;
	posted->local = (struct iovec){ transfer->local, transfer->length };
	posted->remote =
		(struct fi_rma_iov){ transfer->remote_address, transfer->length, transfer->key };
	posted->descriptor = transfer->descriptor;
	posted->message = (struct fi_msg_rma){ .msg_iov = &posted->local,
					       .desc = &posted->descriptor,
					       .iov_count = 1,
					       .addr = transfer->target,
					       .rma_iov = &posted->remote,
					       .rma_iov_count = 1,
					       .context = op,
					       .data = data };
	return &posted->message;
}

static int write_and_trail(struct ry_endpoint *endpoint, const struct ry_rma *write,
			   struct ry_op *op)
{
	ssize_t result = fi_writemsg(endpoint->ep, describe(op, write, 0),
				     FI_COMPLETION | FI_DELIVERY_COMPLETE);
	if (!result)
		ry_trailer_send(endpoint, write, op);
	return outcome(endpoint, write->target, result);
}

static int write_plainly(struct ry_endpoint *endpoint, const struct ry_rma *write, struct ry_op *op)
{
	uint64_t data =
		write->immediate | (endpoint->wide_immediates ? (uint64_t)write->length << 32 : 0);
	if (write->with_immediate && endpoint->nic->fabric->quirks->writedata_variable)
		return outcome(endpoint, write->target,
			       fi_writedata(endpoint->ep, write->local, write->length,
					    write->descriptor, data, write->target,
					    write->remote_address, write->key, op));
	uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE |
			 (write->with_immediate ? FI_REMOTE_CQ_DATA : 0);
	return outcome(endpoint, write->target,
		       fi_writemsg(endpoint->ep, describe(op, write, data), flags));
}

RY_NOINLINE static int write_specially(struct ry_endpoint *endpoint, const struct ry_rma *write,
				       struct ry_op *op)
{
	if (endpoint->sends_trailers)
		return write_and_trail(endpoint, write, op);
	int error = endpoint->writes.failed_at ? -EAGAIN : write_plainly(endpoint, write, op);
	endpoint->writes.in_flight += !error;
	return error;
}

RY_FLATTEN int ry_endpoint_write(struct ry_endpoint *endpoint, const struct ry_rma *write,
				 struct ry_op *op)
{
	return endpoint->polls_specially ? write_specially(endpoint, write, op)
					 : write_plainly(endpoint, write, op);
}

RY_NOINLINE int ry_endpoint_read(struct ry_endpoint *endpoint, const struct ry_rma *read,
				 struct ry_op *op)
{
	ssize_t result = fi_readmsg(endpoint->ep, describe(op, read, 0), FI_COMPLETION);
	if (!result)
		ry_list_append(&endpoint->reads, &((struct posted_rma *)op)->link);
	return ry_errno_result(result);
}

/* Whether the context is a ry_op of ours. On an incoming lane it may also be a receive for CQ data,
 * or mean nothing after a peer's write was cut short; and verbs reports errors without flags. */
static bool complete_op(struct ry_endpoint *endpoint, uint64_t flags, void *context)
{
	if (endpoint->role != RY_ROLE_IN)
		return context && !(flags & FI_REMOTE_WRITE);
	RY_LIST_EACH (read, &endpoint->reads, struct posted_rma, link) {
		if (read == context && !(flags & (FI_REMOTE_WRITE | FI_REMOTE_READ))) {
			ry_list_remove(&read->link);
			return true;
		}
	}
	return false;
}

/* Returns as ry_outlets_on_sent does. */
static int tell_outlets(struct ry_endpoint *endpoint, uint64_t flags, struct ry_op *op, bool failed)
{
	if (op && flags & FI_RECV)
		ry_receive_ended(op);
	return op && !(flags & FI_RECV) ? ry_outlets_on_sent(endpoint, op, failed) : 0;
}

/* Returns how many completions it stored, or -errno. */
RY_COLD static int take_error(struct ry_endpoint *endpoint, struct ry_completion *completion)
{
	struct ry_padded_cq_error padded = { 0 };
	const struct fi_cq_err_entry *entry = &padded.known;
	ssize_t result = fi_cq_readerr(endpoint->cq, &padded.known, 0);
	if (result <= 0)
		return result == -FI_EAGAIN ? 0 : ry_errno_result(result);
	if (endpoint->cq_receives)
		reclaim_receive(endpoint->cq_receives, entry->op_context);
	if (endpoint->outlets)
		tell_outlets(endpoint, entry->flags, entry->op_context, true);
	/* Before 2.0, efa reports here what it later made events. */
	if (!complete_op(endpoint, entry->flags, entry->op_context))
		return endpoint->eq && endpoint->role != RY_ROLE_CONTROL && !endpoint->cq_receives
			       ? -EIO
			       : 0;
	int error = -ry_errno_result(entry->err > 0 ? -entry->err : entry->err);
	*completion = (struct ry_completion){ .op = entry->op_context,
					      .error = error && error != EAGAIN ? error : EIO };
	return 1;
}

/* Goes by FI_REMOTE_WRITE, since some providers set FI_REMOTE_CQ_DATA at the writer too. */
static bool translate(struct ry_endpoint *endpoint, const struct fi_cq_data_entry *entry,
		      struct ry_completion *completion)
{
	uint64_t flags = entry->flags;
	void *context = entry->op_context;
	completion->error = 0;
	if (flags & FI_REMOTE_WRITE) {
		completion->op = NULL;
		completion->value = (uint32_t)entry->data;
		completion->length = endpoint->wide_immediates ? entry->data >> 32 : entry->len;
		return endpoint->role == RY_ROLE_IN && flags & FI_REMOTE_CQ_DATA;
	}
	completion->op = context;
	completion->value = flags & FI_RECV ? (uint32_t)entry->len : 0;
	return complete_op(endpoint, flags, context);
}

RY_NOINLINE static int translate_with_outlets(struct ry_endpoint *endpoint,
					      const struct fi_cq_data_entry *entry, ssize_t found,
					      struct ry_completion *completions)
{
	int count = 0;
	for (; found; found--, entry++) {
		int error = tell_outlets(endpoint, entry->flags, entry->op_context, false);
		if (error != -EINPROGRESS && translate(endpoint, entry, &completions[count]))
			completions[count++].error = -error;
	}
	return count;
}

/* `found` is the result of fi_cq_read. Returns how many completions it stored, or -errno. */
RY_NOINLINE RY_FLATTEN static int translate_all(struct ry_endpoint *endpoint,
						struct fi_cq_data_entry *entries, ssize_t found,
						struct ry_completion *completions)
{
	if (found == -FI_EAVAIL)
		return take_error(endpoint, completions);
	if (found < 0)
		return found == -FI_EAGAIN || found == -FI_EINTR ? 0 : ry_errno_result(found);
	if (RY_UNLIKELY(endpoint->outlets))
		return translate_with_outlets(endpoint, entries, found, completions);
	struct ry_completion *next = completions;
	for (; found; found--)
		if (translate(endpoint, entries++, next))
			next++;
	return (int)(next - completions);
}

/* Makes the receipt of a trailer look like the arrival of its write. */
static void read_trailer(const struct ry_endpoint *endpoint, struct fi_cq_data_entry *entry)
{
	const struct ry_trailer *trailer = buffer_of(endpoint->cq_receives, entry->op_context);
	if (!trailer || !(entry->flags & FI_RECV) || entry->len != sizeof(*trailer))
		return;
	entry->flags = FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
	entry->data = trailer->immediate | (uint64_t)trailer->length << 32;
	entry->len = trailer->length;
}

RY_NOINLINE static int poll_specially(struct ry_endpoint *endpoint,
				      struct ry_completion *completions)
{
	if (endpoint->broken)
		return -EIO;
	struct fi_cq_data_entry entries[RY_POLL_MAX];
	ssize_t found = fi_cq_read(endpoint->cq, entries, RY_POLL_MAX);
	if (endpoint->cq_receives && endpoint->nic->traits.trailers)
		for (ssize_t i = 0; i < found; i++)
			read_trailer(endpoint, &entries[i]);
	int stored = found == -FI_EAGAIN ? 0 : translate_all(endpoint, entries, found, completions);
	if (endpoint->sends_trailers)
		return ry_trailers_merge(completions, stored);
	if (endpoint->writes.counted)
		return ry_writes_on_polled(endpoint, completions, stored);
	if (stored >= 0 && endpoint->cq_receives) {
		for (ssize_t i = 0; i < found; i++)
			reclaim_receive(endpoint->cq_receives, entries[i].op_context);
		repost_receives(endpoint);
	}
	return stored;
}

int ry_endpoint_poll(struct ry_endpoint *endpoint, struct ry_completion completions[RY_POLL_MAX])
{
	if (endpoint->polls_specially)
		return poll_specially(endpoint, completions);
	endpoint->polled = true;
	struct fi_cq_data_entry entries[RY_POLL_MAX];
	ssize_t found = fi_cq_read(endpoint->cq, entries, RY_POLL_MAX);
	return found == -FI_EAGAIN ? 0 : translate_all(endpoint, entries, found, completions);
}
