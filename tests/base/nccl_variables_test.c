/* Which values of NCCL's variables count as the same. */
#include "base/nccl_variables.h"
#include "rigs/support/suite.h"

#include <stdbool.h>
#include <stdlib.h>

static const struct {
	const char *name, *one, *other;
	bool same;
} pairs[] = {
	{ "NCCL_BUFFSIZE", NULL, "4194304", true },
	{ "NCCL_BUFFSIZE", "", "-2", true },
	{ "NCCL_BUFFSIZE", "0x800000", " 8388608\r", true },
	{ "NCCL_BUFFSIZE", NULL, "99999999999999999999", true },
	{ "NCCL_BUFFSIZE", NULL, "8388608", false },
	{ "NCCL_BUFFSIZE", "16777216", "8388608", false },
	{ "NCCL_BUFFSIZE", "8M", "8388608", false },
	{ "NCCL_P2P_NET_CHUNKSIZE", NULL, "131072", true },
	{ "NCCL_P2P_NET_CHUNKSIZE", NULL, "524288", false },
	{ "NCCL_NVLS_CHUNKSIZE", NULL, "524288", false },
	{ "NCCL_NVLSTREE_MAX_CHUNKSIZE", NULL, "524288", false },
	{ "NCCL_PROTO", NULL, "", true },
	{ "NCCL_PROTO", "^LL128", "simple,ll", true },
	{ "NCCL_PROTO", "^LL,LL128", "Simple;AllReduce:SIMPLE", true },
	{ "NCCL_PROTO", NULL, "^LL128", false },
	{ "NCCL_PROTO", NULL, "LL,LL128,Simple", false },
	{ "NCCL_PROTO", "reduce:LL", "allreduce:LL", false },
};

static void hash_with(const char *name, const char *value, uint16_t *hashes)
{
	ck_assert(!clearenv() && (!value || !setenv(name, value, 1)));
	ry_shared_variables_hash(hashes);
}

START_TEST(only_a_difference_in_meaning_changes_the_variables_own_hash)
{
	uint16_t one[RY_SHARED_VARIABLES], other[RY_SHARED_VARIABLES];
	bool has_slot = false;
	hash_with(pairs[_i].name, pairs[_i].one, one);
	hash_with(pairs[_i].name, pairs[_i].other, other);
	for (unsigned i = 0; i < RY_SHARED_VARIABLES; i++) {
		const char *name = ry_shared_variable_name(i);
		bool own = name && !strcmp(name, pairs[_i].name);
		ck_assert_int_eq(one[i] == other[i], !own || pairs[_i].same);
		has_slot |= own;
	}
	ck_assert(has_slot);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("NCCL's variables");
	TCase *tests = tcase_create("NCCL's variables");
	tcase_add_loop_test(tests, only_a_difference_in_meaning_changes_the_variables_own_hash, 0,
			    RY_ROWS(pairs));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
