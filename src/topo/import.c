/* Reads another machine from hwloc's XML, as it arrives after mail, tickets and editors. */
#include "base/numbers.h"
#include "topo/survey.h"

#include <errno.h>
#include <iconv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_BYTES (64 * RY_MIB)

struct text {
	char *bytes; /* ends with a NUL that does not count */
	size_t length;
};

static int last_error(void)
{
	int error = -errno;
	return error < 0 ? error : -EIO;
}

static int read_all(FILE *file, struct text *text)
{
	for (size_t capacity = 256 * RY_KIB; capacity <= MOST_BYTES; capacity *= 2) {
		char *bytes = realloc(text->bytes, capacity);
		if (!bytes)
			return -ENOMEM;
		text->bytes = bytes;
		text->length += fread(bytes + text->length, 1, capacity - 1 - text->length, file);
		bytes[text->length] = '\0';
		if (ferror(file))
			return last_error();
		if (feof(file))
			return 0;
	}
	return -EFBIG;
}

static int read_file(const char *path, struct text *text)
{
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
	if (!file)
		return last_error();
	int error = read_all(file, text);
	if (file != stdin)
		(void)fclose(file);
	return error;
}

static bool starts_with(const struct text *text, const char *prefix)
{
	return !strncmp(text->bytes, prefix, strlen(prefix));
}

/* PowerShell saves what it redirects as UTF-16, and leaves the XML declaration as it was. */
static int convert_utf16(struct text *text)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	if ((intptr_t)converter == -1)
		return -ENOTSUP;
	size_t room = 2 * text->length;
	char *converted = malloc(room + 1);
	char *from = text->bytes;
	char *to = converted;
	int error = converted ? 0 : -ENOMEM;
	if (!error && iconv(converter, &from, &text->length, &to, &room) == (size_t)-1)
		error = -EILSEQ;
	(void)iconv_close(converter);
	if (error) {
		free(converted);
		return error;
	}
	*to = '\0';
	free(text->bytes);
	*text = (struct text){ converted, (size_t)(to - converted) };
	return 0;
}

/* hwloc's own parser, which it uses where libxml2 is missing, takes none of what this removes. */
static void tidy(struct text *text)
{
	size_t from = starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
	size_t kept = 0;
	from += strspn(text->bytes + from, " \t\r\n");
	for (; from < text->length; from++) {
		if (text->bytes[from] != '\r')
			text->bytes[kept++] = text->bytes[from];
		else if (text->bytes[from + 1] != '\n')
			text->bytes[kept++] = '\n';
	}
	text->bytes[kept] = '\0';
	text->length = kept;
}

/* hwloc gives one error for everything. */
static const char *find_flaw(const struct text *text)
{
	if (!text->length)
		return "it is empty";
	if (starts_with(text, "\x1f\x8b"))
		return "it is compressed; unpack it with gunzip";
	if (!starts_with(text, "<") || strlen(text->bytes) != text->length)
		return "it is not XML; make it with `lstopo --whole-io FILE.xml`";
	if (strstr(text->bytes, "<topology"))
		return strstr(text->bytes, "</topology>") ? NULL
							  : "it is cut off before </topology>";
	if (strstr(text->bytes, "<system"))
		return "it is NCCL's topology file, not hwloc's; make that with `lstopo --whole-io FILE.xml`";
	return "it is XML, but not hwloc's; make that with `lstopo --whole-io FILE.xml`";
}

static const char *explain_refusal(const struct text *text)
{
	static const char versioned[] = "<topology version=\"";
	const char *tag = strstr(text->bytes, versioned);
	if (tag && strtol(tag + strlen(versioned), NULL, 10) > HWLOC_API_VERSION >> 16)
		return "it is from a newer hwloc; export it with `lstopo --export-xml-flags v2`";
	return "hwloc finds its XML damaged; set HWLOC_XML_VERBOSE=1 to see where";
}

static int load(struct ry_machine *machine, const struct text *text, char *why, size_t size)
{
	hwloc_topology_t topology;
	int error = ry_survey_prepare(&topology, why, size);
	if (error)
		return error;
	(void)hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE,
					     HWLOC_TYPE_FILTER_KEEP_ALL);
	if (hwloc_topology_set_xmlbuffer(topology, text->bytes, (int)text->length + 1) ||
	    hwloc_topology_load(topology)) {
		(void)snprintf(why, size, "%s", explain_refusal(text));
		error = -EINVAL;
	} else {
		error = ry_survey(machine, topology, NULL, why, size);
	}
	hwloc_topology_destroy(topology);
	return error;
}

static void give_up(int signal_number)
{
	_exit(signal_number);
}

/* hwloc trusts its files, and crashes on some that lack an attribute. So a child tries first. */
static bool crashes_hwloc(const struct text *text)
{
	pid_t child = fork();
	if (!child) {
		static const int crashes[] = { SIGABRT, SIGBUS, SIGFPE, SIGSEGV };
		struct ry_machine machine;
		char why[1];
		for (size_t i = 0; i < sizeof(crashes) / sizeof(*crashes); i++)
			(void)signal(crashes[i], give_up);
		(void)close(STDERR_FILENO);
		(void)load(&machine, text, why, sizeof(why));
		_exit(0);
	}
	int status = 0;
	while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	return status != 0;
}

int ry_machine_import(struct ry_machine *machine, const char *path, char *why, size_t size)
{
	*machine = (struct ry_machine){ 0 };
	struct text text = { 0 };
	int error = read_file(path, &text);
	if (!error && (starts_with(&text, "\xff\xfe") || starts_with(&text, "\xfe\xff")))
		error = convert_utf16(&text);
	if (error) {
		(void)snprintf(why, size, "%s", strerror(-error));
	} else {
		tidy(&text);
		const char *flaw = find_flaw(&text);
		if (!flaw && crashes_hwloc(&text))
			flaw = "it is so damaged that hwloc crashes on it; export it again";
		(void)snprintf(why, size, "%s", flaw ? flaw : "");
		error = flaw ? -EINVAL : load(machine, &text, why, size);
	}
	free(text.bytes);
	return error;
}
