/* Reads the file of outages. */
#include "rigs/strict/provider/outage.h"

#include "rigs/strict/provider/report.h"
#include "rigs/strict/provider/switches.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define COUNT(array) (int)(sizeof(array) / sizeof(*(array)))

static const char *const fates[] = { "up", "hold", "drop", "fail", "late", "no-registration" };
static const char *const ways[] = {
	[STRICT_IN] = "in",
	[STRICT_OUT] = "out",
	[STRICT_IN | STRICT_OUT] = "both",
	[STRICT_IN | STRICT_OUT | STRICT_TO_ITSELF] = "all",
};

/* These two give -1 if the word is missing or something else. */
static int index_of(const char *word, const char *const names[], int count)
{
	for (int i = 0; word && i < count; i++)
		if (names[i] && strcmp(names[i], word) == 0)
			return i;
	return -1;
}

static int number(const char *word)
{
	if (!word)
		return -1;
	char *end;
	long value = strtol(word, &end, 10);
	return *end || value < 0 || value > INT_MAX ? -1 : (int)value;
}

static bool parse(char *line, struct strict_outage *outage)
{
	char *rest;
	int rail = number(strtok_r(line, BLANKS, &rest));
	int fate = index_of(strtok_r(NULL, BLANKS, &rest), fates, COUNT(fates));
	const char *word = strtok_r(NULL, BLANKS, &rest);
	int way = index_of(word, ways, COUNT(ways));
	if (way >= 0)
		word = strtok_r(NULL, BLANKS, &rest);
	else
		way = STRICT_IN | STRICT_OUT | (fate == STRICT_UP ? STRICT_TO_ITSELF : 0);
	int process = word ? number(word) : 0;
	if (rail < 0 || rail >= STRICT_MAX_RAILS || fate < 0 || process < 0)
		return false;
	*outage = (struct strict_outage){ .port = { process, (unsigned)rail },
					  .fate = (enum strict_fate)fate,
					  .ways = (unsigned)way };
	return !strtok_r(NULL, BLANKS, &rest);
}

void strict_outages_read(struct strict_outages *outages)
{
	outages->count = 0;
	const char *path = strict_switches()->control;
	FILE *file = path ? fopen(path, "re") : NULL;
	if (!file)
		return;
	char line[256];
	for (unsigned place = 1; fgets(line, sizeof(line), file); place++) {
		if (!line[strspn(line, BLANKS)])
			continue;
		if (outages->count == STRICT_MAX_OUTAGES)
			strict_fail("STRICT_CONTROL has more than %d lines", STRICT_MAX_OUTAGES);
		if (!parse(line, &outages->lines[outages->count++]))
			strict_fail("line %u of STRICT_CONTROL is not RAIL STATE [WAY] [PID]; see "
				    "docs/dev/strict-provider.md",
				    place);
	}
	(void)fclose(file);
}

static bool concerns(const struct strict_outage *outage, struct strict_port port)
{
	return outage->port.rail == port.rail &&
	       (!outage->port.process || outage->port.process == port.process);
}

static enum strict_fate fate_at(const struct strict_outages *outages, struct strict_port port,
				enum strict_way way)
{
	for (unsigned i = outages->count; i--;) {
		const struct strict_outage *outage = &outages->lines[i];
		if (outage->fate != STRICT_NO_REGISTRATION && concerns(outage, port) &&
		    outage->ways & way)
			return outage->fate;
	}
	return STRICT_UP;
}

enum strict_fate strict_fate_of(const struct strict_outages *outages, struct strict_port from,
				struct strict_port to, bool to_itself)
{
	if (to_itself)
		return fate_at(outages, to, STRICT_TO_ITSELF);
	enum strict_fate leaving = fate_at(outages, from, STRICT_OUT);
	return leaving != STRICT_UP ? leaving : fate_at(outages, to, STRICT_IN);
}

bool strict_refuses_registration(struct strict_port port)
{
	struct strict_outages outages;
	strict_outages_read(&outages);
	for (unsigned i = 0; i < outages.count; i++)
		if (outages.lines[i].fate == STRICT_NO_REGISTRATION &&
		    concerns(&outages.lines[i], port))
			return true;
	return false;
}
