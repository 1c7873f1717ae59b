/* Notes the facts about this host that `doctor --job` compares with the other hosts'. */
#include "config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/environment.h"
#include "base/host.h"
#include "base/nccl_variables.h"
#include "cli/doctor/doctor.h"

#define SETTINGS "@(RAILYARD|NCCL|OFI_NCCL|FI)_*"
/* These rightly differ between hosts. */
#define OWN_SETTINGS "NCCL_@(HOSTID|*_FILE)"

struct ry_fact ry_fact_of_text(enum ry_fact_rule rule, const char *name, const char *value)
{
	struct ry_fact fact = { .key = ry_text_hash(value), .rule = rule };
	RY_PRINT(fact.name, "%s", name);
	RY_PRINT(fact.value, "%s", value);
	return fact;
}

struct ry_fact ry_fact_of_number(enum ry_fact_rule rule, const char *name, uint64_t value)
{
	struct ry_fact fact = ry_fact_of_text(rule, name, ry_say("%" PRIu64, value).text);
	fact.key = value;
	return fact;
}

void ry_note_fact(struct ry_doctor *doctor, struct ry_fact fact)
{
	fact.is_public = true;
	if (doctor->fact_count < RY_FACTS_MAX)
		doctor->facts[doctor->fact_count++] = fact;
}

/* Values that mean the same to NCCL have the same key. */
static void note_shared_variables(struct ry_doctor *doctor)
{
	uint16_t hashes[RY_SHARED_VARIABLES];
	ry_shared_variables_hash(hashes);
	doctor->here.must_share = doctor->here.protocol_id;
	for (unsigned i = 0; ry_shared_variable_name(i); i++) {
		const char *name = ry_shared_variable_name(i);
		struct ry_fact fact =
			ry_fact_of_text(RY_FACT_SHARED, name, getenv(name) ?: "unset");
		fact.key = hashes[i];
		ry_note_fact(doctor, fact);
		doctor->here.must_share = doctor->here.must_share * (UINT16_MAX + 2) + hashes[i];
	}
}

static void note_setting(struct ry_doctor *doctor, const char *entry)
{
	struct ry_words name = ry_say("%.*s", (int)strcspn(entry, "="), entry);
	for (unsigned i = 0; ry_shared_variable_name(i); i++)
		if (strcmp(name.text, ry_shared_variable_name(i)) == 0)
			return;
	const char *value = ry_environment_user_value(entry);
	if (value && !fnmatch(SETTINGS, name.text, FNM_EXTMATCH) &&
	    fnmatch(OWN_SETTINGS, name.text, FNM_EXTMATCH))
		ry_note_fact(doctor, ry_fact_of_text(RY_FACT_SETTING, name.text, value));
}

static void note_provider(struct ry_doctor *doctor)
{
	const struct ry_inventory *here = &doctor->here;
	const char *name = here->stands_aside ? "NCCL's own transport" : here->provider;
	struct ry_fact fact = ry_fact_of_text(
		RY_FACT_PROVIDER, "the provider",
		ry_say("%s%s", name,
		       *here->rails->subnet && strchr(here->rails->address, ':') ? " over IPv6"
										 : "")
			.text);
	fact.key = here->protocol_id; /* Native tcp has two names. */
	ry_note_fact(doctor, fact);
	if (here->stands_aside)
		return;
	ry_note_fact(doctor, ry_fact_of_number(RY_FACT_AMOUNT, "the number of NICs", here->count));
	fact = ry_fact_of_text(RY_FACT_AMOUNT, "GPUDirect", here->has_gpudirect ? "on" : "off");
	fact.key = here->has_gpudirect;
	ry_note_fact(doctor, fact);
}

void ry_note_last_facts(struct ry_doctor *doctor)
{
	struct utsname system;
	(void)uname(&system);
	/* What follows the number may name the site. */
	system.release[strspn(system.release, "0123456789.")] = '\0';
	ry_note_fact(doctor, ry_fact_of_text(RY_FACT_RELEASE, "Railyard", PACKAGE_VERSION));
	ry_note_fact(doctor, ry_fact_of_text(RY_FACT_VERSION, "Linux", system.release));
	ry_note_fact(doctor, ry_fact_of_text(RY_FACT_MODEL, "the processor", system.machine));
	if (doctor->here.count || doctor->here.stands_aside)
		note_provider(doctor);
	note_shared_variables(doctor);
	for (char **entry = environ; *entry; entry++)
		note_setting(doctor, *entry);
	doctor->here.cpus = ry_allowed_cpus();
}
