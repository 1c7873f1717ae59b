/* The built plugin leaves libfabric and the process as it found them. */
#include "rigs/plugin/cases.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* Counts the words in libfabric's writable segments, import tables included, that point into the
 * plugin. */
__attribute__((no_sanitize("address", "thread"))) static int
count_pointers(struct dl_phdr_info *library, size_t size, void *count)
{
	(void)size;
	if (!strstr(library->dlpi_name, "libfabric"))
		return 0;
	for (int i = 0; i < library->dlpi_phnum; i++) {
		const ElfW(Phdr) *header = &library->dlpi_phdr[i];
		if (header->p_type != PT_LOAD || !(header->p_flags & PF_W))
			continue;
		void *const *words = (void *const *)((library->dlpi_addr + header->p_vaddr) & ~7UL);
		for (size_t word = 0; word < header->p_filesz / sizeof(*words); word++) {
			Dl_info owner;
			if (((uintptr_t)words[word] - library->dlpi_addr) > header->p_vaddr &&
			    dladdr(words[word], &owner) && strstr(owner.dli_fname, "libnccl-net"))
				++*(int *)count;
		}
	}
	return 1;
}

static void expect_libfabric_unchanged(void)
{
	int count = 0;
	ck_assert_int_eq(dl_iterate_phdr(count_pointers, &count), 1);
	ck_assert_int_eq(count, 0);
}

START_TEST(a_failed_init_changes_nothing)
{
	ry_set("RAILYARD_REQUIRE", "provider=efa");
	ry_set("FI_PROVIDER", "tcp");
	ry_load(RY_NET_ABI_NEWEST);
	struct ry_holdings before = ry_holdings_now();
	void *context = NULL;
	ck_assert_int_ne(ry_net_init(&ry_plugin, &context, 1, ry_keep_log), RY_NCCL_SUCCESS);
	expect_libfabric_unchanged();
	ry_expect_holdings(before);
}
END_TEST

START_TEST(traffic_needs_no_change_to_libfabric)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(1, RY_LARGE));
	ry_transfer_each_kind(&pair.link);
	expect_libfabric_unchanged();
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_failed_init_changes_nothing, 1 },
		{ traffic_needs_no_change_to_libfabric, 1 },
	};
	return ry_run_cases("unpatched", cases, RY_COUNT(cases));
}
