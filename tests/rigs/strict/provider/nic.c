/* The fid_nic of an fi_info, which libfabric copies and frees through its ops. */
#include "rigs/strict/provider/objects.h"

#include <stdio.h>
#include <stdlib.h>

/* No machine has this PCI domain, so a rail is never mistaken for a real device. */
#define PCI_DOMAIN 0x5717

struct nic {
	struct fid_nic fid;
	const struct strict_personality *is;
	unsigned rail;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	char name[32];
};

static int nic_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	const struct nic *nic = (struct nic *)fid;
	if (command != FI_DUP)
		return -FI_ENOSYS;
	*(struct fid_nic **)argument = strict_nic_new(nic->is, nic->rail);
	return 0;
}

static struct fi_ops nic_ops = { .size = sizeof(nic_ops),
				 .close = nic_close,
				 .control = nic_control };

struct fid_nic *strict_nic_new(const struct strict_personality *is, unsigned rail)
{
	struct nic *nic = strict_allocate(sizeof(*nic));
	*nic = (struct nic){
		.fid = { .fid.ops = &nic_ops,
			 .device_attr = &nic->device,
			 .bus_attr = &nic->bus,
			 .link_attr = &nic->link },
		.is = is,
		.rail = rail,
		.device.name = nic->name,
		.bus = { FI_BUS_PCI,
			 .attr.pci = { .domain_id = PCI_DOMAIN, .bus_id = (uint8_t)(rail + 1) } },
		.link = { .speed = is->bits_per_second, .state = FI_LINK_UP },
	};
	(void)snprintf(nic->name, sizeof(nic->name), "%s%u", is->domain_prefix, rail);
	return &nic->fid;
}
