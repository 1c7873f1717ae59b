/* `railyard topo`: its options, and the choice of output. */
#include "cli/commands.h"
#include "cli/topo/report.h"
#include "topo/nccl_file.h"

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

/* Also as the plugin's log spells it, "verbs;ofi_rxm". */
static const char *find_provider(const char *typed)
{
	for (const char *const *known = ry_catalog_providers; *known; known++)
		if (ry_is_word(ry_say("%.*s", (int)strcspn(typed, ";"), typed).text, *known))
			return *known;
	RY_REFUSE("with --input, --provider takes efa, cxi or verbs, not '%s'", typed);
}

static void refuse_operand(const struct ry_option *option, const char *text)
{
	(void)option;
	RY_REFUSE("topo does not take '%s'; did you mean --input %s?", text, text);
}

static void save_drawing(const struct ry_topo_report *report, const char *path)
{
	FILE *file = fopen(path, "we");
	if (file)
		ry_topo_print_svg(report, file);
	if (!file || (ferror(file) | fclose(file)))
		RY_DIE("cannot write %s: %m", path);
}

static void print_nccl_file(const struct ry_topo_report *report)
{
	if (ry_nccl_file_write(&report->layout, stdout))
		RY_DIE("this machine has more parts than NCCL's topology file can hold");
	if (report->users_file)
		RY_WARN("note: the plugin leaves NCCL the file that it was given, \"%s\"",
			report->users_file);
	else if (!ry_nccl_file_reason(&report->layout))
		RY_WARN("note: NCCL finds all this by itself, so the plugin gives it no file");
	else if (report->software)
		RY_WARN("note: on this provider NCCL gets the file only if you name it in NCCL_TOPO_FILE");
}

int ry_topo_main(int argc, char **argv)
{
	const char *input = NULL, *provider = NULL, *svg = NULL;
	bool json = false, nccl_xml = false;
	const struct ry_option options[] = {
		{ "input", &input, .read = ry_option_text },
		{ "provider", &provider, .read = ry_option_text },
		{ "json", .target = &json },
		{ "nccl-xml", .target = &nccl_xml },
		{ "svg", &svg, .read = ry_option_text },
		{ "", .read = refuse_operand },
		{ 0 },
	};
	ry_read_options("topo", argc, argv, options, help);
	bool draws_alone = svg && !strcmp(svg, "-");
	if (json + nccl_xml + draws_alone > 1)
		RY_REFUSE(
			"only one of --json, --nccl-xml and --svg - can have the standard output");

	static struct ry_topo_report report;
	if (input)
		ry_topo_gather_file(&report, input, provider ? find_provider(provider) : NULL);
	else if (ry_topo_gather_host(&report, provider))
		return EXIT_FAILURE;
	else
		ry_topo_preflight(&report);
	if (svg && !draws_alone)
		save_drawing(&report, svg);
	if (nccl_xml)
		print_nccl_file(&report);
	else if (draws_alone)
		ry_topo_print_svg(&report, stdout);
	else
		(json ? ry_topo_print_json : ry_topo_print_text)(&report);
	return EXIT_SUCCESS;
}
