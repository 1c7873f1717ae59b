#include "nccl/platform.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "topo/profile.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#define USERFAULTFD_USER_MODE_ONLY 1 /* Older kernels' headers lack it. */
#define LIST_BYTES 500

#define EACH_STRING(item, list) \
	for (const char *const *(item) = (list); (item) && *(item); (item)++)
#define EACH_PROFILE(profile) \
	for (const struct ry_profile *(profile) = ry_profiles; (profile)->name; (profile)++)
#define EACH_DEFAULT(row, profile) \
	for (const struct ry_default *(row) = (profile)->defaults; (row)->name; (row)++)

static bool is_named(const char *provider, const char *text, size_t length)
{
	return length == strlen(provider) && !strncasecmp(text, provider, length);
}

/* As libfabric reads it: "verbs;ofi_rxm" asks for verbs, but "^verbs;ofi_rxm" does not ban it. */
static bool provider_is_allowed(const char *provider)
{
	const char *filter = getenv("FI_PROVIDER");
	if (!filter || !*filter)
		return true;
	bool bans = *filter == '^';
	for (const char *entry = filter + bans; *entry; entry += strspn(entry, ",")) {
		if (is_named(provider, entry, strcspn(entry, bans ? "," : ",;")))
			return !bans;
		entry += strcspn(entry, ",");
	}
	return bans;
}

static bool profile_is_allowed(const struct ry_profile *profile)
{
	EACH_STRING (provider, profile->providers)
		if (provider_is_allowed(*provider))
			return true;
	return false;
}

static bool hardware_is_present(const struct ry_profile *profile, const char *sysfs)
{
	bool present = false;
	EACH_STRING (pattern, profile->sysfs) {
		char path[PATH_MAX];
		glob_t matches = { 0 };
		(void)snprintf(path, sizeof(path), "%s/%s", sysfs, *pattern);
		present |= !glob(path, GLOB_NOSORT, NULL, &matches);
		globfree(&matches);
	}
	return present;
}

/* With the flags that libfabric will pass. Containers often forbid it. */
static bool userfaultfd_works(void)
{
	long descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | USERFAULTFD_USER_MODE_ONLY);
	return descriptor >= 0 && !close((int)descriptor);
}

void ry_platform_read(struct ry_platform *platform, const char *sysfs)
{
	*platform = (struct ry_platform){ 0 };
	ry_read_line(platform->product, sizeof(platform->product),
		     "%s/devices/virtual/dmi/id/product_name", sysfs);
	EACH_PROFILE (profile)
		if (!platform->hardware && profile_is_allowed(profile) &&
		    hardware_is_present(profile, sysfs))
			platform->hardware = profile;
	if (!platform->hardware)
		return;
	/* Only if it matters: a strict sandbox kills a process for trying. */
	EACH_DEFAULT (row, platform->hardware)
		if (row->needs_userfaultfd && !ry_environment_user_value(row->name))
			platform->userfaultfd = userfaultfd_works();
}

static bool fits(const char *pattern, const char *text)
{
	return text && !fnmatch(pattern, text, FNM_CASEFOLD | FNM_EXTMATCH);
}

static bool conditions_hold(const struct ry_platform *platform, const struct ry_default *row)
{
	EACH_STRING (condition, row->unless) {
		char name[128];
		int length = (int)strcspn(*condition, "=");
		(void)snprintf(name, sizeof(name), "%.*s", length, *condition);
		if (fits(*condition + length + 1, ry_environment_user_value(name)))
			return false;
	}
	bool is_product = !row->products;
	EACH_STRING (pattern, row->products)
		is_product |= fits(*pattern, platform->product);
	return is_product && (platform->userfaultfd || !row->needs_userfaultfd);
}

static bool is_for_nccl(const char *name)
{
	return !strncmp(name, "NCCL_", strlen("NCCL_"));
}

static bool is_expected(const struct ry_platform *platform, const struct ry_profile *profile)
{
	return profile->sysfs ? profile == platform->hardware : profile_is_allowed(profile);
}

/* NULL if this profile has no value for the variable on this host. */
static const char *value_in(const struct ry_platform *platform, const struct ry_profile *profile,
			    const char *name)
{
	if (!profile || !(is_for_nccl(name) || is_expected(platform, profile)))
		return NULL;
	EACH_DEFAULT (row, profile)
		if (!strcmp(row->name, name) && conditions_hold(platform, row))
			return row->value;
	return NULL;
}

static int supply(const char *name, const char *value)
{
	if (ry_environment_default(name, value) != -ENOMEM)
		return 0;
	RY_WARN("cannot supply a default for %s: out of memory.", name);
	return -ENOMEM;
}

static int prepare_variable(const struct ry_platform *platform, const char *name)
{
	const char *value = NULL;
	EACH_PROFILE (profile)
		value = value ? value : value_in(platform, profile, name);
	return supply(name, value);
}

int ry_platform_prepare(const struct ry_platform *platform)
{
	EACH_PROFILE (profile)
		EACH_DEFAULT (row, profile)
			if (!is_for_nccl(row->name) && prepare_variable(platform, row->name))
				return -ENOMEM;
	return 0;
}

static const struct ry_profile *profile_of(const char *provider)
{
	EACH_PROFILE (profile)
		EACH_STRING (core, profile->providers)
			if (is_named(*core, provider, strcspn(provider, ";")))
				return profile;
	return NULL;
}

static void announce(const struct ry_platform *platform, const struct ry_profile *profile)
{
	char ours[LIST_BYTES] = "", users[LIST_BYTES] = "";
	EACH_DEFAULT (row, profile) {
		const char *value = getenv(row->name);
		char *list = ry_environment_user_value(row->name) ? users : ours;
		size_t used = strlen(list);
		if (value)
			(void)snprintf(list + used, LIST_BYTES - used, " %s=%.40s", row->name,
				       value);
	}
	RY_INFO("platform %s%s: set%s%s%s", profile->name,
		is_expected(platform, profile) ? "" : " (not recognised in sysfs)",
		ours[0] ? ours : " nothing", users[0] ? "; kept your" : "", users);
}

int ry_platform_settle(const struct ry_platform *platform, const char *provider)
{
	const struct ry_profile *chosen = profile_of(provider);
	EACH_PROFILE (profile)
		EACH_DEFAULT (row, profile)
			if (supply(row->name, value_in(platform, chosen, row->name)))
				return -ENOMEM;
	if (chosen)
		announce(platform, chosen);
	else
		RY_INFO("platform: no profile for provider %s", provider);
	return 0;
}
