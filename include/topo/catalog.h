/* catalog.h: the NICs that a provider would list on an imported machine. */
#pragma once

#include "topo/layout.h"

/* Best first, and then NULL. */
extern const char *const ry_catalog_providers[];

/* Fills `nics`, which has room for one per part, and returns how many there are. Their speeds are
 * the best of each model. Their strings belong to the machine, whose parts get libfabric's names.
 */
unsigned ry_catalog_find(struct ry_machine *machine, const char *provider,
			 struct ry_topo_nic *nics);
