/* Who needs each entry of an address vector. Providers differ in how they count an address that is
 * inserted twice, and a new peer may have a dead one's, so each is inserted once. */
#include "base/system.h"
#include "ofi/internal.h"
#include "ofi/reach.h"

#include <stdlib.h>

struct hold {
	struct ry_map_node by_address, by_owner;
	struct ry_list link;
	struct ry_address address;
	fi_addr_t target;
};

int ry_endpoint_hold(struct ry_endpoint *endpoint, const void *owner,
		     const struct ry_address *address, uint64_t *target)
{
	uint64_t key = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
	for (unsigned i = 0; i < address->length; i++)
		key = (key ^ address->bytes[i]) * UINT64_C(0x100000001b3);
	const struct hold *other = ry_map_find(&endpoint->holds_by_address, key);
	if (other) {
		*target = other->target;
		if (other->by_owner.key == (uintptr_t)owner)
			return 0;
	}
	struct hold *hold = ry_allocate(sizeof(*hold));
	int error = !hold ? -ENOMEM : other ? 0 : ry_endpoint_resolve(endpoint, address, target);
	if (error) {
		free(hold);
		return error;
	}
	*hold = (struct hold){ .by_address.key = key,
			       .by_owner.key = (uintptr_t)owner,
			       .address = *address,
			       .target = *target };
	ry_map_add(&endpoint->holds_by_address, &hold->by_address);
	ry_map_add(&endpoint->holds_by_owner, &hold->by_owner);
	ry_list_append(&endpoint->holds, &hold->link);
	return 0;
}

void ry_endpoint_release(struct ry_endpoint *endpoint, const void *owner)
{
	for (void *node; (node = ry_map_find(&endpoint->holds_by_owner, (uintptr_t)owner));) {
		struct hold *hold = RY_OWNER(node, struct hold, by_owner);
		ry_map_remove(&endpoint->holds_by_address, &hold->by_address);
		ry_map_remove(&endpoint->holds_by_owner, &hold->by_owner);
		ry_list_unlink(&hold->link);
		bool last = !ry_map_find(&endpoint->holds_by_address, hold->by_address.key);
		ry_endpoint_hang_up(endpoint, &hold->address, last);
		if (last && endpoint->nic->fabric->quirks->removes_addresses)
			(void)fi_av_remove(endpoint->av, &hold->target, 1, 0);
		free(hold);
	}
}

void ry_holds_free(struct ry_endpoint *endpoint)
{
	RY_LIST_EACH (hold, &endpoint->holds, struct hold, link)
		free(hold);
	ry_map_destroy(&endpoint->holds_by_address);
	ry_map_destroy(&endpoint->holds_by_owner);
}
