/* providers.h: the libfabric in this process, described for a person. */
#pragma once

#include <stddef.h>

/* The file that it was loaded from. */
const char *ry_fabric_file(void);

/* Names the providers that the plugin could use, as FI_PROVIDER allows. Returns 0, or -errno as
 * ry_offers_query does. `size` is at least 16. */
int ry_usable_providers(char *names, size_t size);
