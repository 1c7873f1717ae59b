/* The rules of the software EFA device, through plain verbs. Run it under with-efa. */
#include <infiniband/efadv.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "rigs/efa/counters.h"
#include "rigs/support/suite.h"

#define BYTES 16384
#define DEPTH 16
#define QKEY 7
#define NOTHING (-1)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* One on each of two NICs. */
static struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_ah *peer;
	struct ibv_mr *mr;
	_Alignas(4096) char bytes[BYTES];
} ends[2], *const from = &ends[0], *const to = &ends[1];

static struct ibv_qp *create_pair(const struct end *end, uint64_t operations)
{
	struct ibv_qp_init_attr_ex attributes = { .send_cq = ibv_cq_ex_to_cq(end->cq),
						  .recv_cq = ibv_cq_ex_to_cq(end->cq),
						  .cap = { DEPTH, DEPTH, 1, 1, 0 },
						  .qp_type = IBV_QPT_DRIVER,
						  .pd = end->pd,
						  .send_ops_flags = operations };
	struct efadv_qp_init_attr efa = { 0 };
	return efadv_create_qp_ex(end->context, &attributes, &efa, sizeof(efa));
}

static void open_domain(struct end *end, int nic)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	end->context = ibv_open_device(list[nic]);
	ibv_free_device_list(list);
	end->pd = ibv_alloc_pd(end->context);
	end->cq = efadv_create_cq(end->context, &(struct ibv_cq_init_attr_ex){ .cqe = 2 * DEPTH },
				  NULL, 0);
}

static void open_ends(void)
{
	setenv("EFA_GIVE_UP_MS", "50", 1);
	for (int i = 0; i < 2; i++) {
		struct end *end = &ends[i];
		open_domain(end, i);
		end->mr = ibv_reg_mr(end->pd, end->bytes, BYTES, ALL_ACCESS);
		end->qp = create_pair(end, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ |
						   IBV_QP_EX_WITH_RDMA_WRITE);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			ck_assert(!ibv_modify_qp(
				end->qp,
				&(struct ibv_qp_attr){ state, .qkey = QKEY, .rnr_retry = 2 },
				IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY));
	}
	for (int i = 0; i < 2; i++) {
		struct ibv_ah_attr address = { 0 };
		ck_assert(!ibv_query_gid(ends[!i].context, 1, 0, &address.grh.dgid));
		ends[i].peer = ibv_create_ah(ends[i].pd, &address);
	}
	memset(from->bytes, 1, BYTES);
}

/* Each `wrong` is added to the right value. */
struct request {
	enum {
		WRITE,
		WRITE_WITH_IMMEDIATE,
		READ,
		SEND
	} kind;
	uint32_t length;
	uint32_t wrong_local_key, wrong_remote_key, wrong_address, wrong_qkey;
};

static int post(struct request request, uint64_t id)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);
	uint32_t key = to->mr->rkey + request.wrong_remote_key;
	uint64_t address = (uintptr_t)to->bytes + request.wrong_address;
	ibv_wr_start(qp);
	qp->wr_id = id;
	if (request.kind == SEND)
		ibv_wr_send(qp);
	else if (request.kind == WRITE_WITH_IMMEDIATE)
		ibv_wr_rdma_write_imm(qp, key, address, 0);
	else
		(request.kind == READ ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, key, address);
	ibv_wr_set_sge(qp, from->mr->lkey + request.wrong_local_key, (uintptr_t)from->bytes,
		       request.length);
	ibv_wr_set_ud_addr(qp, from->peer, to->qp->qp_num, QKEY + request.wrong_qkey);
	return ibv_wr_complete(qp);
}

static int poll_status(const struct end *end)
{
	if (ibv_start_poll(end->cq, &(struct ibv_poll_cq_attr){ 0 }))
		return NOTHING;
	ibv_end_poll(end->cq);
	return (int)ibv_wc_read_vendor_err(end->cq);
}

static int await_status(void)
{
	int status;
	while ((status = poll_status(from)) == NOTHING)
		ry_sleep(RY_US);
	return status;
}

static void post_receive(void)
{
	struct ibv_sge segment = { (uintptr_t)to->bytes, 100, to->mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &segment, .num_sge = 1 }, *bad;
	ck_assert(!ibv_post_recv(to->qp, &receive, &bad));
}

static void forget_sender(void)
{
	ibv_destroy_ah(to->peer);
}

static void allow_only_reads(void)
{
	to->mr = ibv_reg_mr(to->pd, to->bytes, BYTES, IBV_ACCESS_REMOTE_READ);
}

static void register_in_another_domain(void)
{
	to->mr = ibv_reg_mr(ibv_alloc_pd(to->context), to->bytes, BYTES, ALL_ACCESS);
}

static void cut(const char *line)
{
	FILE *file = fopen(getenv("EFA_OUTAGES"), "we");
	ck_assert(file && fputs(line, file) >= 0 && !fclose(file));
}

static void mend(void)
{
	cut("");
}

static void cut_requests(void)
{
	cut("1 in\n");
}

static void cut_answers(void)
{
	cut("1 out\n");
}

