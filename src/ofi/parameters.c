/* Asks libfabric about its variables. */
#include "ofi/parameters.h"

#include "base/parse.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <string.h>

/* libfabric defines FI_PROVIDER, like its other variables, as it starts. */
bool ry_fabric_is_started(void)
{
	char *value;
	return fi_param_get_str(NULL, "provider", &value) != -FI_ENOENT;
}

bool ry_fabric_switch_is(const char *variable, bool value)
{
	struct fi_param *parameters;
	int count;
	if (fi_getparams(&parameters, &count))
		return false;
	bool found = false, on;
	for (const struct fi_param *row = parameters; row < parameters + count; row++)
		found |= !strcmp(row->name, variable) && row->value &&
			 !ry_parse_bool(row->value, &on) && on == value;
	fi_freeparams(parameters);
	return found;
}
