/* Stands in for a write's immediate with a trailer: a short send right behind the write, on a
 * connection that keeps their order. If the write fails, the connection drops the trailer too. */
#include "ofi/internal.h"

/* Such a provider leaves the context alone, so both operations share the op. */
struct progress {
	unsigned unfinished;
	int error;
};

static struct progress *progress_of(struct ry_op *op)
{
	return (struct progress *)(void *)op->scratch;
}

/* A refused one is not sent later, since by then the address may be another endpoint's. */
void ry_trailer_send(struct ry_endpoint *endpoint, const struct ry_rma *write, struct ry_op *op)
{
	*progress_of(op) = (struct progress){ .unfinished = 1 };
	if (!write->with_immediate)
		return;
	struct ry_trailer trailer = { write->immediate, (uint32_t)write->length };
	struct iovec bytes = { &trailer, sizeof(trailer) };
	struct fi_msg message = {
		.msg_iov = &bytes, .iov_count = 1, .addr = write->target, .context = op
	};
	if (fi_sendmsg(endpoint->ep, &message, FI_INJECT | FI_COMPLETION | FI_TRANSMIT_COMPLETE))
		progress_of(op)->error = EAGAIN;
	else
		progress_of(op)->unfinished++;
}

int ry_trailers_merge(struct ry_completion *completions, int count)
{
	int kept = 0;
	for (int i = 0; i < count; i++) {
		struct progress *progress = progress_of(completions[i].op);
		if (completions[i].error)
			progress->error = completions[i].error;
		if (!--progress->unfinished)
			completions[kept++] = (struct ry_completion){ .op = completions[i].op,
								      .error = progress->error };
	}
	return count < 0 ? count : kept;
}
