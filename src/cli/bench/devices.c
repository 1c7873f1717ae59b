/* Chooses the plugin's devices that a side uses, and fuses several into one. */
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "base/parse.h"
#include "base/text.h"
#include "cli/bench/side.h"
#include "nccl/preflight.h"

#define BLANKS " \t\r\n"

struct items {
	char text[RY_BENCH_MAX_FUSED][RY_BENCH_DEVICES_BYTES];
	int count;
};

static bool split(const char *list, struct items *items)
{
	items->count = 0;
	if (strlen(list) >= RY_BENCH_DEVICES_BYTES)
		return false;
	do {
		list += strspn(list, BLANKS);
		size_t span = strcspn(list, ","), length = span;
		while (length && strchr(BLANKS, list[length - 1]))
			length--;
		if (!length || *list == '-' || items->count == RY_BENCH_MAX_FUSED)
			return false;
		(void)snprintf(items->text[items->count++], RY_BENCH_DEVICES_BYTES, "%.*s",
			       (int)length, list);
		list += span + (list[span] == ',');
	} while (*list);
	return true;
}

bool ry_is_device_list(const char *list)
{
	struct items items;
	return split(list, &items);
}

static int describe(struct ry_side *side, int device, struct ry_nccl_properties_v12 *properties)
{
	if (ry_side_check(side, ry_net_properties(&side->plugin, device, properties),
			  "getProperties"))
		return -1;
	if (!properties->name)
		properties->name = "";
	return 0;
}

/* The device's number, or -1. */
static int find(struct ry_side *side, const char *item, int offered)
{
	uint64_t number;
	if (ry_parse_count(item, &number) == 0 && number < (uint64_t)offered)
		return (int)number;
	char names[RY_BENCH_ERROR_BYTES / 2] = "";
	for (int device = 0; device < offered; device++) {
		struct ry_nccl_properties_v12 properties;
		if (describe(side, device, &properties))
			return -1;
		size_t length = strlen(item);
		if (!strncmp(properties.name, item, length) &&
		    (!properties.name[length] ||
		     !strcmp(properties.name + length, RY_RDMA_NAME_SUFFIX)))
			return device;
		ry_text_add(names, sizeof(names), ", ", "%s", properties.name);
	}
	return ry_side_fail(side, "there is no device %s: the plugin offers %d%s%s", item, offered,
			    *names ? ": " : "", names);
}

static int take_listed(struct ry_side *side, const char *list, int offered,
		       struct ry_nccl_members_v12 *members)
{
	struct items items;
	if (!split(list, &items))
		return ry_side_fail(side, "'%s' is not a list of devices", list);
	for (int i = 0; i < items.count; i++) {
		int device = find(side, items.text[i], offered);
		if (device < 0)
			return -1;
		bool is_repeated = false;
		for (int earlier = 0; earlier < members->count; earlier++)
			is_repeated |= members->devices[earlier] == device;
		if (!is_repeated)
			members->devices[members->count++] = device;
	}
	return 0;
}

/* Their PCI paths differ at most in the function, which is the last digit. */
static bool are_ports_of_one_card(const char *first, const char *second)
{
	return first && second && *first && strlen(first) == strlen(second) &&
	       strncmp(first, second, strlen(first) - 1) == 0;
}

static int take_first_and_its_like(struct ry_side *side, int offered,
				   struct ry_nccl_members_v12 *members)
{
	struct ry_nccl_properties_v12 first, other;
	if (find(side, "0", offered) < 0 || describe(side, 0, &first))
		return -1;
	*members = (struct ry_nccl_members_v12){ .count = 1 };
	int most = ry_net_most_fused(&side->plugin);
	for (int device = 1; device < offered && members->count < most; device++) {
		if (describe(side, device, &other))
			return -1;
		if ((if_nametoindex(first.name) && if_nametoindex(other.name)) ||
		    are_ports_of_one_card(first.pci_path, other.pci_path))
			members->devices[members->count++] = device;
	}
	return 0;
}

static int fuse(struct ry_side *side, const struct ry_nccl_members_v12 *members, bool is_required)
{
	side->device = members->devices[0];
	if (members->count == 1)
		return 0;
	int most = ry_net_most_fused(&side->plugin), fused = 0;
	if (members->count > most)
		return ry_side_fail(side, "cannot fuse %d devices: this plugin, at ABI v%d, %s",
				    members->count, side->plugin.abi,
				    most > 1 ? "takes 4 at most" : "has no makeVDevice");
	ry_nccl_result result = ry_net_fuse(&side->plugin, members, &fused);
	if (result == RY_NCCL_SUCCESS)
		side->device = fused;
	return is_required ? ry_side_check(side, result, "makeVDevice") : 0;
}

int ry_side_choose_device(struct ry_side *side, const char *list, char name[RY_NAME_BYTES])
{
	int offered = 0;
	if (ry_side_check(side, ry_net_devices(&side->plugin, &offered), "devices"))
		return -1;
	struct ry_nccl_members_v12 members = { 0 };
	int error = *list ? take_listed(side, list, offered, &members)
			  : take_first_and_its_like(side, offered, &members);
	struct ry_nccl_properties_v12 properties;
	if (error || fuse(side, &members, *list))
		return -1;
	/* A fused device may bear the name of its first member alone. */
	*name = '\0';
	for (int i = 0; i < (side->device < offered ? 1 : members.count); i++) {
		if (describe(side, members.devices[i], &properties))
			return -1;
		ry_text_add(name, RY_NAME_BYTES, "+", "%s", properties.name);
	}
	return 0;
}
