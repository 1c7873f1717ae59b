#include "ofi/providers.h"

#include "base/text.h"
#include "ofi/offers.h"

#include <dlfcn.h>
#include <string.h>

const char *ry_fabric_file(void)
{
	Dl_info place;
	void *function = dlsym(RTLD_DEFAULT, "fi_freeinfo");
	return function && dladdr(function, &place) ? place.dli_fname : "an unknown file";
}

int ry_usable_providers(char *names, size_t size)
{
	struct fi_info *offers;
	*names = '\0';
	int error = ry_offers_query(&offers);
	if (error)
		return error;
	for (const struct fi_info *offer = offers; offer; offer = offer->next) {
		const char *name = offer->fabric_attr->prov_name;
		const struct fi_info *first = offers;
		while (strcmp(first->fabric_attr->prov_name, name) != 0)
			first = first->next;
		if (first == offer)
			ry_text_add(names, size, ", ", "%s", name);
	}
	fi_freeinfo(offers);
	return 0;
}
