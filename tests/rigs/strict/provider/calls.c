/* The message and RMA calls, each reduced to one struct strict_call. */
#include "rigs/strict/provider/objects.h"

/* The arguments that the calls with one buffer have between them. */
struct simple {
	uint64_t kind, flags;
	const void *buffer;
	size_t length;
	void *desc, *context;
	fi_addr_t peer;
	uint64_t data, address, key;
};

static uint64_t default_flags(struct fid_ep *ep, uint64_t kind)
{
	const struct strict_endpoint *endpoint = (struct strict_endpoint *)ep;
	return endpoint->queues[kind == FI_RECV ? STRICT_RX : STRICT_TX].default_flags;
}

static ssize_t post_simple(struct fid_ep *ep, struct simple simple)
{
	const struct iovec iov = { (void *)simple.buffer, simple.length };
	bool inject = simple.flags & FI_INJECT;
	return strict_post(
		ep, &(struct strict_call){
			    .kind = simple.kind,
			    .flags = simple.flags | (inject ? 0 : default_flags(ep, simple.kind)),
			    .message = { &iov, &simple.desc, 1, simple.peer, simple.context,
					 simple.data },
			    .remote = { simple.address, simple.length, simple.key },
			    .own_iov = true,
			    .no_completion = inject,
		    });
}

static ssize_t post_message(struct fid_ep *ep, uint64_t kind, const struct fi_msg *message,
			    uint64_t flags)
{
	return strict_post(
		ep, &(struct strict_call){ .kind = kind, .flags = flags, .message = *message });
}

static ssize_t post_rma(struct fid_ep *ep, uint64_t kind, const struct fi_msg_rma *message,
			uint64_t flags)
{
	if (message->rma_iov_count != 1)
		strict_breach("iov-limit", "%zu remote buffers were named, not 1",
			      message->rma_iov_count);
	return strict_post(ep,
			   &(struct strict_call){
				   .kind = kind,
				   .flags = flags,
				   .message = { message->msg_iov, message->desc, message->iov_count,
						message->addr, message->context, message->data },
				   .remote = *message->rma_iov,
				   .by_writemsg = true,
			   });
}

static ssize_t on_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
		       void *context)
{
	return post_simple(
		ep, (struct simple){ FI_RECV, 0, buffer, length, desc, context, .peer = peer });
}

static ssize_t on_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			fi_addr_t peer, void *context)
{
	return post_message(ep, FI_RECV, &(struct fi_msg){ iov, desc, count, peer, context, 0 },
			    default_flags(ep, FI_RECV));
}

static ssize_t on_recvmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
	return post_message(ep, FI_RECV, message, flags);
}

static ssize_t on_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
		       fi_addr_t peer, void *context)
{
	return post_simple(
		ep, (struct simple){ FI_SEND, 0, buffer, length, desc, context, .peer = peer });
}

static ssize_t on_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			fi_addr_t peer, void *context)
{
	return post_message(ep, FI_SEND, &(struct fi_msg){ iov, desc, count, peer, context, 0 },
			    default_flags(ep, FI_SEND));
}

static ssize_t on_sendmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
	return post_message(ep, FI_SEND, message, flags);
}

static ssize_t on_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer)
{
	return post_simple(ep, (struct simple){ FI_SEND, FI_INJECT, buffer, length, .peer = peer });
}

static ssize_t on_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			   uint64_t data, fi_addr_t peer, void *context)
{
	return post_simple(ep, (struct simple){ FI_SEND, FI_REMOTE_CQ_DATA, buffer, length, desc,
						context, peer, .data = data });
}

static ssize_t on_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			     fi_addr_t peer)
{
	return post_simple(ep, (struct simple){ FI_SEND, FI_INJECT | FI_REMOTE_CQ_DATA, buffer,
						length, .peer = peer, .data = data });
}

static ssize_t on_read(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
		       uint64_t address, uint64_t key, void *context)
{
	return post_simple(ep, (struct simple){ FI_READ, 0, buffer, length, desc, context, peer, 0,
						address, key });
}

static ssize_t on_readmsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_rma(ep, FI_READ, message, flags);
}

static ssize_t on_write(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_simple(ep, (struct simple){ FI_WRITE, 0, buffer, length, desc, context, peer, 0,
						address, key });
}

static ssize_t on_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_rma(ep, FI_WRITE, message, flags);
}

static ssize_t on_inject_write(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			       uint64_t address, uint64_t key)
{
	return post_simple(ep, (struct simple){ FI_WRITE, FI_INJECT, buffer, length, NULL, NULL,
						peer, 0, address, key });
}

static ssize_t on_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			    uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			    void *context)
{
	return post_simple(ep, (struct simple){ FI_WRITE, FI_REMOTE_CQ_DATA, buffer, length, desc,
						context, peer, data, address, key });
}

static ssize_t on_inject_writedata(struct fid_ep *ep, const void *buffer, size_t length,
				   uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post_simple(ep, (struct simple){ FI_WRITE, FI_INJECT | FI_REMOTE_CQ_DATA, buffer,
						length, NULL, NULL, peer, data, address, key });
}

struct fi_ops_msg strict_msg_ops = {
	.recv = on_recv,
	.recvv = on_recvv,
	.recvmsg = on_recvmsg,
	.send = on_send,
	.sendv = on_sendv,
	.sendmsg = on_sendmsg,
	.inject = on_inject,
	.senddata = on_senddata,
	.injectdata = on_injectdata,
};

struct fi_ops_rma strict_rma_ops = {
	.read = on_read,
	.readmsg = on_readmsg,
	.write = on_write,
	.writemsg = on_writemsg,
	.inject = on_inject_write,
	.writedata = on_writedata,
	.injectdata = on_inject_writedata,
};
STRICT_FILL_GAPS(strict_msg_ops)
STRICT_FILL_GAPS(strict_rma_ops)
