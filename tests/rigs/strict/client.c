/* Opens endpoints and registers memory as the strict provider's rules demand. */
#include "rigs/strict/client.h"

#include "rigs/cuda/driver.h"

#include <rdma/fi_cm.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void use(const char *switches)
{
	char name[64] = "STRICT_", value[64];
	for (int used;
	     sscanf(switches, " %40[^=]=%40s%n", name + strlen("STRICT_"), value, &used) == 2;
	     switches += used)
		setenv(name, value, 1);
}

struct fi_info *usual_hints(void)
{
	const char *provider = getenv("STRICT_PROVIDER");
	struct fi_info *hints = fi_allocinfo();
	hints->caps = FI_MSG | FI_RMA | (getenv("STRICT_GPU") ? FI_HMEM : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
	if (provider && strstr(provider, "rx-cq-data"))
		hints->mode |= FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
	return hints;
}

struct fi_info *look_up(struct fi_info *hints)
{
	struct fi_info *list = NULL;
	int err = fi_getinfo(FI_VERSION(1, 20), NULL, NULL, 0, hints, &list);
	ck_assert_int_eq(err, list ? 0 : -FI_ENODATA);
	fi_freeinfo(hints);
	return list;
}

void node_create(struct node *node, struct fi_info *info, struct fi_cq_attr *cq)
{
	struct fi_cq_attr usual_cq = { 0 };
	cq = cq ? cq : &usual_cq;
	cq->format = FI_CQ_FORMAT_DATA;
	ck_assert_ptr_nonnull(info);
	*node = (struct node){ .info = info };
	ck_assert_int_eq(fi_fabric(info->fabric_attr, &node->fabric, NULL), 0);
	ck_assert_int_eq(fi_domain(node->fabric, info, &node->domain, NULL), 0);
	ck_assert_int_eq(fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL), 0);
	ck_assert_int_eq(fi_cq_open(node->domain, cq, &node->cq, NULL), 0);
	ck_assert_int_eq(fi_endpoint(node->domain, info, &node->ep, NULL), 0);
	ck_assert_int_eq(fi_ep_bind(node->ep, &node->av->fid, 0), 0);
	ck_assert_int_eq(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV), 0);
}

void node_enable(struct node *node)
{
	ck_assert_int_eq(fi_enable(node->ep), 0);
	node->buffer.start = calloc(1, BUFFER_BYTES);
	node->buffer = region_over_buffer(node, BUFFER_BYTES, ALL_ACCESS);
}

fi_addr_t node_insert(struct node *node, const struct node *peer)
{
	char address[64];
	size_t size = sizeof(address);
	ck_assert_int_eq(fi_getname(&peer->ep->fid, address, &size), 0);
	ck_assert_uint_eq(size, peer->info->src_addrlen);
	ck_assert_int_eq(fi_av_insert(node->av, address, 1, &node->peer, 0, NULL), 1);
	return node->peer;
}

void node_open(struct node *node)
{
	node_create(node, look_up(usual_hints()), NULL);
	node_enable(node);
}

void open_pair(struct node *a, struct node *b)
{
	node_open(a);
	node_open(b);
	node_insert(a, b);
	node_insert(b, a);
}

void node_close(struct node *node)
{
	void *objects[] = { node->buffer.mr, node->ep,	   node->cq,
			    node->av,	     node->domain, node->fabric };
	for (int i = 0; i < RY_ROWS(objects); i++)
		if (objects[i])
			ck_assert_int_eq(fi_close(objects[i]), 0);
	fi_freeinfo(node->info);
	free(node->buffer.start);
}

void request_host(struct mr_request *request, void *start, size_t bytes, uint64_t access)
{
	static uint64_t last_key;
	*request = (struct mr_request){
		.attr = { .mr_iov = &request->iov,
			  .iov_count = 1,
			  .access = access,
			  .requested_key = ++last_key },
		.iov = { start, bytes },
	};
}

char *request_gpu(struct mr_request *request, bool by_dmabuf)
{
	CUcontext context;
	CUdeviceptr pointer;
	ck_assert_int_eq(cuInit(0), 0);
	ck_assert_int_eq(cuDevicePrimaryCtxRetain(&context, 1), 0);
	ck_assert_int_eq(cuCtxSetCurrent(context), 0);
	ck_assert_int_eq(cuMemAlloc_v2(&pointer, BUFFER_BYTES), 0);
	request_host(request, (void *)pointer, BUFFER_BYTES, ALL_ACCESS);
	request->attr.iface = FI_HMEM_CUDA;
	request->attr.device.cuda = 1;
	if (by_dmabuf) {
		request->dmabuf =
			(struct newer_dmabuf){ .len = BUFFER_BYTES, .base_addr = (void *)pointer };
		ck_assert_int_eq(
			cuMemGetHandleForAddressRange(&request->dmabuf.fd, pointer, BUFFER_BYTES,
						      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
			0);
		request->attr.mr_iov = (const struct iovec *)&request->dmabuf;
		request->flags = NEWER_MR_DMABUF;
	}
	return (char *)pointer;
}

int try_register(struct node *node, const struct mr_request *request, struct fid_mr **mr)
{
	return fi_mr_regattr(node->domain, &request->attr, request->flags, mr);
}

struct region region_open(struct node *node, const struct mr_request *request)
{
	int mr_mode = node->info->domain_attr->mr_mode;
	struct region region = { .start = request->iov.iov_base };
	ck_assert_int_eq(try_register(node, request, &region.mr), 0);
	if (mr_mode & FI_MR_ENDPOINT) {
		ck_assert_int_eq(fi_mr_bind(region.mr, &node->ep->fid, 0), 0);
		ck_assert_int_eq(fi_mr_enable(region.mr), 0);
	}
	region.desc = fi_mr_desc(region.mr);
	region.key = fi_mr_key(region.mr);
	region.remote = mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)region.start : 0;
	return region;
}

struct region region_over_buffer(struct node *node, size_t bytes, uint64_t access)
{
	struct mr_request request;
	request_host(&request, node->buffer.start, bytes, access);
	return region_open(node, &request);
}

void drive(struct node *node)
{
	if (node)
		fi_cq_read(node->cq, NULL, 0);
}

static bool take(struct node *node, struct completion *completion)
{
	*completion = (struct completion){ 0 };
	ssize_t count = fi_cq_read(node->cq, &completion->entry, 1);
	return (count == -FI_EAVAIL ? fi_cq_readerr(node->cq, &completion->entry, 0) : count) == 1;
}

struct completion await(struct node *node, struct node *peer)
{
	struct completion completion;
	while (!take(node, &completion)) {
		drive(peer);
		sched_yield();
	}
	return completion;
}

bool stays_quiet(struct node *node, struct node *peer)
{
	struct completion completion;
	for (int i = 0; i < 100; i++) {
		if (take(node, &completion))
			return false;
		drive(peer);
		usleep(200);
	}
	return true;
}

int write_and_wait(struct node *from, const struct region *source, struct node *to,
		   const struct region *target, size_t bytes)
{
	struct fi_context2 context;
	void *desc = source->desc;
	const struct iovec iov = { source->start, bytes };
	const struct fi_rma_iov remote = { target->remote, bytes, target->key };
	const struct fi_msg_rma message = { &iov, &desc, 1, from->peer, &remote, 1, &context, 0 };
	POST(from, fi_writemsg(from->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	struct completion completion = await(from, to);
	ck_assert_ptr_eq(completion.entry.op_context, &context);
	return completion.entry.err;
}
