/* Queries on the tree of parts. */
#include "topo/machine.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void ry_machine_free(struct ry_machine *machine)
{
	free(machine->parts);
	*machine = (struct ry_machine){ 0 };
}

const char *ry_pci_text(int64_t address, char text[RY_PCI_TEXT_MAX])
{
	(void)snprintf(text, RY_PCI_TEXT_MAX, "%04x:%02x:%02x.%x", (unsigned)(address >> 16),
		       (unsigned)(address >> 8 & 0xff), (unsigned)(address >> 3 & 0x1f),
		       (unsigned)(address & 7));
	return text;
}

int ry_machine_find_adapter(const struct ry_machine *machine, const char *pci_path)
{
	if (!pci_path)
		return RY_NO_PART;
	const char *slash = strrchr(pci_path, '/');
	for (unsigned i = 0; i < machine->count; i++)
		if (machine->parts[i].kind == RY_PART_ADAPTER &&
		    !strcasecmp(slash ? slash + 1 : pci_path, machine->parts[i].address))
			return (int)i;
	return RY_NO_PART;
}

bool ry_part_is_within(const struct ry_machine *machine, int part, int top)
{
	return top != RY_NO_PART && ry_parts_meet(machine, part, top) == top;
}

uint64_t ry_part_gpus(const struct ry_machine *machine, int part)
{
	uint64_t gpus = 0;
	for (unsigned gpu = 0; gpu < machine->gpu_count; gpu++)
		if (ry_part_is_within(machine, machine->gpus[gpu], part))
			gpus |= RY_BIT(gpu);
	return gpus;
}

int ry_parts_meet(const struct ry_machine *machine, int a, int b)
{
	if (a == RY_NO_PART || b == RY_NO_PART)
		return RY_NO_PART;
	while (a != b) {
		int *later = a > b ? &a : &b;
		*later = machine->parts[*later].parent;
	}
	return a;
}
