#include "nccl/preflight.h"

#include "base/file.h"
#include "base/requirements.h"
#include "base/system.h"
#include "base/text.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAMES_MAX 160

int ry_lay_out_nics(const struct ry_nic_list *list, struct ry_layout *layout)
{
	struct ry_topo_nic *nics = ry_allocate(list->count * sizeof(*nics));
	if (!nics)
		return -ENOMEM;
	for (unsigned i = 0; i < list->count; i++) {
		const struct ry_nic *nic = &list->nics[i];
		nics[i] = (struct ry_topo_nic){ .name = nic->name,
						.pci_path = nic->pci_path,
						.guid = nic->guid,
						.port = nic->port,
						.speed_mbps = nic->speed_mbps };
	}
	int error = ry_layout_discover(layout, nics, list->count);
	free(nics);
	return error;
}

bool ry_requirements_are_unmet(uint64_t requirements, const struct ry_nic_list *list,
			       char finding[static RY_FINDING_MAX])
{
	const char *provider = list->nics[0].provider, *filter = getenv("FI_PROVIDER");
	if (!ry_requirements_allow(requirements, provider)) {
		const char *required = ry_required_provider(requirements);
		(void)snprintf(
			finding, RY_FINDING_MAX,
			"RAILYARD_REQUIRE asks for provider %s, but the best that libfabric "
			"offers%s%.60s is %s. Check that `fi_info -p %s` lists your NICs, and "
			"set FI_PROVIDER=%s.",
			required, filter ? " under FI_PROVIDER=" : "", filter ? filter : "",
			provider, required, required);
		return true;
	}
	if (list->count >= ry_required_rails(requirements))
		return false;
	char names[NAMES_MAX] = "";
	for (unsigned i = 0; i < list->count; i++)
		ry_text_add(names, sizeof(names), " ", "%s", list->nics[i].name);
	(void)snprintf(
		finding, RY_FINDING_MAX,
		"RAILYARD_REQUIRE asks for %u rails, but provider %s has %u (%s). Check that "
		"every link is up, and that RAILYARD_RAILS, NCCL_SOCKET_IFNAME and NCCL_IB_HCA "
		"leave none out.",
		ry_required_rails(requirements), provider, list->count, names);
	return true;
}

/* efa calls the domain of device rdmap0s0 "rdmap0s0-rdm". */
static bool is_listed(const struct ry_nic_list *list, const char *device)
{
	size_t length = strlen(device);
	for (const struct ry_nic *nic = list->nics; list->count && nic < list->nics + list->count;
	     nic++)
		if (!strncmp(nic->name, device, length) && strchr("-:", nic->name[length]))
			return true;
	return false;
}

static const char *provider_for(const char *folder)
{
	static const char *const drivers[][2] = { { "efa", "efa" }, { "hfi1", "opx" } };
	char link[PATH_MAX], target[PATH_MAX] = "";
	if (strstr(folder, "/class/cxi/"))
		return "cxi";
	(void)snprintf(link, sizeof(link), "%s/device/driver", folder);
	const char *driver = readlink(link, target, sizeof(target) - 1) > 0 ? basename(target) : "";
	for (size_t i = 0; i < sizeof(drivers) / sizeof(*drivers); i++)
		if (!strcmp(driver, drivers[i][0]))
			return drivers[i][1];
	return "verbs";
}

static bool link_is_down(const char *folder)
{
	char state[32];
	unsigned port = 1;
	for (; ry_read_line(state, sizeof(state), "%s/ports/%u/state", folder, port); port++)
		if (strstr(state, "ACTIVE"))
			return false;
	return port > 1;
}

/* A NIC whose driver is not loaded shows only on the PCI bus. */
static bool lacks_driver(const char *folder)
{
	static const char *const fabric_nics[] = { "*v00001D0Fd0000EFA?*", /* EFA */
						   "*v000017DBd00000501*", /* Slingshot */
						   "*bc02sc07*" /* InfiniBand */ };
	char alias[80], driver[PATH_MAX];
	bool fabric = false;
	ry_read_line(alias, sizeof(alias), "%s/modalias", folder);
	for (size_t i = 0; i < sizeof(fabric_nics) / sizeof(*fabric_nics); i++)
		fabric |= !fnmatch(fabric_nics[i], alias, 0);
	(void)snprintf(driver, sizeof(driver), "%s/driver", folder);
	return fabric && access(driver, F_OK);
}

struct unoffered {
	unsigned count;
	char names[NAMES_MAX];
	const char *provider; /* for the first NIC that is ready for use, or NULL */
	bool driverless;
};

static void consider(struct unoffered *found, const struct ry_nic_list *list, const char *folder)
{
	const char *device = basename(folder), *provider = provider_for(folder), *state = "";
	bool on_bus = strstr(folder, "/bus/pci/devices/");
	if (on_bus ? !lacks_driver(folder) : is_listed(list, device))
		return;
	if (!ry_nic_is_wanted(device, !on_bus && !strcmp(provider, "verbs")))
		return;
	if (on_bus)
		state = " (no driver)";
	else if (link_is_down(folder))
		state = " (link down)";
	else if (!found->provider)
		found->provider = provider;
	ry_text_add(found->names, sizeof(found->names), ", ", "%s%s", device, state);
	found->driverless |= on_bus;
	found->count++;
}

static void advise(const struct unoffered *found, char *remedy, size_t size)
{
	const char *filter = getenv("FI_PROVIDER"), *provider = found->provider;
	if (!provider)
		(void)snprintf(remedy, size, "%s",
			       found->driverless ? "Load the kernel driver" : "Bring the links up");
	else if (filter && !strcasestr(filter, provider) != (*filter == '^'))
		(void)snprintf(remedy, size, "FI_PROVIDER=%.40s rules out provider %s; unset it",
			       filter, provider);
	else
		(void)snprintf(remedy, size,
			       "See `FI_LOG_LEVEL=info fi_info -p %s`: libfabric must have that "
			       "provider, and this process needs %s%s",
			       provider, strcmp(provider, "cxi") ? "/dev/infiniband" : "/dev/cxi*",
			       strcmp(provider, "verbs") ? "" : " and an IP address on each NIC");
}

unsigned ry_find_unoffered_nics(const struct ry_nic_list *list, const char *sysfs,
				char finding[static RY_FINDING_MAX])
{
	char pattern[PATH_MAX], remedy[200];
	struct unoffered found = { 0 };
	glob_t folders = { 0 };
	(void)snprintf(pattern, sizeof(pattern),
		       "%s/{class/infiniband/*,class/cxi/cxi*,bus/pci/devices/*}", sysfs);
	(void)glob(pattern, GLOB_BRACE, NULL, &folders);
	for (size_t i = 0; i < folders.gl_pathc; i++)
		consider(&found, list, folders.gl_pathv[i]);
	globfree(&folders);
	if (!found.count)
		return 0;
	advise(&found, remedy, sizeof(remedy));
	(void)snprintf(finding, RY_FINDING_MAX,
		       "sysfs has fabric NICs that libfabric does not offer: %s. %s.", found.names,
		       remedy);
	return found.count;
}
