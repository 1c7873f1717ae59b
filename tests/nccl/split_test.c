/* Communicators that are split with splitShare. NCCL 2.28.3 (ABI v11) makes all of a child's
 * connections with its parent's context, and finalizes that context when the parent
 * is destroyed. */
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)

START_TEST(a_child_works_after_its_parent_is_finalized)
{
	bool leaves_comms_open = _i;
	struct ry_holdings before = ry_holdings_now();
	ry_load(11);
	void *parents[] = { ry_communicator_open(), ry_communicator_open() };
	struct ry_connection old = ry_connection_open(parents[0], parents[1], LINK_BYTES);
	void *children[] = { ry_communicator_open(), ry_communicator_open() };
	char handle[RY_NCCL_HANDLE_BYTES];
	void *listener = ry_listener_open(parents[1], 0, handle);
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	void *receive = ry_post(&old.receiver, message);

	ry_communicator_close(parents[0]);
	ry_communicator_close(parents[1]);
	ry_finish_both(&old, message, ry_post(&old.sender, message), receive);
	struct ry_connection begun =
		ry_connection_join(parents[0], 0, handle, listener, LINK_BYTES);
	ry_transfer_each_kind(&begun);
	ry_connection_close(&begun);
	ry_connection_close(&old);

	/* Nothing of the parents' is open now. */
	struct ry_connection later = ry_connection_open(parents[0], parents[1], LINK_BYTES);
	ry_transfer_each_kind(&later);
	if (!leaves_comms_open)
		ry_connection_close(&later);
	ry_communicator_close(children[0]);
	ry_communicator_close(children[1]);
	ry_expect_holdings(before);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_child_works_after_its_parent_is_finalized, 2 },
	};
	return ry_run_cases("split", cases, RY_COUNT(cases));
}
