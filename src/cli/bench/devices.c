/* Chooses the plugin's devices that a side uses, and fuses several into one. */
#include <string.h>

#include "cli/bench/side.h"
#include "nccl/preflight.h"

static struct ry_nccl_properties_v12 describe(struct ry_side *side, int device)
{
	struct ry_nccl_properties_v12 properties;
	ry_side_check(side, ry_net_properties(&side->plugin, device, &properties), "getProperties");
	if (!properties.name)
		properties.name = "";
	return properties;
}

static int find(struct ry_side *side, const char *item, int offered)
{
	uint64_t number;
	if (ry_parse_count(item, &number) == 0 && number < (uint64_t)offered)
		return (int)number;
	char names[RY_NET_ERROR_BYTES / 2] = "";
	for (int device = 0; device < offered; device++) {
		const char *name = describe(side, device).name;
		if (!strcmp(name, item) ||
		    !strcmp(name, ry_say("%s" RY_RDMA_NAME_SUFFIX, item).text))
			return device;
		ry_text_add(names, sizeof(names), ", ", "%s", name);
	}
	ry_side_fail(side, "there is no device %s: the plugin offers %d%s%s", item, offered,
		     *names ? ": " : "", names);
}

static void take_listed(struct ry_side *side, const char *list, int offered,
			struct ry_nccl_members_v12 *members)
{
	struct ry_words copy = ry_say("%s", list);
	for (char *rest = copy.text; rest && members->count < RY_BENCH_MAX_FUSED;) {
		int device = find(side, strsep(&rest, ","), offered);
		bool is_repeated = false;
		for (int earlier = 0; earlier < members->count; earlier++)
			is_repeated |= members->devices[earlier] == device;
		if (!is_repeated)
			members->devices[members->count++] = device;
	}
}

/* Their PCI paths differ at most in the function, which is the last digit. */
static bool are_ports_of_one_card(const char *first, const char *second)
{
	return first && second && *first && strlen(first) == strlen(second) &&
	       strncmp(first, second, strlen(first) - 1) == 0;
}

static void add_those_like_the_first(struct ry_side *side, int offered,
				     struct ry_nccl_members_v12 *members)
{
	struct ry_nccl_properties_v12 first = describe(side, 0);
	for (int i = 1; i < offered && members->count < ry_net_most_fused(&side->plugin); i++) {
		struct ry_nccl_properties_v12 other = describe(side, i);
		if ((if_nametoindex(first.name) && if_nametoindex(other.name)) ||
		    are_ports_of_one_card(first.pci_path, other.pci_path))
			members->devices[members->count++] = i;
	}
}

void ry_side_choose_device(struct ry_side *side, const char *list, char name[RY_NAME_BYTES])
{
	int offered = 0, most = ry_net_most_fused(&side->plugin), fused = 0;
	ry_side_check(side, side->plugin.table.devices(&offered), "devices");
	struct ry_nccl_members_v12 members = { 0 };
	take_listed(side, *list ? list : "0", offered, &members);
	if (!*list)
		add_those_like_the_first(side, offered, &members);
	if (members.count > most)
		ry_side_fail(side, "cannot fuse %d devices: this plugin, at ABI v%d, %s",
			     members.count, side->plugin.abi,
			     most > 1 ? "takes 4 at most" : "has no makeVDevice");
	side->device = members.devices[0];
	if (members.count > 1) {
		ry_nccl_result result = ry_net_fuse(&side->plugin, &members, &fused);
		if (result == RY_NCCL_SUCCESS)
			side->device = fused;
		else if (*list)
			ry_side_check(side, result, "makeVDevice");
	}
	/* A fused device may bear the name of its first member alone. */
	for (int i = 0; i < (side->device < offered ? 1 : members.count); i++)
		ry_text_add(name, RY_NAME_BYTES, "+", "%s",
			    describe(side, members.devices[i]).name);
}
