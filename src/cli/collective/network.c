#include "cli/collective/network.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/net_plugin.h"

#define SEPARATORS ", \t\n"
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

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

static bool parse_net(struct ry_network *network, const char *net)
{
	const char *name = strrchr(net, '/') ? strrchr(net, '/') + 1 : net;
	if (ry_is_word(net, "railyard")) {
		network->kind = RY_NETWORK_RAILYARD;
		name = "railyard";
	} else if (ry_is_word(net, "socket") || ry_is_word(net, "sockets")) {
		network->kind = RY_NETWORK_SOCKET;
		name = "socket";
	} else if (strchr(net, '/') || strstr(net, ".so")) {
		network->kind = RY_NETWORK_PLUGIN;
		(void)snprintf(network->library, sizeof(network->library), "%s", net);
	} else {
		RY_WARN("--net '%s': '%s' is not railyard, socket or the path of a plugin. Write [LABEL=]NET[,VAR=value]..., and give --net once for each network.",
			network->spec, net);
		return false;
	}
	if (!network->label[0])
		(void)snprintf(network->label, RY_LABEL_MAX, "%.*s", RY_LABEL_MAX - 1, name);
	return true;
}

bool ry_network_parse(struct ry_network *network, const char *spec)
{
	*network = (struct ry_network){ .spec = spec };
	if (strlen(spec) >= sizeof(network->text)) {
		RY_WARN("--net '%.40s...' is too long", spec);
		return false;
	}
	(void)snprintf(network->text, sizeof(network->text), "%s", spec + strspn(spec, SEPARATORS));
	char *net = network->text;
	for (char *item = split_item(net); item; item = split_item(item)) {
		if (network->setting_count == RY_NETWORK_SETTINGS_MAX) {
			RY_WARN("--net takes at most %d settings", RY_NETWORK_SETTINGS_MAX);
			return false;
		}
		network->settings[network->setting_count++] = item;
	}
	size_t length = strcspn(net, "=/");
	if (net[length] == '=') {
		if (length >= RY_LABEL_MAX) {
			RY_WARN("--net '%s': a label has at most %d bytes", spec, RY_LABEL_MAX - 1);
			return false;
		}
		memcpy(network->label, net, length);
		net += length + 1;
	}
	return parse_net(network, net);
}

bool ry_network_find_library(struct ry_network *network)
{
	if (network->kind == RY_NETWORK_SOCKET)
		return true;
	char path[PATH_MAX];
	if (network->kind == RY_NETWORK_PLUGIN) {
		memcpy(path, network->library, sizeof(path));
	} else if (!ry_net_find_own_library(path)) {
		RY_WARN("cannot find libnccl-net-railyard.so beside this program; name it with --net PATH");
		return false;
	}
	if (realpath(path, network->library))
		return true;
	RY_WARN("cannot use the plugin '%s': %m", path);
	return false;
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
	{ "NCCL_DEBUG_SUBSYS", "INIT,ENV,NET" },
	{ "NCCL_DEBUG_FILE", "" },
	/* Loading a kernel, connecting or growing the GPU's stacks waits for running kernels. */
	{ "CUDA_MODULE_LOADING", "EAGER" },
	{ "NCCL_RUNTIME_CONNECT", "0" },
	{ "NCCL_SET_STACK_SIZE", "1" },
	{ "CUDA_DEVICE_MAX_CONNECTIONS", "32" },
	{ "CUDA_LAUNCH_BLOCKING", "0" },
	{ "NCCL_COMM_BLOCKING", "1" },
	/* NVLink between "hosts" would bypass the network. */
	{ "NCCL_MNNVL_ENABLE", "0" },
	{ "NCCL_HOSTID", "rank0" },
};

static int search_first(const char *library)
{
	const char *others = getenv("LD_LIBRARY_PATH");
	bool has_others = others && *others;
	char *path;
	if (asprintf(&path, "%.*s%s%s", (int)(strrchr(library, '/') - library), library,
		     has_others ? ":" : "", has_others ? others : "") < 0)
		return -1;
	int error = setenv("LD_LIBRARY_PATH", path, 1);
	free(path);
	return error;
}

static int select_network(const struct ry_network *network)
{
	if (network->kind == RY_NETWORK_PLUGIN)
		return setenv("NCCL_NET_PLUGIN", network->library, 1) || unsetenv("NCCL_NET");
	if (setenv("NCCL_NET", ry_network_name(network), 1))
		return -1;
	if (network->kind == RY_NETWORK_SOCKET)
		return setenv("NCCL_NET_PLUGIN", "none", 1);
	return setenv("NCCL_NET_PLUGIN", "railyard", 1) || search_first(network->library);
}

bool ry_network_set_environment(const struct ry_network *network)
{
	/* A job script's NCCL_COMM_ID would send the ranks to that job's host. */
	bool failed = unsetenv("NCCL_COMM_ID") || select_network(network);
	for (size_t i = 0; i < COUNT(defaults); i++) {
		const char *value = getenv(defaults[i].name);
		if (!value || !*value)
			failed |= setenv(defaults[i].name, defaults[i].value, 1) != 0;
	}
	for (size_t i = 0; i < COUNT(required); i++)
		failed |= setenv(required[i].name, required[i].value, 1) != 0;
	for (size_t i = 0; i < network->setting_count; i++)
		failed |= putenv(network->settings[i]) != 0;
	return !failed;
}
