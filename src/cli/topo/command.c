/* `railyard topo`: its options, and the choice of output. */
#include "base/log.h"
#include "base/parse.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/topo/gather.h"
#include "topo/catalog.h"
#include "topo/nccl_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
	"Usage: railyard topo [--input FILE] [--provider NAME] [--json | --nccl-xml] [--svg FILE]\n"
	"\n"
	"Shows the sockets, PCIe switches, GPUs and NICs of this host, and the devices that the plugin\n"
	"makes of them in this environment. Warns of narrow links, and of NICs far from any GPU.\n"
	"\n"
	"  --input FILE     Plan another machine, from its `lstopo --whole-io FILE.xml`.\n"
	"                   A FILE of - is the standard input.\n"
	"  --provider NAME  Whose NICs to take from that file: efa, cxi or verbs (default: the first\n"
	"                   that has any). Without --input, the same as setting FI_PROVIDER.\n"
	"  --json           Print JSON instead of the tree.\n"
	"  --nccl-xml       Print the topology file for NCCL instead of the tree.\n"
	"  --svg FILE       Draw the tree too. A FILE of - prints the drawing alone.\n"
	"  --help           Show this text.\n"
	"\n"
	"Example: railyard topo --input server.xml --provider verbs --svg server.svg\n";

static const struct option known_options[] = {
	{ "input", required_argument, NULL, 'i' },
	{ "provider", required_argument, NULL, 'p' },
	{ "json", no_argument, NULL, 'j' },
	{ "nccl-xml", no_argument, NULL, 'x' },
	{ "svg", required_argument, NULL, 's' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

struct topo_options {
	const char *input, *provider, *svg;
	bool json, nccl_xml, help;
};

static bool draws_to_output(const struct topo_options *options)
{
	return options->svg && !strcmp(options->svg, "-");
}

/* Also as the plugin's log spells it, "verbs;ofi_rxm". */
static bool check_provider(struct topo_options *options)
{
	if (!options->input || !options->provider)
		return true;
	char core[32];
	(void)snprintf(core, sizeof(core), "%.*s", (int)strcspn(options->provider, ";"),
		       options->provider);
	for (const char *const *known = ry_catalog_providers; *known; known++) {
		if (ry_is_word(core, *known)) {
			options->provider = *known;
			return true;
		}
	}
	RY_WARN("with --input, --provider takes efa, cxi or verbs, not '%s'", options->provider);
	return false;
}

static bool read_options(struct topo_options *options, int argc, char **argv)
{
	for (optind = 1; optind < argc;) {
		const char *argument = argv[optind];
		int key = getopt_long(argc, argv, "+:h", known_options, NULL);
		if (key == 'h' || ry_asks_for_help(argument))
			return options->help = true;
		if (key == -1 && *argument != '-') {
			RY_WARN("topo does not take '%s'; did you mean --input %s?", argument,
				argument);
			return false;
		}
		if (key == '?' || key == -1)
			return ry_reject_argument("topo", argument, known_options);
		/* In "--svg --json", nobody means a file of that name. */
		if (key == ':' || (strchr("ips", key) && (!*optarg || !strncmp(optarg, "--", 2)))) {
			RY_WARN("%s needs a value", argument);
			return false;
		}
		options->input = key == 'i' ? optarg : options->input;
		options->provider = key == 'p' ? optarg : options->provider;
		options->svg = key == 's' ? optarg : options->svg;
		options->json |= key == 'j';
		options->nccl_xml |= key == 'x';
	}
	if (options->json + options->nccl_xml + draws_to_output(options) > 1) {
		RY_WARN("only one of --json, --nccl-xml and --svg - can have the standard output");
		return false;
	}
	return check_provider(options);
}

static int save_drawing(const struct ry_topo_report *report, const char *path)
{
	FILE *file = fopen(path, "we");
	if (file)
		ry_topo_print_svg(report, file);
	int error = !file || (ferror(file) | fclose(file)) ? -(errno ? errno : EIO) : 0;
	if (error)
		RY_WARN("cannot write %s: %s", path, strerror(-error));
	return error;
}

static int print_nccl_file(const struct ry_topo_report *report)
{
	int error = ry_nccl_file_write(&report->layout, stdout);
	if (error)
		RY_WARN("this machine has more parts than NCCL's topology file can hold");
	else if (report->users_file)
		RY_WARN("note: the plugin leaves NCCL the file that it was given, \"%s\"",
			report->users_file);
	else if (!ry_nccl_file_reason(&report->layout))
		RY_WARN("note: NCCL finds all this by itself, so the plugin gives it no file");
	else if (report->software)
		RY_WARN("note: on this provider NCCL gets the file only if you name it in NCCL_TOPO_FILE");
	return error;
}

static int print(const struct ry_topo_report *report, const struct topo_options *options)
{
	if (options->nccl_xml)
		return print_nccl_file(report);
	if (options->json)
		ry_topo_print_json(report, stdout);
	else if (draws_to_output(options))
		ry_topo_print_svg(report, stdout);
	else
		ry_topo_print_text(report, stdout);
	return 0;
}

int ry_topo_main(int argc, char **argv)
{
	struct topo_options options = { 0 };
	if (!read_options(&options, argc, argv))
		return RY_EXIT_USAGE;
	if (options.help) {
		(void)fputs(help, stdout);
		return EXIT_SUCCESS;
	}
	struct ry_topo_gathered gathered = { 0 };
	int error = options.input ? ry_topo_gather_file(&gathered, options.input, options.provider)
				  : ry_topo_gather_host(&gathered, options.provider);
	if (!error && !options.input)
		ry_topo_preflight(&gathered);
	if (!error && options.svg && !draws_to_output(&options))
		error = save_drawing(&gathered.report, options.svg);
	if (!error)
		error = print(&gathered.report, &options);
	ry_topo_gathered_free(&gathered);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
