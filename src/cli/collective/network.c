/* Reads the spec of a network, and makes the environment that has NCCL use it. */
#include "cli/collective/comparison.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "cli/collective/one_abi.h"
#include "cli/net_plugin.h"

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

/* Any other '@' belongs to a path. */
static void split_abi(struct ry_network *network, char *net)
{
	char *at = strrchr(net, '@');
	const char *number = at ? at + 1 + (at[1] == 'v' || at[1] == 'V') : "";
	if (!*number || number[strspn(number, "0123456789")])
		return;
	*at = '\0';
	network->abi = ry_read_count("net NET@ABI", number, RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST);
}

static void parse_net(struct ry_network *network, const char *net)
{
	const char *name = basename(net);
	network->has_tuner = ry_is_word(net, "railyard+tuner");
	if (network->has_tuner || ry_is_word(net, "railyard")) {
		network->kind = RY_NETWORK_RAILYARD;
		network->nccl_name = "Railyard";
		name = network->has_tuner ? "railyard+tuner" : "railyard";
	} else if (ry_is_word(net, "socket") || ry_is_word(net, "sockets")) {
		network->kind = RY_NETWORK_SOCKET;
		network->nccl_name = "Socket";
		name = "socket";
	} else if (strchr(net, '/') || strstr(net, ".so")) {
		network->kind = RY_NETWORK_PLUGIN;
		RY_PRINT(network->library, "%s", net);
	} else {
		RY_REFUSE(
			"--net '%s': '%s' is not railyard, railyard+tuner, socket or the path of a plugin. Write [LABEL=]NET[@ABI][,VAR=value]..., and give --net once for each network.",
			network->spec, net);
	}
	if (network->abi && network->kind == RY_NETWORK_SOCKET)
		RY_REFUSE("--net '%s': only a plugin has an ABI version", network->spec);
	if (!network->label[0] && network->abi)
		(void)snprintf(network->label, RY_LABEL_MAX, "%.40s@%d", name, (int)network->abi);
	else if (!network->label[0])
		(void)snprintf(network->label, RY_LABEL_MAX, "%.*s", RY_LABEL_MAX - 1, name);
}

void ry_network_parse(struct ry_network *network, const char *spec)
{
	*network = (struct ry_network){ .spec = spec };
	if (strlen(spec) >= sizeof(network->text))
		RY_REFUSE("--net '%.40s...' is too long", spec);
	RY_PRINT(network->text, "%s", spec + strspn(spec, SEPARATORS));
	char *net = network->text;
	for (char *item = split_item(net); item; item = split_item(item)) {
		if (network->setting_count == RY_NETWORK_SETTINGS_MAX)
			RY_REFUSE("--net takes at most %d settings", RY_NETWORK_SETTINGS_MAX);
		network->settings[network->setting_count++] = item;
	}
	size_t length = strcspn(net, "=/");
	if (net[length] == '=') {
		if (length >= RY_LABEL_MAX)
			RY_REFUSE("--net '%s': a label has at most %d bytes", spec,
				  RY_LABEL_MAX - 1);
		memcpy(network->label, net, length);
		net += length + 1;
	}
	split_abi(network, net);
	parse_net(network, net);
}

void ry_network_find_library(struct ry_network *network)
{
	if (network->kind == RY_NETWORK_SOCKET)
		return;
	const char *own = ry_net_own_library();
	struct ry_file_path wanted =
		ry_path("%s", *network->library || !own ? network->library : own);
	if (!*wanted.text)
		RY_DIE("cannot find " RY_OWN_LIBRARY
		       " beside this program; name it with --net PATH");
	if (!realpath(wanted.text, network->library))
		RY_DIE("cannot use the plugin '%s': %m", wanted.text);
	if (own)
		RY_PRINT(network->one_abi_library, "%.*s" RY_ONE_ABI_LIBRARY,
			 (int)(basename(own) - own), own);
	if (network->abi && access(network->one_abi_library, R_OK))
		RY_DIE("choosing an ABI version needs " RY_ONE_ABI_LIBRARY
		       " beside " RY_OWN_LIBRARY);
}

/* Only a network's own settings win over these. */
static const struct {
	const char *name, *value;
} required[] = {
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
	/* A job script's would send the ranks to that job's host. */
	{ "NCCL_COMM_ID", NULL },
	/* The user's is in the environment already, and would bring back what is unset here. */
	{ "NCCL_CONF_FILE", "/dev/null" },
};

static void set(const char *name, const char *value)
{
	if (value ? setenv(name, value, 1) : unsetenv(name))
		RY_DIE("cannot set %s: %m", name);
}

/* The user's own value wins. */
static void set_default(const char *name, const char *value)
{
	const char *own = getenv(name);
	if (!own || !*own)
		set(name, value);
}

static void select_network(const struct ry_network *network)
{
	const char *plugins[] = {
		[RY_NETWORK_RAILYARD] = "railyard",
		[RY_NETWORK_SOCKET] = "none",
		[RY_NETWORK_PLUGIN] = network->library,
	};
	set("NCCL_NET", network->nccl_name);
	set("NCCL_NET_PLUGIN", network->abi ? network->one_abi_library : plugins[network->kind]);
	if (network->abi) {
		set(RY_ONE_ABI_PLUGIN, network->library);
		set(RY_ONE_ABI_VERSION, ry_say("%d", (int)network->abi).text);
	}
	/* The tuner only takes channels away, so it goes with settings that suit large messages. */
	if (network->has_tuner) {
		set("NCCL_TUNER_PLUGIN", "railyard");
		set_default("NCCL_MIN_NCHANNELS", "4");
		set_default("NCCL_P2P_NET_CHUNKSIZE", "524288");
	}
}

void ry_network_set_environment(const struct ry_network *network, const struct ry_nccl_job *job)
{
	select_network(network);
	set_default("NCCL_SOCKET_IFNAME", "=lo");
	set_default("NCCL_RAS_ENABLE", "0"); /* Each copy of NCCL would listen on the same port. */
	if (network->kind == RY_NETWORK_RAILYARD && ry_job_is_one_sided(job) &&
	    access("/dev/gdrdrv", F_OK))
		set_default("RAILYARD_GIN", "staged");
	for (size_t i = 0; i < RY_COUNT(required); i++)
		set(required[i].name, required[i].value);
	/* REG prints a line for each use of a registered buffer, which takes time. */
	set("NCCL_DEBUG_SUBSYS",
	    job->registered || job->graphs ? "INIT,ENV,NET,REG" : "INIT,ENV,NET");
	for (size_t i = 0; i < network->setting_count; i++)
		if (putenv(network->settings[i]))
			RY_DIE("cannot set %s: %m", network->settings[i]);
	if (network->kind != RY_NETWORK_RAILYARD)
		return;
	/* Last, since a setting may replace the path. */
	const char *own = network->library, *others = getenv("LD_LIBRARY_PATH");
	char *path = ry_format("%.*s%s%s", (int)(strrchr(own, '/') - own), own,
			       others && *others ? ":" : "", others ? others : "");
	set("LD_LIBRARY_PATH", path);
	free(path);
}
