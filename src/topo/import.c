/* Reads another machine from hwloc's XML. hwloc's own parser knows no comments or encodings, and
 * its libxml2 plugin is often not installed, so libxml2 rewrites the file first. */
#include "topo/from_hwloc.h"

#include <errno.h>
#include <fcntl.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define QUOTE(number) #number
#define TEXT_OF(number) QUOTE(number)
#define HOW_TO_EXPORT "export the machine with `lstopo --whole-io FILE.xml`"

/* Well-formed files that hwloc refuses without a reason, or assumes never to meet. */
static const struct {
	const char *xpath, *why;
} refusals[] = {
	{ "/system", "it is NCCL's topology file, not hwloc's; " HOW_TO_EXPORT },
	{ "/*[not(self::topology)]", "it is XML, but not hwloc's; " HOW_TO_EXPORT },
	{ "/topology[floor(@version) > " TEXT_OF(HWLOC_VERSION_MAJOR) "]",
	  "it is from a newer hwloc; export it with `lstopo --export-xml-flags v2`" },
	{ "//object[@cpuset and not(@complete_cpuset) or @nodeset and not(@complete_nodeset)]",
	  "it is damaged: this object lacks complete_cpuset or complete_nodeset" },
};

static char why[200];

static void keep_first_error(void *context, const xmlError *error)
{
	(void)context;
	if (*why || error->level < XML_ERR_ERROR || !error->message)
		return;
	int length = (int)strcspn(error->message, "\n");
	if (error->domain == XML_FROM_IO)
		(void)snprintf(why, sizeof(why), "%.*s", length, error->message);
	else
		(void)snprintf(why, sizeof(why), "bad XML in line %d (%.*s); " HOW_TO_EXPORT,
			       error->line, length, error->message);
}

static xmlDoc *parse(int fd)
{
	*why = '\0';
	xmlSetStructuredErrorFunc(NULL, (xmlStructuredErrorFunc)keep_first_error);
	xmlDoc *document = xmlReadFd(fd, NULL, NULL, XML_PARSE_NONET | XML_PARSE_NOCDATA);
	xmlSetStructuredErrorFunc(NULL, NULL);
	return document;
}

static bool is_refused(xmlDoc *document)
{
	xmlXPathContext *context = xmlXPathNewContext(document);
	*why = '\0';
	for (size_t i = 0; context && !*why && i < sizeof(refusals) / sizeof(*refusals); i++) {
		xmlXPathObject *found = xmlXPathEval((const xmlChar *)refusals[i].xpath, context);
		if (found && !xmlXPathNodeSetIsEmpty(found->nodesetval))
			(void)snprintf(why, sizeof(why), "line %ld: %s",
				       xmlGetLineNo(*found->nodesetval->nodeTab), refusals[i].why);
		xmlXPathFreeObject(found);
	}
	xmlXPathFreeContext(context);
	return *why;
}

static void remove_comments(xmlNode *node)
{
	for (xmlNode *next; node; node = next) {
		next = node->next;
		if (node->type == XML_ELEMENT_NODE) {
			remove_comments(node->children);
		} else if (node->type == XML_COMMENT_NODE || node->type == XML_PI_NODE) {
			xmlUnlinkNode(node);
			xmlFreeNode(node);
		}
	}
}

static const char *load(struct ry_machine *machine, xmlDoc *document)
{
	hwloc_topology_t topology;
	const char *failure = ry_hwloc_init(&topology);
	if (failure)
		return failure;
	xmlChar *text;
	int length;
	remove_comments(document->children);
	xmlDocDumpMemoryEnc(document, &text, &length, "UTF-8");
	if (!text || hwloc_topology_set_xmlbuffer(topology, (char *)text, length + 1) ||
	    hwloc_topology_load(topology))
		failure = "hwloc finds it damaged; set HWLOC_XML_VERBOSE=1 to see where";
	else
		failure = ry_machine_from_hwloc(machine, topology, NULL);
	hwloc_topology_destroy(topology);
	xmlFree(text);
	return failure;
}

const char *ry_machine_import(struct ry_machine *machine, const char *path)
{
	*machine = (struct ry_machine){ 0 };
	int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
	if (fd < 0)
		return strerror(errno);
	xmlDoc *document = parse(fd);
	close(fd);
	const char *failure = !document || is_refused(document) ? why : load(machine, document);
	xmlFreeDoc(document);
	return failure;
}