/* The statuses are the device's numbers, as libfabric's efa_errno.h lists them. */
static const struct {
	struct request request;
	void (*prepare)(void);
	int status;
	bool lands;
} rules[] = {
	{ { WRITE, .length = BYTES }, .lands = true },
	{ { WRITE, .length = 8, .wrong_local_key = 1 }, .status = 5 },
	{ { WRITE, .length = 8, .wrong_remote_key = 1 }, .status = 7 },
	{ { WRITE, .length = BYTES, .wrong_address = 1 }, .status = 7 },
	{ { WRITE, .length = 8 }, allow_only_reads, .status = 7 },
	{ { READ, .length = 8 }, allow_only_reads, .status = 0 },
	{ { WRITE, .length = 8 }, register_in_another_domain, .status = 7 },
	{ { WRITE, .length = 8, .wrong_qkey = 1 }, .status = 9 },
	{ { WRITE, .length = 8 }, forget_sender, .status = 14 },
	{ { WRITE_WITH_IMMEDIATE, .length = 8 }, .status = 10 },
	{ { WRITE_WITH_IMMEDIATE, .length = 8 }, post_receive, .lands = true },
	{ { SEND, .length = 8 }, .status = 10 },
	{ { SEND, .length = 100 }, post_receive, .lands = true },
	{ { SEND, .length = 101 }, post_receive, .status = 11 },
	{ { SEND, .length = 8929 }, post_receive, .status = 6 },
	{ { WRITE, .length = 8 }, cut_requests, .status = 13 },
	{ { WRITE, .length = 8 }, cut_answers, 13, .lands = true },
};

START_TEST(a_request_ends_as_on_the_device)
{
	open_ends();
	if (rules[_i].prepare)
		rules[_i].prepare();
	ck_assert(!post(rules[_i].request, 0));
	ck_assert_int_eq(await_status(), rules[_i].status);
	ck_assert_int_eq(to->bytes[rules[_i].request.length - 1], rules[_i].lands);
}
END_TEST

START_TEST(requests_overtake_each_other_and_keep_their_places_until_polled)
{
	setenv("EFA_REORDER_US", "20000", 1);
	open_ends();
	for (int i = 0; i <= DEPTH; i++)
		ck_assert_int_eq(post((struct request){ WRITE, .length = 8 }, i),
				 i < DEPTH ? 0 : ENOMEM);
	while (efa_counted(EFA_writes, 0).total < DEPTH) /* with nobody polling */
		ry_sleep(RY_MS);
	bool in_order = true;
	for (unsigned i = 0; i < DEPTH; i++) {
		ck_assert_int_eq(await_status(), 0);
		in_order &= from->cq->wr_id == i;
	}
	ck_assert(!in_order);
}
END_TEST

START_TEST(a_step_is_one_crossing)
{
	open_ends();
	efa_hold(true);
	ck_assert(!post((struct request){ WRITE, .length = 8 }, 0));
	for (int steps = 0; steps <= 2; steps++, efa_step()) {
		ck_assert_int_eq(poll_status(from), steps < 2 ? NOTHING : 0);
		ck_assert_int_eq(to->bytes[0], steps > 0);
	}
	efa_hold(false);
}
END_TEST

START_TEST(each_generation_offers_its_own_operations)
{
	setenv("EFA_GENERATION", (char[]){ (char)('0' + _i), '\0' }, 1);
	open_domain(from, 0);
	ck_assert_int_eq(!!create_pair(from, IBV_QP_EX_WITH_RDMA_READ), _i >= 1);
	ck_assert_int_eq(!!create_pair(from, IBV_QP_EX_WITH_RDMA_WRITE), _i >= 2);
	ck_assert_int_eq(!!ibv_reg_mr(from->pd, from->bytes, BYTES, ALL_ACCESS), _i >= 2);
}
END_TEST

START_TEST(resources_are_counted_and_limited)
{
	setenv("EFA_PIN_LIMIT", "16384", 1);
	open_domain(from, 1);
	struct ibv_mr *mr = ibv_reg_mr(from->pd, from->bytes + 4095, 2, 0);
	ck_assert_uint_eq(efa_counted(EFA_pinned_bytes, 1).now, 8192);
	ck_assert(!ibv_reg_mr(from->pd, from->bytes, BYTES, 0) && errno == ENOMEM);
	ck_assert_int_eq(ibv_dealloc_pd(from->pd), EBUSY);
	ibv_dereg_mr(mr);
	struct efa_count pinned = efa_counted(EFA_pinned_bytes, EFA_ALL_NICS);
	ck_assert(pinned.now == 0 && pinned.peak == 8192);
	while (create_pair(from, 0))
		;
	ck_assert_uint_eq(efa_counted(EFA_queue_pairs, 1).now, 256);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("the software EFA device");
	TCase *tests = tcase_create("rules");
	tcase_add_checked_fixture(tests, mend, NULL);
	tcase_add_loop_test(tests, a_request_ends_as_on_the_device, 0,
			    sizeof(rules) / sizeof(*rules));
	tcase_add_test(tests, requests_overtake_each_other_and_keep_their_places_until_polled);
	tcase_add_test(tests, a_step_is_one_crossing);
	tcase_add_loop_test(tests, each_generation_offers_its_own_operations, 0, 4);
	tcase_add_test(tests, resources_are_counted_and_limited);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
