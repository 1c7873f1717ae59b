#include "ofi/offer.h"

#include <arpa/inet.h>
#include <check.h>
#include <stdlib.h>
#include <string.h>

static void set_address(struct fi_info *offer, const char *text)
{
	struct sockaddr_in6 *v6 = offer->src_addr = calloc(1, sizeof(*v6));
	struct sockaddr_in *v4 = offer->src_addr;
	ck_assert_ptr_nonnull(offer->src_addr);
	if (inet_pton(AF_INET, text, &v4->sin_addr) == 1) {
		offer->addr_format = FI_SOCKADDR_IN;
		return;
	}
	ck_assert_int_eq(inet_pton(AF_INET6, text, &v6->sin6_addr), 1);
	offer->addr_format = FI_SOCKADDR_IN6;
}

static struct fi_info *make_offer(char *word)
{
	struct fi_info *offer = fi_allocinfo();
	ck_assert_ptr_nonnull(offer);
	char *fabric = strsep(&word, "=");
	offer->fabric_attr->prov_name = strdup(strsep(&fabric, "/"));
	offer->fabric_attr->name = strdup(fabric ? fabric : "fabric");
	offer->domain_attr->name = strdup(strsep(&word, "@"));
	if (word)
		set_address(offer, word);
	offer->domain_attr->cq_data_size = 4;
	offer->ep_attr->max_msg_size = 1 << 30;
	return offer;
}

struct fi_info *make_offers(const char *words)
{
	struct fi_info *offers = NULL;
	struct fi_info **end = &offers;
	char *copy = strdup(words);
	for (char *rest = copy; rest; end = &(*end)->next)
		*end = make_offer(strsep(&rest, " "));
	free(copy);
	return offers;
}
