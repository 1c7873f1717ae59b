/* A libfabric provider with eight RDMA NICs, on which every operation is over as soon as it is
 * posted. It joins endpoints of this process only, and serves one thread.
 * Its data path calls no library, so that all instructions outside this program are
 * the plugin's. */
#include "base/list.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define NICS 8
#define FAST_NICS 4 /* the first, of 100 Gbit/s; the rest have 10 */
#define QUEUE 1024
/* The plugin's self-test looks at what it wrote; nobody looks at more. */
#define WRITES_MOVED 2

struct queue {
	struct fid_cq cq;
	unsigned added, taken;
	struct fi_cq_data_entry entries[QUEUE];
};

/* Its address is a pointer to it. */
struct endpoint {
	struct fid_ep ep;
	struct queue *queue;
	unsigned posted, filled;
	struct fi_cq_data_entry receives[QUEUE];
};

static struct endpoint *endpoint_of(const struct fid_ep *ep)
{
	return RY_OWNER(ep, struct endpoint, ep);
}

static void copy(volatile char *to, const char *from, size_t length)
{
	while (length--)
		*to++ = *from++;
}

static void complete(const struct endpoint *endpoint, struct fi_cq_data_entry entry)
{
	struct queue *queue = endpoint->queue;
	if (queue->added - queue->taken == QUEUE)
		abort();
	queue->entries[queue->added++ % QUEUE] = entry;
}

static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t most)
{
	struct queue *queue = RY_OWNER(cq, struct queue, cq);
	size_t count = 0;
	for (; count < most && queue->taken != queue->added; count++)
		((struct fi_cq_data_entry *)entries)[count] =
			queue->entries[queue->taken++ % QUEUE];
	return count ? (ssize_t)count : -FI_EAGAIN;
}

static ssize_t post_receive(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
			    fi_addr_t source, void *context)
{
	(void)descriptor, (void)source;
	struct endpoint *endpoint = endpoint_of(ep);
	endpoint->receives[endpoint->posted++ % QUEUE] = (struct fi_cq_data_entry){
		.op_context = context, .flags = FI_MSG | FI_RECV, .buf = buffer, .len = length
	};
	return 0;
}

static ssize_t post_inject(struct fid_ep *ep, const void *data, size_t length, fi_addr_t address)
{
	(void)ep;
	struct endpoint *target = (struct endpoint *)(uintptr_t)address;
	if (target->filled == target->posted)
		return -FI_EAGAIN;
	struct fi_cq_data_entry receive = target->receives[target->filled++ % QUEUE];
	if (length > receive.len)
		abort();
	copy(receive.buf, data, length);
	receive.len = length;
	complete(target, receive);
	return 0;
}

static ssize_t post_send(struct fid_ep *ep, const void *data, size_t length, void *descriptor,
			 fi_addr_t address, void *context)
{
	(void)descriptor;
	ssize_t result = post_inject(ep, data, length, address);
	if (!result)
		complete(endpoint_of(ep), (struct fi_cq_data_entry){ .op_context = context,
								     .flags = FI_MSG | FI_SEND });
	return result;
}

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *write, uint64_t flags)
{
	size_t length = write->msg_iov->iov_len;
	static unsigned writes;
	if (writes++ < WRITES_MOVED)
		copy((char *)(uintptr_t)write->rma_iov->addr, write->msg_iov->iov_base, length);
	if (flags & FI_REMOTE_CQ_DATA)
		complete((struct endpoint *)(uintptr_t)write->addr,
			 (struct fi_cq_data_entry){ .flags = FI_RMA | FI_REMOTE_WRITE |
							     FI_REMOTE_CQ_DATA,
						    .data = write->data });
	complete(endpoint_of(ep), (struct fi_cq_data_entry){ .op_context = write->context,
							     .flags = FI_RMA | FI_WRITE });
	return 0;
}

static int close_object(struct fid *fid)
{
	free(fid);
	return 0;
}

static int bind_object(struct fid *fid, struct fid *bound, uint64_t flags)
{
	(void)flags;
	if (bound->fclass == FI_CLASS_CQ)
		RY_OWNER(fid, struct endpoint, ep.fid)->queue =
			RY_OWNER(bound, struct queue, cq.fid);
	return 0;
}

