#include <getopt.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"
#include "cli/arguments.h"
#include "cli/collective/comparison.h"

#define DEFAULT_SIZES "8,32K,256K,2M,16M,128M"
#define LONGEST_TIME (24 * 3600 * RY_SECOND)
#define SIZE_LIMIT (UINT64_C(4) << 30)

void ry_comparison_print_help(void)
{
	(void)fputs(
		"Usage: railyard bench nccl [OPTION]...\n\n"
		"Runs real NCCL collectives over several networks in turn, checks every element, and\n"
		"compares the times. Ranks are threads on this host, and talk over loopback unless\n"
		"NCCL_SOCKET_IFNAME names another interface.\n\n"
		"  --net SPEC       a network to run; repeat it (default: railyard, then socket)\n"
		"                   SPEC is [LABEL=]NET[@ABI][,VAR=value]..., and NET is railyard,\n"
		"                   socket or the path of a plugin\n"
		"  --abi N          show NCCL only this version of each plugin, 6 to 12, as NET@N does\n"
		"  --register       register the buffers with NCCL, so that a NIC may use them directly\n"
		"  --graph          capture the collectives in CUDA graphs, and time their replays\n"
		"  --ranks N        ranks, 2 or more (default 2)\n"
		"  --gpus N         spread the ranks over N GPUs, or all (default 1)\n"
		"  --patterns LIST  all-reduce, barrier, all-gather, all-to-all, overlap (default all)\n"
		"  --sizes LIST     bytes of result on each rank (default " DEFAULT_SIZES ")\n"
		"  --runs N         runs of each network, of which the median counts (default 5)\n"
		"  --duration TIME  how long to time each pattern and size in a run (default 100ms)\n"
		"  --timeout TIME   give up on a network after this long without progress (default 60s)\n"
		"  --nccl PATH      libnccl.so.2 or its folder (default: the loader's, then Python's)\n"
		"  --log-dir DIR    keep NCCL's log of each run there\n"
		"  --json           print JSON instead of tables\n\n"
		"Example: railyard bench nccl --net railyard --net tuned=socket,NCCL_SOCKET_NTHREADS=2\n",
		stdout);
}

struct selection {
	bool patterns[RY_PATTERNS];
	uint64_t sizes[RY_SIZES_MAX];
	size_t size_count;
};

static bool read_count(const char *option, const char *text, int least, int most, int *out)
{
	uint64_t value;
	if (!ry_read_count(option, text, least, most, &value))
		return false;
	*out = (int)value;
	return true;
}

static bool add_size(struct selection *selection, const char *text)
{
	uint64_t size;
	if (!ry_read_size("sizes", text, RY_ELEMENT, SIZE_LIMIT, &size))
		return false;
	for (size_t i = 0; i < selection->size_count; i++)
		if (selection->sizes[i] == size)
			return true;
	if (selection->size_count == RY_SIZES_MAX) {
		RY_WARN("--sizes takes at most %d sizes", RY_SIZES_MAX);
		return false;
	}
	selection->sizes[selection->size_count++] = size;
	return true;
}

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

static bool add_pattern(struct selection *selection, const char *text)
{
	bool known = false;
	for (int i = 0; i < RY_PATTERNS; i++)
		if (ry_is_word(text, "all") || same_letters(text, ry_pattern_names[i]))
			known = selection->patterns[i] = true;
	if (!known)
		RY_WARN("--patterns takes all-reduce, barrier, all-gather, all-to-all, overlap or all, not '%s'",
			text);
	return known;
}

static bool read_list(struct selection *selection, const char *list,
		      bool (*add)(struct selection *, const char *))
{
	do {
		char item[64];
		int length = (int)strcspn(list, ",");
		(void)snprintf(item, sizeof(item), "%.*s", length, list);
		if (!add(selection, item))
			return false;
		list += length + (list[length] == ',');
	} while (*list);
	return true;
}

static bool label_is_taken(const struct ry_comparison *comparison, const char *label)
{
	for (size_t i = 0; i < comparison->contender_count; i++)
		if (strcmp(comparison->contenders[i].network.label, label) == 0)
			return true;
	return false;
}

static bool add_contender(struct ry_comparison *comparison, const char *spec)
{
	if (comparison->contender_count == RY_CONTENDERS_MAX) {
		RY_WARN("--net may be given at most %d times", RY_CONTENDERS_MAX);
		return false;
	}
	struct ry_network *network = &comparison->contenders[comparison->contender_count].network;
	if (!ry_network_parse(network, spec))
		return false;
	char *end = network->label + strnlen(network->label, RY_LABEL_MAX - sizeof("-99"));
	for (unsigned copy = 2; label_is_taken(comparison, network->label); copy++)
		(void)snprintf(end, sizeof("-99"), "-%u", copy % 100);
	comparison->contender_count++;
	return true;
}

