/* Turns the description of a machine into hwloc's XML, and loads that. */
#include "rigs/machines/invent.h"

#include "base/numbers.h"
#include "topo/layout.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>

FILE *ry_invent_xml(const char *description, char path[32])
{
	char *command;
	ck_assert_int_gt(
		asprintf(
			&command,
			strchr(description, '\n')
				? "\"$TEST_SOURCE_DIR\"/tests/rigs/machines/make-machine <<'END'\n%sEND\n"
				: "cd \"$TEST_SOURCE_DIR\"/tests/rigs/machines && ./make-machine %s.machine",
			description),
		0);
	FILE *xml = popen(command, "re"); /* NOLINT(cert-env33-c): the tests wrote all of it. */
	free(command);
	ck_assert_ptr_nonnull(xml);
	(void)snprintf(path, 32, "/dev/fd/%d", fileno(xml));
	return xml;
}

struct ry_machine ry_invent_machine(const char *description)
{
	char path[32];
	struct ry_machine machine;
	FILE *xml = ry_invent_xml(description, path);
	const char *why = ry_machine_import(&machine, path);
	ck_assert_msg(!why, "%s", why);
	ck_assert_int_eq(pclose(xml), 0);
	return machine;
}

struct ry_layout ry_invent_layout(const char *description, const char *provider)
{
	struct ry_machine machine = ry_invent_machine(description);
	struct ry_topo_nic *nics = calloc(machine.count, sizeof(*nics));
	struct ry_layout layout;
	unsigned count = ry_catalog_find(&machine, provider, nics);
	ck_assert_int_eq(ry_layout_make(&layout, &machine, nics, count), 0);
	free(nics);
	return layout;
}

const char *ry_sketch(const struct ry_layout *layout)
{
	static char sketch[8192];
	*sketch = '\0';
	FILE *stream = fmemopen(sketch, sizeof(sketch), "w");
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		(void)fprintf(stream, "%s%s", i ? " " : "", device->name);
		if (device->standby != RY_NO_NIC)
			(void)fprintf(stream, "/%s", layout->nics[device->standby].name);
		RY_EACH_BIT (gpu, device->gpus)
			(void)fprintf(stream, "%c%u", device->gpus & ry_low_bits(gpu) ? ',' : ':',
				      (unsigned)gpu);
	}
	ck_assert_int_eq(fclose(stream), 0);
	return sketch;
}
