/* The command line of `railyard bench nccl`. */
#include <string.h>
#include <strings.h>

#include "cli/collective/comparison.h"

#define DEFAULT_SIZES "8,32K,256K,2M,16M,128M"
#define SIZE_LIMIT (UINT64_C(4) << 30)

static const char help[] =
	"Usage: railyard bench nccl [OPTION]...\n\n"
	"Runs real NCCL collectives over several networks in turn, checks every element, and\n"
	"compares the times. Ranks are threads on this host, and talk over loopback unless\n"
	"NCCL_SOCKET_IFNAME names another interface.\n\n"
	"  --net SPEC       a network to run; repeatable (default: railyard, socket, railyard+tuner)\n"
	"                   SPEC is [LABEL=]NET[@ABI][,VAR=value]..., and NET is railyard,\n"
	"                   socket, the path of a plugin, or railyard+tuner, which adds\n"
	"                   NCCL_TUNER_PLUGIN=railyard, NCCL_MIN_NCHANNELS=4 and\n"
	"                   NCCL_P2P_NET_CHUNKSIZE=524288\n"
	"  --abi N          show NCCL only this version of each plugin, 6 to 12, as NET@N does\n"
	"  --register       register the buffers with NCCL, so that a NIC may use them directly\n"
	"  --graph          capture the collectives in CUDA graphs, and time their replays\n"
	"  --ranks N        ranks, 2 or more (default 2)\n"
	"  --gpus N         spread the ranks over N GPUs, or all (default 1)\n"
	"  --patterns LIST  all-reduce, barrier, all-gather, all-to-all, overlap (default, or all);\n"
	"                   and the one-sided put-signal, host-put, experts and packed-experts,\n"
	"                   which need nvcc and NCCL's headers. Socket does those with sends.\n"
	"  --kernels FILE   keep the compiled one-sided patterns there, or use those that are\n"
	"  --sizes LIST     bytes of result on each rank (default " DEFAULT_SIZES ")\n"
	"  --runs N         runs of each network, of which the median counts (default 5)\n"
	"  --duration TIME  how long to time each pattern and size in a run (default 100ms)\n"
	"  --timeout TIME   give up on a network after this long without progress (default 60s)\n"
	"  --nccl PATH      libnccl.so.2 or its folder (default: the loader's, then Python's)\n"
	"  --log-dir DIR    keep NCCL's log of each run there\n"
	"  --json           print JSON instead of tables\n\n"
	"Example: railyard bench nccl --net railyard --net tuned=socket,NCCL_SOCKET_NTHREADS=2\n";

/* all-reduce is also written AllReduce and all_reduce. */
static bool same_letters(const char *typed, const char *name)
{
	for (;; typed++, name++) {
		typed += strspn(typed, "-_ ");
		name += strspn(name, "-");
		if (!*name || strncasecmp(typed, name, 1) != 0)
			return !*name && !*typed;
	}
}

static bool label_is_taken(const struct ry_comparison *comparison, const char *label)
{
	for (size_t i = 0; i < comparison->contender_count; i++)
		if (strcmp(comparison->contenders[i].network.label, label) == 0)
			return true;
	return false;
}

static void add_contender(const struct ry_option *option, const char *spec)
{
	struct ry_comparison *comparison = option->target;
	if (comparison->contender_count == RY_CONTENDERS_MAX)
		RY_REFUSE("--net may be given at most %d times", RY_CONTENDERS_MAX);
	struct ry_network *network = &comparison->contenders[comparison->contender_count].network;
	ry_network_parse(network, spec);
	char *end = network->label + strnlen(network->label, RY_LABEL_MAX - sizeof("-99"));
	for (unsigned copy = 2; label_is_taken(comparison, network->label); copy++)
		(void)snprintf(end, sizeof("-99"), "-%u", copy % 100);
	comparison->contender_count++;
}

static void add_pattern(const struct ry_option *option, const char *text)
{
	bool known = false, *patterns = option->target;
	for (int i = 0; i < RY_PATTERNS; i++)
		if ((ry_is_word(text, "all") && !ry_is_one_sided(i)) ||
		    same_letters(text, ry_pattern_names[i]))
			known = patterns[i] = true;
	if (!known)
		RY_REFUSE(
			"--patterns takes all-reduce, barrier, all-gather, all-to-all, overlap, all, put-signal, host-put, experts or packed-experts, not '%s'",
			text);
}