static int control_object(struct fid *fid, int command, void *argument)
{
	(void)fid, (void)argument;
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static void *new_object(size_t size, size_t class, void *context)
{
	static struct fi_ops operations = { .size = sizeof(operations),
					    .close = close_object,
					    .bind = bind_object,
					    .control = control_object };
	struct fid *fid = calloc(1, size);
	if (!fid)
		abort();
	*fid = (struct fid){ .fclass = class, .context = context, .ops = &operations };
	return fid;
}

static int get_name(fid_t fid, void *address, size_t *length)
{
	*length = sizeof(fi_addr_t);
	memcpy(address, &(fi_addr_t){ (uintptr_t)fid }, *length);
	return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 void *context)
{
	(void)domain, (void)info;
	static struct fi_ops_cm names = { .size = sizeof(names), .getname = get_name };
	static struct fi_ops_rma writes = { .size = sizeof(writes), .writemsg = post_write };
	static struct fi_ops_msg messages = { .size = sizeof(messages),
					      .recv = post_receive,
					      .send = post_send,
					      .inject = post_inject };
	*ep = new_object(sizeof(struct endpoint), FI_CLASS_EP, context);
	(*ep)->cm = &names;
	(*ep)->msg = &messages;
	(*ep)->rma = &writes;
	return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **cq,
		      void *context)
{
	(void)domain, (void)attributes;
	static struct fi_ops_cq operations = { .size = sizeof(operations), .read = read_queue };
	*cq = new_object(sizeof(struct queue), FI_CLASS_CQ, context);
	(*cq)->ops = &operations;
	return 0;
}

static int insert_address(struct fid_av *av, const void *address, size_t count, fi_addr_t *target,
			  uint64_t flags, void *context)
{
	(void)av, (void)flags, (void)context;
	memcpy(target, address, count * sizeof(*target));
	return (int)count;
}

static const char *spell_address(struct fid_av *av, const void *address, char *text, size_t *size)
{
	(void)av, (void)address;
	*size = (size_t)snprintf(text, *size, "this process") + 1;
	return text;
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attributes,
			  struct fid_av **av, void *context)
{
	(void)domain, (void)attributes;
	static struct fi_ops_av operations = { .size = sizeof(operations),
					       .insert = insert_address,
					       .straddr = spell_address };
	*av = new_object(sizeof(**av), FI_CLASS_AV, context);
	(*av)->ops = &operations;
	return 0;
}

static int register_memory(struct fid *domain, const struct fi_mr_attr *attributes, uint64_t flags,
			   struct fid_mr **mr)
{
	(void)domain, (void)flags;
	static uint64_t last_key;
	*mr = new_object(sizeof(**mr), FI_CLASS_MR, attributes->context);
	(*mr)->mem_desc = *mr;
	(*mr)->key = ++last_key;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	(void)fabric, (void)info;
	static struct fi_ops_mr memory = { .size = sizeof(memory), .regattr = register_memory };
	static struct fi_ops_domain operations = { .size = sizeof(operations),
						   .av_open = open_addresses,
						   .cq_open = open_queue,
						   .endpoint = open_endpoint };
	*domain = new_object(sizeof(**domain), FI_CLASS_DOMAIN, context);
	(*domain)->ops = &operations;
	(*domain)->mr = &memory;
	return 0;
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	(void)attr;
	static struct fi_ops_fabric operations = { .size = sizeof(operations),
						   .domain = open_domain };
	*fabric = new_object(sizeof(**fabric), FI_CLASS_FABRIC, context);
	(*fabric)->ops = &operations;
	return 0;
}

static int control_nic(struct fid *fid, int command, void *copy)
{
	if (command != FI_DUP)
		return -FI_ENOSYS;
	*(struct fid **)copy = fid;
	return 0;
}

static int close_nic(struct fid *fid)
{
	(void)fid;
	return 0;
}

/* These last for ever, so all copies of an fi_info share them. */
static struct fid_nic *describe_nic(int nic)
{
	static struct fi_ops operations = { .size = sizeof(operations),
					    .close = close_nic,
					    .control = control_nic };
	static struct fi_link_attr links[] = { { .speed = 10000000000 },
					       { .speed = 100000000000 } };
	static struct fid_nic nics[NICS];
	nics[nic] =
		(struct fid_nic){ .fid.ops = &operations, .link_attr = &links[nic < FAST_NICS] };
	return &nics[nic];
}

/* As verbs, it wants local registrations and picks the keys, which is the dearer case. */
static struct fi_info *make_info(int nic)
{
	struct fi_info *info = fi_allocinfo();
	if (!info || asprintf(&info->domain_attr->name, "free%d", nic) < 0)
		abort();
	info->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
	info->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
	info->fabric_attr->name = strdup("free");
	info->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
	info->domain_attr->cq_data_size = sizeof(uint64_t);
	info->ep_attr->type = FI_EP_RDM;
	info->ep_attr->max_msg_size = 1 << 30;
	info->tx_attr->inject_size = 192;
	info->rx_attr->size = QUEUE / 2;
	info->nic = describe_nic(nic);
	return info;
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			const struct fi_info *hints, struct fi_info **info)
{
	(void)version, (void)node, (void)service, (void)flags;
	if (hints->caps & FI_HMEM)
		return -FI_ENODATA;
	for (int nic = 0; nic < NICS; nic++, info = &(*info)->next)
		*info = make_info(nic);
	return 0;
}
