/* client.h: a small libfabric client that keeps every rule, for testing the strict provider. */
#pragma once

#include "rigs/strict/provider/newer.h"
#include "rigs/support/suite.h"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#define ALL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BUFFER_BYTES ((size_t)256 * 1024)

struct region {
	struct fid_mr *mr;
	char *start;
	void *desc;
	uint64_t key, remote; /* How a peer names its first byte. */
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	struct region buffer; /* BUFFER_BYTES of host memory, with all access */
};

struct mr_request {
	struct fi_mr_attr attr;
	struct newer_mr_tail tail;
	struct iovec iov;
	struct newer_dmabuf dmabuf;
	uint64_t flags;
};

struct completion {
	struct fi_cq_err_entry entry;
	fi_addr_t src_addr;
};

/* Sets switches, given as "PROVIDER=cxi GPU=both". Call first, once in a process. */
void use(const char *switches);

/* Hints that offer every mode but FI_RX_CQ_DATA; that too if the personality needs it. */
struct fi_info *usual_hints(void);
/* Frees the hints; NULL if nothing matches. */
struct fi_info *look_up(struct fi_info *hints);

/* The steps of opening. The first takes the info, and NULL for the default CQ. */
void node_create(struct node *node, struct fi_info *info, struct fi_cq_attr *cq);
void node_enable(struct node *node);
fi_addr_t node_insert(struct node *node, const struct node *peer);
void node_open(struct node *node);
void open_pair(struct node *a, struct node *b);
void node_close(struct node *node);

void request_host(struct mr_request *request, void *start, size_t bytes, uint64_t access);
/* Allocates BUFFER_BYTES on the fake GPU 1. */
char *request_gpu(struct mr_request *request, bool by_dmabuf);
int try_register(struct node *node, const struct mr_request *request, struct fid_mr **mr);
struct region region_open(struct node *node, const struct mr_request *request);
struct region region_over_buffer(struct node *node, size_t bytes, uint64_t access);

/* Polls without taking a completion. */
void drive(struct node *node);
#define POST(node, call) \
	do { \
		ssize_t posted; \
		while ((posted = (call)) == -FI_EAGAIN) \
			drive(node); \
		ck_assert_int_eq(posted, 0); \
	} while (0)

/* The node's next completion or error; the peer, if given, is driven meanwhile. */
struct completion await(struct node *node, struct node *peer);
/* Whether no completion comes in many more polls than any post is held back for. */
bool stays_quiet(struct node *node, struct node *peer);

/* Delivery-complete; returns the error of its completion. */
int write_and_wait(struct node *from, const struct region *source, struct node *to,
		   const struct region *target, size_t bytes);
