/* Completion queues and their wait objects. */
#include "rigs/strict/provider/objects.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEFAULT_SIZE 1024

void strict_cq_add(struct strict_cq *cq, struct strict_op *op)
{
	if (cq->count++ == cq->capacity)
		strict_breach("cq-overrun", "more than %zu completions are waiting", cq->capacity);
	TAILQ_INSERT_TAIL(&cq->entries, op, queue);
	if (cq->armed)
		eventfd_write(cq->wait_fd, 1);
	cq->armed = false;
}

static void poll_endpoints(struct strict_cq *cq)
{
	struct strict_endpoint *endpoint;
	LIST_FOREACH(endpoint, &cq->domain->endpoints, siblings)
	{
		if (endpoint->queues[STRICT_TX].cq != cq && endpoint->queues[STRICT_RX].cq != cq)
			continue;
		endpoint->recently_polled = true;
		endpoint->refusals_since_poll = 0;
		if (endpoint->refusing_polls)
			endpoint->refusing_polls--;
		strict_progress(endpoint, true);
	}
}

/* Every entry format is a prefix of the error entry. Returns the entry that follows. */
static struct strict_op *hand_over(struct strict_cq *cq, struct strict_op *op, void *to,
				   size_t bytes)
{
	struct strict_op *next = TAILQ_NEXT(op, queue);
	memcpy(to, &op->result, bytes);
	TAILQ_REMOVE(&cq->entries, op, queue);
	cq->count--;
	strict_op_end(op);
	return next;
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t room)
{
	struct strict_cq *cq = (struct strict_cq *)fid;
	strict_enter(cq->domain);
	cq->armed = false;
	poll_endpoints(cq);
	size_t count = 0;
	struct strict_op *op = TAILQ_FIRST(&cq->entries);
	for (; count < room && op && !op->result.err; count++)
		op = hand_over(cq, op, (char *)entries + count * cq->entry_bytes, cq->entry_bytes);
	ssize_t otherwise = op && op->result.err ? -FI_EAVAIL : -FI_EAGAIN;
	strict_leave(cq->domain);
	return count ? (ssize_t)count : otherwise;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	(void)flags;
	struct strict_cq *cq = (struct strict_cq *)fid;
	const size_t old_size = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
	strict_enter(cq->domain);
	struct strict_op *op = TAILQ_FIRST(&cq->entries);
	bool found = op && op->result.err;
	if (found) {
		if (entry->err_data_size && !entry->err_data)
			strict_breach("error-entry", "err_data_size is set, but err_data is not");
		hand_over(cq, op, entry, old_size);
		/* API 1.20 added src_addr, whatever the client's headers say. */
		if (cq->domain->fabric->fid.api_version >= FI_VERSION(1, 20))
			memset((char *)entry + old_size, 0xff, sizeof(fi_addr_t));
	}
	strict_leave(cq->domain);
	return found ? 1 : -FI_EAGAIN;
}

static const char *cq_strerror(struct fid_cq *fid, int error, const void *data, char *text,
			       size_t size)
{
	(void)fid;
	(void)data;
	if (text && size) {
		strncpy(text, fi_strerror(error), size - 1);
		text[size - 1] = 0;
	}
	return fi_strerror(error);
}

static int arm(struct strict_cq *cq)
{
	if (cq->domain->is->family == STRICT_OPX)
		strict_breach("trywait", "opx has no fi_trywait, and the call crashes");
	if (cq->wait_fd < 0)
		return -FI_EINVAL;
	eventfd_t old_signals;
	strict_enter(cq->domain);
	eventfd_read(cq->wait_fd, &old_signals);
	bool empty = cq->count == 0;
	cq->armed = empty;
	strict_leave(cq->domain);
	return empty ? 0 : -FI_EAGAIN;
}

int strict_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	(void)fabric;
	int err = 0;
	for (int i = 0; i < count && !err; i++)
		err = fids[i]->fclass == FI_CLASS_CQ ? arm((struct strict_cq *)fids[i])
						     : -FI_EINVAL;
	return err;
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	const struct strict_cq *cq = (struct strict_cq *)fid;
	if (command != FI_GETWAIT || cq->domain->is->family == STRICT_OPX)
		return -FI_ENOSYS;
	if (cq->wait_fd < 0)
		return -FI_ENODATA;
	*(int *)argument = cq->wait_fd;
	return 0;
}

static int cq_close(struct fid *fid)
{
	struct strict_cq *cq = (struct strict_cq *)fid;
	int err = strict_disown(cq->domain, &cq->users);
	if (err)
		return err;
	struct fi_cq_entry unread;
	for (struct strict_op *op = TAILQ_FIRST(&cq->entries); op;)
		op = hand_over(cq, op, &unread, sizeof(unread));
	if (cq->wait_fd >= 0)
		close(cq->wait_fd);
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = { .close = cq_close, .control = cq_control };
static struct fi_ops_cq cq_ops = { .read = cq_read,
				   .readerr = cq_readerr,
				   .strerror = cq_strerror };
STRICT_FILL_GAPS(cq_fid_ops)
STRICT_FILL_GAPS(cq_ops)

static size_t entry_bytes(enum fi_cq_format format)
{
	switch (format) {
	case FI_CQ_FORMAT_MSG:
		return sizeof(struct fi_cq_msg_entry);
	case FI_CQ_FORMAT_DATA:
		return sizeof(struct fi_cq_data_entry);
	case FI_CQ_FORMAT_TAGGED:
		return sizeof(struct fi_cq_tagged_entry);
	default:
		return sizeof(struct fi_cq_entry);
	}
}

static size_t capacity(const struct strict_personality *is, size_t asked)
{
	size_t size = asked ? asked : DEFAULT_SIZE;
	if (!is->least_cq)
		return SIZE_MAX;
	return size > is->least_cq ? size : is->least_cq;
}

int strict_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **out,
		   void *context)
{
	struct strict_domain *domain = (struct strict_domain *)fid;
	enum strict_family family = domain->is->family;
	/* opx ignores the request; efa has no descriptor to give, because of its inner shm. */
	bool waits = attr->wait_obj != FI_WAIT_NONE && family != STRICT_OPX;
	if (waits && attr->wait_obj != FI_WAIT_UNSPEC &&
	    (attr->wait_obj != FI_WAIT_FD || family == STRICT_EFA))
		return -FI_ENOSYS;
	int wait_fd = -1;
	if (waits && family != STRICT_EFA) {
		wait_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (wait_fd < 0)
			return -errno;
	}
	struct strict_cq *cq = strict_allocate(sizeof(*cq));
	cq->fid.ops = &cq_ops;
	cq->domain = domain;
	cq->entry_bytes = entry_bytes(attr->format);
	cq->capacity = capacity(domain->is, attr->size);
	cq->wait_fd = wait_fd;
	TAILQ_INIT(&cq->entries);
	strict_adopt(domain, &cq->fid.fid, (struct fid){ FI_CLASS_CQ, context, &cq_fid_ops });
	*out = &cq->fid;
	return 0;
}
