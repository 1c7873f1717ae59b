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

struct xml_failure {
	char *why;
	size_t size;
};

static void keep_first_error(void *context, const xmlError *error)
{
	struct xml_failure *failure = context;
	if (*failure->why || error->level < XML_ERR_ERROR || !error->message)
		return;
	int length = (int)strcspn(error->message, "\n");
	if (error->domain == XML_FROM_IO)
		(void)snprintf(failure->why, failure->size, "%.*s", length, error->message);
	else
		(void)snprintf(failure->why, failure->size,
			       "bad XML in line %d (%.*s); " HOW_TO_EXPORT, error->line, length,
			       error->message);
}

static xmlDoc *parse(int fd, char *why, size_t size)
{
	*why = '\0';
	xmlSetStructuredErrorFunc(&(struct xml_failure){ why, size },
				  (xmlStructuredErrorFunc)keep_first_error);
	xmlDoc *document = xmlReadFd(fd, NULL, NULL, XML_PARSE_NONET | XML_PARSE_NOCDATA);
	xmlSetStructuredErrorFunc(NULL, NULL);
	return document;
}

static int check(xmlDoc *document, char *why, size_t size)
{
	xmlXPathContext *context = xmlXPathNewContext(document);
	int error = 0;
	for (size_t i = 0; context && !error && i < sizeof(refusals) / sizeof(*refusals); i++) {
		xmlXPathObject *found = xmlXPathEval((const xmlChar *)refusals[i].xpath, context);
		if (found && !xmlXPathNodeSetIsEmpty(found->nodesetval)) {
			(void)snprintf(why, size, "line %ld: %s",
				       xmlGetLineNo(*found->nodesetval->nodeTab), refusals[i].why);
			error = -EINVAL;
		}
		xmlXPathFreeObject(found);
	}
	xmlXPathFreeContext(context);
	return error;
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

static int load(struct ry_machine *machine, xmlDoc *document, char *why, size_t size)
{
	hwloc_topology_t topology;
	int error = ry_hwloc_init(&topology, why, size);
	if (error)
		return error;
	xmlChar *text;
	int length;
	remove_comments(document->children);
	xmlDocDumpMemoryEnc(document, &text, &length, "UTF-8");
	if (!text || hwloc_topology_set_xmlbuffer(topology, (char *)text, length + 1) ||
	    hwloc_topology_load(topology)) {
		(void)snprintf(why, size,
			       "hwloc finds it damaged; set HWLOC_XML_VERBOSE=1 to see where");
		error = -EINVAL;
	} else {
		error = ry_machine_from_hwloc(machine, topology, NULL, why, size);
	}
	hwloc_topology_destroy(topology);
	xmlFree(text);
	return error;
}

int ry_machine_import(struct ry_machine *machine, const char *path, char *why, size_t size)
{
	*machine = (struct ry_machine){ 0 };
	int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
	if (fd < 0) {
		int error = -errno;
		(void)snprintf(why, size, "%m");
		return error;
	}
	xmlDoc *document = parse(fd, why, size);
	close(fd);
	int error = document ? check(document, why, size) : -EINVAL;
	if (!error)
		error = load(machine, document, why, size);
	xmlFreeDoc(document);
	return error;
}
