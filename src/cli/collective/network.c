/* Reads the spec of a network, and makes the environment that has NCCL use it. */
#include "cli/collective/network.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"
#include "cli/arguments.h"
#include "cli/collective/one_abi.h"
#include "cli/net_plugin.h"
#include "cli/output.h"

#define SEPARATORS ", \t\n"

static bool starts_setting(const char *text)
{
	const char *at = text;
	while (isalnum((unsigned char)*at) || *at == '_')
		at++;
	return at > text && *at == '=' && !isdigit((unsigned char)*text);
}

/* Ends the item at `text` and returns the next, or NULL. Values have commas of their own
 * (NCCL_PROTO=LL,Simple), so a separator counts only before "VAR=" or the end. */
static char *split_item(char *text)
{
	for (char *at = strpbrk(text, SEPARATORS); at; at = strpbrk(at + 1, SEPARATORS)) {
		char *next = at + strspn(at, SEPARATORS);
		if (!*next || starts_setting(next)) {
			*at = '\0';
			return *next ? next : NULL;
		}
	}
	return NULL;
}

static const char *skip_v(const char *text)
{
	return text + (tolower((unsigned char)*text) == 'v');
}

bool ry_network_parse_abi(const char *text, int *abi)
{
	uint64_t value;
	if (ry_parse_count(skip_v(text), &value) || value < RY_NET_ABI_OLDEST ||
	    value > RY_NET_ABI_NEWEST)
		return RY_REFUSE("an ABI version is a number from %d to %d, not '%s'",
				 RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST, text);
	*abi = (int)value;
	return true;
}

/* Any other '@' belongs to a path. */
static bool split_abi(struct ry_network *network, char *net)
{
	char *at = strrchr(net, '@');
	const char *number = at ? skip_v(at + 1) : "";
	if (!*number || number[strspn(number, "0123456789")])
		return true;
	*at = '\0';
	return ry_network_parse_abi(at + 1, &network->abi);
}

static bool parse_net(struct ry_network *network, const char *net)
{
	const char *name = strrchr(net, '/') ? strrchr(net, '/') + 1 : net;
	network->has_tuner = ry_is_word(net, "railyard+tuner");
	if (network->has_tuner || ry_is_word(net, "railyard")) {
		network->kind = RY_NETWORK_RAILYARD;
		name = network->has_tuner ? "railyard+tuner" : "railyard";
	} else if (ry_is_word(net, "socket") || ry_is_word(net, "sockets")) {
		network->kind = RY_NETWORK_SOCKET;
		name = "socket";
	} else if (strchr(net, '/') || strstr(net, ".so")) {
		network->kind = RY_NETWORK_PLUGIN;
		RY_PRINT(network->library, "%s", net);
	} else {
		RY_WARN("--net '%s': '%s' is not railyard, railyard+tuner, socket or the path of a plugin. Write [LABEL=]NET[@ABI][,VAR=value]..., and give --net once for each network.",
			network->spec, net);
		return false;
	}
	if (network->abi && network->kind == RY_NETWORK_SOCKET)
		return RY_REFUSE("--net '%s': only a plugin has an ABI version", network->spec);
	if (!network->label[0] && network->abi)
		(void)snprintf(network->label, RY_LABEL_MAX, "%.40s@%d", name, network->abi);
	else if (!network->label[0])
		(void)snprintf(network->label, RY_LABEL_MAX, "%.*s", RY_LABEL_MAX - 1, name);
	return true;
}

bool ry_network_parse(struct ry_network *network, const char *spec)
{
	*network = (struct ry_network){ .spec = spec };
	if (strlen(spec) >= sizeof(network->text))
		return RY_REFUSE("--net '%.40s...' is too long", spec);
	RY_PRINT(network->text, "%s", spec + strspn(spec, SEPARATORS));
	char *net = network->text;
	for (char *item = split_item(net); item; item = split_item(item)) {
		if (network->setting_count == RY_NETWORK_SETTINGS_MAX)
			return RY_REFUSE("--net takes at most %d settings",
					 RY_NETWORK_SETTINGS_MAX);
		network->settings[network->setting_count++] = item;
	}
	size_t length = strcspn(net, "=/");
	if (net[length] == '=') {
		if (length >= RY_LABEL_MAX)
			return RY_REFUSE("--net '%s': a label has at most %d bytes", spec,
					 RY_LABEL_MAX - 1);
		memcpy(network->label, net, length);
		net += length + 1;
	}
	return split_abi(network, net) && parse_net(network, net);
}

static bool find_one_abi_library(char path[PATH_MAX])
{
	if (ry_net_find_own_library(path)) {
		char *name = strrchr(path, '/') + 1;
		(void)snprintf(name, (size_t)(path + PATH_MAX - name), RY_ONE_ABI_LIBRARY);
		if (access(path, R_OK) == 0)
			return true;
	}
	return RY_REFUSE("choosing an ABI version needs " RY_ONE_ABI_LIBRARY
			 " beside libnccl-net-railyard.so");
}

