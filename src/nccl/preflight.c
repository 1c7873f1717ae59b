/* Compares what sysfs shows, what libfabric offers and what the user has asked for. */
#include "nccl/preflight.h"

#include "base/file.h"
#include "base/nccl_variables.h"
#include "base/settings.h"
#include "base/system.h"
#include "nccl/platform.h"
#include "ofi/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAMES_MAX 160
#define NO_FINDING ((struct ry_words){ "" })

/* Job scripts have aws-ofi-nccl's names there. */
const char *ry_requested_name(void)
{
	static const char *const names[] = { "Railyard", "Libfabric", "OFI", "AWS Libfabric" };
	const char *wanted = getenv("NCCL_NET");
	for (size_t i = 0; wanted && i < sizeof(names) / sizeof(*names); i++)
		if (!strcasecmp(wanted, names[i]))
			return names[i];
	return NULL;
}

/* FI_PROVIDER=^psm3 asks for nothing: sites set such values for MPI. */
static bool is_requested(void)
{
	const char *providers = getenv("FI_PROVIDER");
	char rails[8];
	uint64_t requirements;
	return ry_requested_name() || (providers && *providers && *providers != '^') ||
	       ry_setting_text("RAILYARD_RAILS", environ, rails, sizeof(rails)) ||
	       (ry_requirements_parse(ry_variable_text("RAILYARD_REQUIRE", environ),
				      &requirements) &&
		ry_required_provider(requirements));
}

/* A container often sees the host's sysfs, but has not been given the device files. */
static bool may_open(const char *folder)
{
	glob_t nodes = { 0 };
	bool allowed =
		glob(ry_path("%s/device/infiniband_verbs/uverbs*", folder).text, 0, NULL, &nodes);
	for (size_t i = 0; i < nodes.gl_pathc; i++)
		allowed |= !access(ry_path("/dev/infiniband/%s", basename(nodes.gl_pathv[i])).text,
				   R_OK | W_OK);
	globfree(&nodes);
	return allowed;
}

/* NCCL takes the active InfiniBand and Ethernet ports that NCCL_IB_HCA allows. */
static bool nccl_would_use(const char *folder)
{
	struct ry_name_list adapters = ry_name_list_parse(getenv("NCCL_IB_HCA"));
	char state[32], layer[32];
	for (int port = 1; ry_read_line(state, sizeof(state), "%s/ports/%d/state", folder, port);
	     port++) {
		ry_read_line(layer, sizeof(layer), "%s/ports/%d/link_layer", folder, port);
		if (!strcmp(state, "4: ACTIVE") && strcmp(layer, "Unknown") != 0 &&
		    ry_name_list_takes(&adapters, basename(folder), port))
			return may_open(folder);
	}
	return false;
}

static bool has_libibverbs(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_LOCAL);
	if (library)
		(void)dlclose(library);
	(void)dlerror(); /* The application's next error is its own. */
	return library;
}

struct ry_words ry_find_reason_to_defer(const char *sysfs)
{
	char names[NAMES_MAX] = "";
	struct ry_platform platform;
	glob_t folders = { 0 };
	ry_platform_read(&platform, sysfs);
	/* An EFA host may have a ConnectX too, which only manages NVLink. */
	if (platform.fabric || is_requested() || ry_nccl_number("NCCL_IB_DISABLE", 0))
		return NO_FINDING;
	(void)glob(ry_path("%s/class/infiniband/*", sysfs).text, 0, NULL, &folders);
	for (size_t i = 0; i < folders.gl_pathc; i++)
		if (nccl_would_use(folders.gl_pathv[i]))
			ry_text_add(names, sizeof(names), ", ", "%s",
				    basename(folders.gl_pathv[i]));
	globfree(&folders);
	if (!*names || !has_libibverbs())
		return NO_FINDING;
	return ry_phrase(
		"Railyard stands aside, because NCCL's own IB transport can use %s and is "
		"likely to be faster. To use Railyard all the same, set NCCL_NET=Railyard.",
		names);
}

/* verbs leaves these to the RDMA connection manager, and libfabric has no option for any of them.
 * FI_VERBS_GID_IDX is only for datagram endpoints. */
