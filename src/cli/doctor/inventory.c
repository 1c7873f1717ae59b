#include "cli/doctor/inventory.h"

#include <string.h>

#define ENDS(text) (memchr(text, '\0', sizeof(text)) != NULL)

bool ry_device_survives(const struct ry_inventory *inventory, unsigned rail, const bool *works)
{
	const struct ry_rail_entry *entry = &inventory->rails[rail];
	for (unsigned i = 0; i < inventory->count; i++)
		if (works[i] && ((int)i == entry->standby ||
				 strcmp(inventory->rails[i].device, entry->device) == 0))
			return true;
	return false;
}

bool ry_inventory_is_valid(const struct ry_inventory *inventory)
{
	if (!ENDS(inventory->host) || !ENDS(inventory->provider) ||
	    inventory->count > RY_INVENTORY_RAILS_MAX)
		return false;
	for (unsigned i = 0; i < inventory->count; i++) {
		const struct ry_rail_entry *rail = &inventory->rails[i];
		if (!ENDS(rail->name) || !ENDS(rail->device) || !ENDS(rail->address) ||
		    !ENDS(rail->subnet) || rail->link >= RY_LINK_STATES ||
		    rail->standby < RY_NO_NIC || rail->standby >= (int32_t)inventory->count)
			return false;
	}
	return true;
}
