/* LL128 trusts each 128 bytes to arrive in order. The plugin tells NCCL through NCCL_PROTO. */
#include <stdlib.h>

#include "nccl/gpu_emulation.h"

static const struct {
	const char *provider;
	bool orders;		  /* The NIC grants efa's ordering options. */
	const char *given, *left; /* NCCL_PROTO before and after init */
} policies[] = {
	{ "efa-direct", true, NULL, NULL },	  { "efa-both", true, NULL, NULL },
	{ "efa-direct", true, "LL128", "LL128" }, { "efa-direct", false, NULL, "^LL128" },
	{ "efa", true, NULL, "^LL128" }, /* Its writes are emulated. */
	{ "cxi", true, NULL, "^LL128" },	  { "cxi", false, "Simple", "Simple" },
	{ "efa-direct", true, "^LL", "^LL" },	  { "efa-direct", false, "^LL", "^LL,LL128" },
};

static void *start(const char *provider, bool orders, const char *protocols)
{
	ry_emulate(provider, "both");
	ry_set("STRICT_ORDERED_128", orders ? "1" : "0");
	if (protocols)
		ry_set("NCCL_PROTO", protocols);
	else
		RY_EXPECT(!unsetenv("NCCL_PROTO"), "cannot unset NCCL_PROTO");
	ry_load(RY_NET_ABI_NEWEST);
	return ry_communicator_open();
}

START_TEST(ll128_is_ruled_out_unless_order_holds)
{
	void *context = start(policies[_i].provider, policies[_i].orders, policies[_i].given);
	ck_assert_pstr_eq(getenv("NCCL_PROTO"), policies[_i].left);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
	ry_communicator_close(context);
}
END_TEST

static const char *const ll128_requests[][2] = {
	{ "cxi", "ll,ll128" },
	{ "efa-direct", "^LL128;allreduce:LL128" },
	{ "efa-direct", "^LL,Simple" },
};

START_TEST(asking_for_ll128_without_order_is_refused)
{
	void *context = NULL;
	ry_emulate(ll128_requests[_i][0], "both");
	ry_set("STRICT_ORDERED_128", "0");
	ry_set("NCCL_PROTO", ll128_requests[_i][1]);
	ry_load(RY_NET_ABI_NEWEST);
	ck_assert_int_ne(ry_net_init(&ry_plugin, &context, 1, ry_keep_log), RY_NCCL_SUCCESS);
	ry_expect_logged(RY_LOGGED_WARN, "NCCL_PROTO=.* asks for LL128");
	ck_assert_pstr_eq(getenv("NCCL_PROTO"), ll128_requests[_i][1]);
}
END_TEST

/* efa promises the order of writes, and not of the read that would place an eager message. */
START_TEST(with_ll128_only_ordered_writes_fill_gpu_memory)
{
	bool ll128 = _i;
	void *context = start("efa-direct", true, ll128 ? NULL : "^LL128");
	struct ry_connection link = ry_connection_open(context, context, RY_LINK_BYTES);
	ry_move_buffer(&link.sender, ry_blank_map(RY_LINK_BYTES));
	/* With its CTS in hand, a sender would write the small message either way. */
	struct ry_parcel small = ry_nth(0, RY_SMALL);
	void *send = ry_post(&link.sender, small);
	ry_finish_both(&link, small, send, ry_post(&link.receiver, small));
	ry_transfer(&link, ry_nth(0, RY_LARGE));
	ck_assert_uint_eq(strict_counted(STRICT_reads_into_gpu), !ll128);
	ck_assert_uint_ge(strict_counted(STRICT_ordered_bytes), RY_LARGE + (ll128 ? RY_SMALL : 0));
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

static void expect_refusal(bool orders)
{
	ry_expect_logged(RY_LOGGED_WARN,
			 orders ? "LL128 is allowed here, but ruled out on .*NCCL_PROTO"
				: "LL128 is ruled out here, but allowed on .*NCCL_PROTO");
}

static void connect_in_vain(int line, int orders)
{
	void *context = start("efa-direct", orders, NULL);
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_hear(line, handle, sizeof(handle));
	RY_EXPECT_RESULT(ry_connect_failure(context, handle), RY_NCCL_INVALID_USAGE);
	expect_refusal(orders);
	ry_meet(line);
	ry_communicator_close(context);
}

START_TEST(ends_that_disagree_are_both_refused_with_both_choices_named)
{
	struct ry_process peer = ry_process_start(connect_in_vain, !_i);
	void *context = start("efa-direct", _i, NULL), *comm = NULL;
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 };
	void *listener = ry_listener_open(context, 0, handle);
	ry_tell(peer.line, handle, sizeof(handle));
	ry_nccl_result result;
	RY_AWAIT((result = ry_net_accept(&ry_plugin, listener, &comm)) || comm);
	RY_EXPECT_RESULT(result, RY_NCCL_INVALID_USAGE);
	expect_refusal(_i);
	ry_meet(peer.line);
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_communicator_close(context);
	ry_process_join(peer);
}
END_TEST

static void pass_as_advised(int line, int orders)
{
	void *context = start("efa-direct", orders, "^LL128");
	struct ry_end end = ry_end_open(context, line, orders, RY_LINK_BYTES);
	ry_pass_each_kind(&end);
	ry_end_close(&end);
	ry_communicator_close(context);
}

START_TEST(the_advice_in_that_refusal_works)
{
	struct ry_process peer = ry_process_start(pass_as_advised, true);
	pass_as_advised(peer.line, false);
	ry_process_join(peer);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ ll128_is_ruled_out_unless_order_holds, RY_COUNT(policies) },
		{ asking_for_ll128_without_order_is_refused, RY_COUNT(ll128_requests) },
		{ with_ll128_only_ordered_writes_fill_gpu_memory, 2 },
		{ ends_that_disagree_are_both_refused_with_both_choices_named, 2 },
		{ the_advice_in_that_refusal_works, 1 },
	};
	return ry_run_gpu_cases("ll128", cases, RY_COUNT(cases));
}