bool ry_network_find_library(struct ry_network *network)
{
	if (network->kind == RY_NETWORK_SOCKET)
		return true;
	char path[PATH_MAX];
	if (network->kind == RY_NETWORK_PLUGIN) {
		memcpy(path, network->library, sizeof(path));
	} else if (!ry_net_find_own_library(path))
		return RY_REFUSE(
			"cannot find libnccl-net-railyard.so beside this program; name it with --net PATH");
	if (realpath(path, network->library))
		return !network->abi || find_one_abi_library(network->one_abi_library);
	return RY_REFUSE("cannot use the plugin '%s': %m", path);
}

const char *ry_network_name(const struct ry_network *network)
{
	if (network->kind == RY_NETWORK_PLUGIN)
		return NULL;
	return network->kind == RY_NETWORK_RAILYARD ? "Railyard" : "Socket";
}

struct variable {
	const char *name, *value;
};

/* The user's own values win over these. */
static const struct variable defaults[] = {
	{ "NCCL_SOCKET_IFNAME", "=lo" },
	/* Each copy of NCCL would listen on the same port. */
	{ "NCCL_RAS_ENABLE", "0" },
};

/* Only a network's own settings win over these. */
static const struct variable required[] = {
	/* The log is the evidence of which network ran. */
	{ "NCCL_DEBUG", "INFO" },
	{ "NCCL_DEBUG_FILE", "" },
	/* Loading a kernel, connecting or growing the GPU's stacks waits for running kernels. */
	{ "CUDA_MODULE_LOADING", "EAGER" },
	{ "NCCL_RUNTIME_CONNECT", "0" },
	{ "NCCL_SET_STACK_SIZE", "1" },
	{ "CUDA_DEVICE_MAX_CONNECTIONS", "32" },
	{ "CUDA_LAUNCH_BLOCKING", "0" },
	{ "NCCL_COMM_BLOCKING", "1" },
	/* It gives a graph branches, which CUDA may queue behind another rank's kernel. */
	{ "NCCL_GRAPH_MIXING_SUPPORT", "0" },
	/* NVLink between "hosts" would bypass the network. */
	{ "NCCL_MNNVL_ENABLE", "0" },
	{ "NCCL_HOSTID", "rank0" },
	/* The user's file is in the environment already, and would bring back what is unset here.
	 */
	{ "NCCL_CONF_FILE", "/dev/null" },
};

static int search_first(const char *library)
{
	const char *others = getenv("LD_LIBRARY_PATH");
	bool has_others = others && *others;
	char *path = ry_format("%.*s%s%s", (int)(strrchr(library, '/') - library), library,
			       has_others ? ":" : "", has_others ? others : "");
	int error = setenv("LD_LIBRARY_PATH", path, 1);
	free(path);
	return error;
}

static int select_network(const struct ry_network *network)
{
	static const char *const plugins[] = {
		[RY_NETWORK_RAILYARD] = "railyard",
		[RY_NETWORK_SOCKET] = "none",
	};
	const char *name = ry_network_name(network);
	if (name ? setenv("NCCL_NET", name, 1) : unsetenv("NCCL_NET"))
		return -1;
	/* The tuner only takes channels away, so it goes with settings that suit large messages. */
	if (network->has_tuner &&
	    (setenv("NCCL_TUNER_PLUGIN", "railyard", 1) || setenv("NCCL_MIN_NCHANNELS", "4", 0) ||
	     setenv("NCCL_P2P_NET_CHUNKSIZE", "524288", 0)))
		return -1;
	if (!network->abi)
		return setenv("NCCL_NET_PLUGIN", name ? plugins[network->kind] : network->library,
			      1);
	char version[16];
	RY_PRINT(version, "%d", network->abi);
	return setenv("NCCL_NET_PLUGIN", network->one_abi_library, 1) ||
	       setenv(RY_ONE_ABI_PLUGIN, network->library, 1) ||
	       setenv(RY_ONE_ABI_VERSION, version, 1);
}

bool ry_network_set_environment(const struct ry_network *network, const struct ry_nccl_job *job)
{
	/* A job script's NCCL_COMM_ID would send the ranks to that job's host. */
	bool failed = unsetenv("NCCL_COMM_ID") || select_network(network);
	for (size_t i = 0; i < RY_COUNT(defaults); i++) {
		const char *value = getenv(defaults[i].name);
		if (!value || !*value)
			failed |= setenv(defaults[i].name, defaults[i].value, 1) != 0;
	}
	for (size_t i = 0; i < RY_COUNT(required); i++)
		failed |= setenv(required[i].name, required[i].value, 1) != 0;
	/* REG prints a line for each use of a registered buffer, which takes time. */
	bool registers = job->registered || job->graphs;
	failed |= setenv("NCCL_DEBUG_SUBSYS", registers ? "INIT,ENV,NET,REG" : "INIT,ENV,NET", 1) !=
		  0;
	for (size_t i = 0; i < network->setting_count; i++)
		failed |= putenv(network->settings[i]) != 0;
	if (network->kind == RY_NETWORK_RAILYARD) /* Last, since a setting may replace the path. */
		failed |= search_first(network->library) != 0;
	return !failed;
}