static void read_gpus(const struct ry_option *option, const char *text)
{
	*(uint64_t *)option->target = RY_ALL_GPUS;
	if (!ry_is_word(text, "all"))
		ry_option_count(option, text);
}

static void list_cases(struct ry_nccl_job *job, const bool *patterns,
		       const struct ry_size_list *sizes)
{
	bool wants_all = !memchr(patterns, true, RY_PATTERNS);
	for (enum ry_pattern pattern = 0; pattern < RY_PATTERNS; pattern++) {
		if (wants_all ? ry_is_one_sided(pattern) : !patterns[pattern])
			continue;
		uint64_t only_size = pattern == RY_BARRIER ? RY_ELEMENT : 0;
		if (pattern >= RY_EXPERTS)
			only_size = RY_ELEMENT * RY_TOKENS * RY_TOKEN_ELEMENTS;
		for (size_t i = 0; i < (only_size ? 1 : sizes->count); i++)
			job->cases[job->case_count++] =
				(struct ry_nccl_case){ pattern,
						       only_size ? only_size : sizes->bytes[i] };
	}
	if (ry_job_is_one_sided(job) && (job->graphs || job->registered))
		RY_REFUSE("the one-sided patterns take neither --graph nor --register");
	if ((patterns[RY_PUT_SIGNAL] || patterns[RY_HOST_PUT]) && job->ranks % 2)
		RY_REFUSE("put-signal and host-put run in pairs, so --ranks must be even");
}

void ry_comparison_read_options(struct ry_comparison *comparison, int argc, char **argv)
{
	static const char *const default_networks[] = { "railyard", "socket", "railyard+tuner" };
	struct ry_nccl_job *job = &comparison->job;
	job->duration = 100 * RY_MS;
	comparison->timeout = 60 * RY_SECOND;
	uint64_t ranks = 2, gpus = 1, runs = 5, abi = 0;
	bool patterns[RY_PATTERNS] = { false };
	struct ry_size_list sizes = { 0 };
	const struct ry_option net_option = { "net", comparison, .read = add_contender };
	const struct ry_option sizes_option = { "sizes",    &sizes,	ry_option_add_size,
						RY_ELEMENT, SIZE_LIMIT, .is_list = true };
	const struct ry_option options[] = {
		net_option,
		sizes_option,
		{ "abi", &abi, .read = ry_option_abi },
		{ "register", .target = &job->registered },
		{ "graph", .target = &job->graphs },
		{ "ranks", &ranks, ry_option_count, 2, .most = RY_RANKS_MAX },
		{ "gpus", &gpus, read_gpus, 1, .most = RY_RANKS_MAX },
		{ "patterns", patterns, add_pattern, .is_list = true },
		{ "runs", &runs, ry_option_count, 1, .most = RY_RUNS_MAX },
		{ "duration", &job->duration, .read = ry_option_time },
		{ "timeout", &comparison->timeout, .read = ry_option_time },
		{ "nccl", &comparison->nccl_wanted, .read = ry_option_text },
		{ "kernels", &comparison->kernels_wanted, .read = ry_option_text },
		{ "log-dir", &comparison->log_folder, .read = ry_option_text },
		{ "json", .target = &comparison->json },
		{ 0 },
	};
	ry_read_options("bench nccl", argc, argv, options, help);
	job->ranks = (int)ranks;
	job->gpus = (int)gpus;
	comparison->runs = (int)runs;
	if (gpus > ranks)
		RY_REFUSE("%d ranks cannot use %d GPUs; raise --ranks", job->ranks, job->gpus);
	if (!sizes.count)
		ry_read_option(&sizes_option, DEFAULT_SIZES);
	list_cases(job, patterns, &sizes);
	bool has_networks = comparison->contender_count;
	for (size_t i = 0; !has_networks && i < RY_COUNT(default_networks); i++)
		add_contender(&net_option, default_networks[i]);
	for (size_t i = 0; i < comparison->contender_count; i++) {
		struct ry_network *network = &comparison->contenders[i].network;
		if (!network->abi && network->kind != RY_NETWORK_SOCKET)
			network->abi = abi;
	}
}
