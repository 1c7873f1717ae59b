/* Builds a list of fi_info from a line of words. */
#include "rigs/ofi/fake_info.h"

#include <arpa/inet.h>
#include <check.h>
#include <stdlib.h>
#include <string.h>

static void set_address(struct fi_info *info, const char *text)
{
	struct sockaddr_in6 *v6 = info->src_addr = calloc(1, sizeof(*v6));
	struct sockaddr_in *v4 = info->src_addr;
	ck_assert_ptr_nonnull(info->src_addr);
	if (inet_pton(AF_INET, text, &v4->sin_addr) == 1) {
		info->addr_format = FI_SOCKADDR_IN;
		return;
	}
	ck_assert_int_eq(inet_pton(AF_INET6, text, &v6->sin6_addr), 1);
	info->addr_format = FI_SOCKADDR_IN6;
}

static struct fi_info *make_info(char *word)
{
	struct fi_info *info = fi_allocinfo();
	ck_assert_ptr_nonnull(info);
	char *fabric = strsep(&word, "=");
	info->fabric_attr->prov_name = strdup(strsep(&fabric, "/"));
	info->fabric_attr->name = strdup(fabric ? fabric : "fabric");
	info->domain_attr->name = strdup(strsep(&word, "@"));
	if (word)
		set_address(info, word);
	info->domain_attr->cq_data_size = 4;
	info->ep_attr->max_msg_size = 1 << 30;
	return info;
}

struct fi_info *make_infos(const char *words)
{
	struct fi_info *infos = NULL;
	struct fi_info **end = &infos;
	char *copy = strdup(words);
	for (char *rest = copy; rest; end = &(*end)->next)
		*end = make_info(strsep(&rest, " "));
	free(copy);
	return infos;
}