struct ry_words ry_find_ignored_ib_variables(const char *provider)
{
	static const char *const variables[][2] = {
		{ "NCCL_IB_GID_INDEX", "the GID follows the NIC's IP address and cma_roce_mode" },
		{ "NCCL_IB_TC", "set the class on each host with cma_roce_tos" },
		{ "NCCL_IB_SL", "the subnet manager or that class gives the service level" },
		{ "NCCL_IB_TIMEOUT", "the timeout follows from the route" },
	};
	char list[340] = "";
	bool verbs = !strncmp(provider, "verbs", strlen("verbs"));
	if (!verbs && strcmp(provider, "psm3") != 0)
		return NO_FINDING;
	for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
		if (ry_nccl_number(variables[i][0], -1) >= 0)
			ry_text_add(list, sizeof(list), ", ", "%s (%s)", variables[i][0],
				    verbs ? variables[i][1] : "see its PSM3_* variables");
	if (!*list)
		return NO_FINDING;
	return ry_phrase(
		"provider %.40s cannot follow %s. If the network needs these, leave it to NCCL's "
		"own transport with NCCL_NET=IB.",
		provider, list);
}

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

struct ry_words ry_find_unmet_requirement(uint64_t requirements, const struct ry_nic_list *list)
{
	const char *provider = list->nics[0].provider, *filter = getenv("FI_PROVIDER");
	const char *required = ry_required_provider(requirements);
	if (!ry_requirements_allow(requirements, provider))
		return ry_phrase(
			"RAILYARD_REQUIRE asks for provider %s, but the best that libfabric "
			"offers%s%.60s is %s. Check that `fi_info -p %s` lists your NICs, and "
			"set FI_PROVIDER=%s.",
			required, filter ? " under FI_PROVIDER=" : "", filter ? filter : "",
			provider, required, required);
	if (list->count >= ry_required_rails(requirements))
		return NO_FINDING;
	char names[NAMES_MAX] = "";
	for (unsigned i = 0; i < list->count; i++)
		ry_text_add(names, sizeof(names), " ", "%s", list->nics[i].name);
	return ry_phrase(
		"RAILYARD_REQUIRE asks for %u rails, but provider %s has %u (%s). Check that "
		"every link is up, and that RAILYARD_RAILS, NCCL_SOCKET_IFNAME and NCCL_IB_HCA "
		"leave none out.",
		ry_required_rails(requirements), provider, list->count, names);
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
	struct ry_file_path driver = ry_path("%s/device/driver", folder);
	if (strstr(folder, "/class/cxi/"))
		return "cxi";
	if (ry_links_to(driver.text, "efa"))
		return "efa";
	return ry_links_to(driver.text, "hfi1") ? "opx" : "verbs";
}

/* An EFA, Slingshot or InfiniBand NIC whose driver is not loaded shows only on the PCI bus. */
static bool lacks_driver(const char *folder)
{
	char alias[80];
	ry_read_line(alias, sizeof(alias), "%s/modalias", folder);
	return !fnmatch("*@(v00001D0Fd0000EFA?|v000017DBd00000501|bc02sc07)*", alias,
			FNM_EXTMATCH) &&
	       access(ry_path("%s/driver", folder).text, F_OK);
}

struct unoffered {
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
	else if (ry_count_paths(ry_path("%s/ports/1/state", folder).text) &&
		 !ry_first_active_port(folder))
		state = " (link down)";
	else if (!found->provider)
		found->provider = provider;
	ry_text_add(found->names, sizeof(found->names), ", ", "%s%s", device, state);
	found->driverless |= on_bus;
}

static struct ry_words say_remedy(const struct unoffered *found)
{
	const char *filter = getenv("FI_PROVIDER"), *provider = found->provider;
	if (!provider)
		return ry_phrase(found->driverless ? "Load the kernel driver"
						   : "Bring the links up");
	if (!ry_provider_is_admitted(provider))
		return ry_phrase("FI_PROVIDER=%.40s rules out provider %s; unset it", filter,
				 provider);
	if (ry_fabric_library()->is_bundled)
		return ry_phrase(
			"Install a libfabric that has provider %s. The bundled one is in use: %.260s",
			provider, ry_fabric_library()->passed_over);
	return ry_phrase("See `FI_LOG_LEVEL=info fi_info -p %s`: libfabric must have that "
			 "provider, and this process needs %s%s",
			 provider, strcmp(provider, "cxi") ? "/dev/infiniband" : "/dev/cxi*",
			 strcmp(provider, "verbs") ? "" : " and an IP address on each NIC");
}

struct ry_words ry_find_unoffered_nics(const struct ry_nic_list *list, const char *sysfs)
{
	struct unoffered found = { .names = "" };
	glob_t folders = { 0 };
	(void)glob(ry_path("%s/{class/infiniband/*,class/cxi/cxi*,bus/pci/devices/*}", sysfs).text,
		   GLOB_BRACE, NULL, &folders);
	for (size_t i = 0; i < folders.gl_pathc; i++)
		consider(&found, list, folders.gl_pathv[i]);
	globfree(&folders);
	if (!*found.names)
		return NO_FINDING;
	return ry_phrase("sysfs has fabric NICs that libfabric does not offer: %s. %s.",
			 found.names, say_remedy(&found).text);
}