static const struct option options[] = {
	{ "net", required_argument, NULL, 'n' },      { "abi", required_argument, NULL, 'a' },
	{ "register", no_argument, NULL, 'u' },	      { "graph", no_argument, NULL, 'G' },
	{ "ranks", required_argument, NULL, 'r' },    { "gpus", required_argument, NULL, 'g' },
	{ "patterns", required_argument, NULL, 'p' }, { "sizes", required_argument, NULL, 's' },
	{ "runs", required_argument, NULL, 'R' },     { "duration", required_argument, NULL, 'd' },
	{ "timeout", required_argument, NULL, 't' },  { "nccl", required_argument, NULL, 'N' },
	{ "log-dir", required_argument, NULL, 'l' },  { "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },	      { 0 },
};

static bool apply(struct ry_comparison *comparison, struct selection *selection, int key,
		  const char *argument)
{
	struct ry_job *job = &comparison->job;
	switch (key) {
	case 'n':
		return add_contender(comparison, optarg);
	case 'a':
		return ry_network_parse_abi(optarg, &comparison->abi);
	case 'u':
		return job->registered = true;
	case 'G':
		return job->graphs = true;
	case 'r':
		return read_count("ranks", optarg, 2, RY_RANKS_MAX, &job->ranks);
	case 'g':
		job->gpus = RY_ALL_GPUS;
		return ry_is_word(optarg, "all") ||
		       read_count("gpus", optarg, 1, RY_RANKS_MAX, &job->gpus);
	case 'p':
		return read_list(selection, optarg, add_pattern);
	case 's':
		return read_list(selection, optarg, add_size);
	case 'R':
		return read_count("runs", optarg, 1, RY_RUNS_MAX, &comparison->runs);
	case 'd':
		return ry_read_time("duration", optarg, LONGEST_TIME, &job->duration);
	case 't':
		return ry_read_time("timeout", optarg, LONGEST_TIME, &comparison->timeout);
	case 'N':
		comparison->nccl_wanted = optarg;
		return true;
	case 'l':
		comparison->log_folder = optarg;
		return true;
	case 'j':
		return comparison->json = true;
	case 'h':
		return comparison->help = true;
	case ':':
		RY_WARN("%s needs a value", argument);
		return false;
	default:
		return ry_reject_argument("bench nccl", argument, options);
	}
}

static void list_cases(struct ry_job *job, struct selection *selection)
{
	if (!selection->size_count)
		read_list(selection, DEFAULT_SIZES, add_size);
	if (!memchr(selection->patterns, true, sizeof(selection->patterns)))
		add_pattern(selection, "all");
	for (enum ry_pattern pattern = 0; pattern < RY_PATTERNS; pattern++) {
		if (!selection->patterns[pattern])
			continue;
		if (pattern == RY_BARRIER)
			job->cases[job->case_count++] = (struct ry_case){ pattern, RY_ELEMENT };
		for (size_t i = 0; pattern != RY_BARRIER && i < selection->size_count; i++)
			job->cases[job->case_count++] =
				(struct ry_case){ pattern, selection->sizes[i] };
	}
}

bool ry_comparison_read_options(struct ry_comparison *comparison, int argc, char **argv)
{
	struct ry_job *job = &comparison->job;
	*job = (struct ry_job){ .ranks = 2, .gpus = 1, .duration = 100 * RY_MS };
	comparison->runs = 5;
	comparison->timeout = 60 * RY_SECOND;

	struct selection selection = { 0 };
	optind = 0;
	/* The leading '-' keeps the arguments in order, so `at` is the one being read. */
	for (int at = 1, key; (key = getopt_long(argc, argv, "-:h", options, NULL)) != -1;
	     at = optind)
		if (!apply(comparison, &selection, key, argv[at]))
			return false;
	if (optind < argc)
		return ry_reject_argument("bench nccl", argv[optind], options);
	if (job->gpus > job->ranks) {
		RY_WARN("%d ranks cannot use %d GPUs; raise --ranks", job->ranks, job->gpus);
		return false;
	}
	list_cases(job, &selection);
	if (!comparison->contender_count &&
	    !(add_contender(comparison, "railyard") && add_contender(comparison, "socket")))
		return false;
	for (size_t i = 0; i < comparison->contender_count; i++) {
		struct ry_network *network = &comparison->contenders[i].network;
		if (!network->abi && network->kind != RY_NETWORK_SOCKET)
			network->abi = comparison->abi;
	}
	return true;
}
