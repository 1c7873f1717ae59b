/* Checks, resolves and prints addresses from the wire: fi_av_insert trusts what it reads. */
#include "base/log.h"
#include "ofi/internal.h"
#include "ofi/reach.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

/* Aligned, and followed by zeros. */
union raw_address {
	union ry_ip_address ip;
	char text[2 * (RY_ADDRESS_MAX + 1)];
	uint64_t alignment;
};

static union raw_address unpack(const struct ry_address *address)
{
	union raw_address raw = { .text = "" };
	memcpy(raw.text, address->bytes, address->length);
	return raw;
}

static bool is_valid(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	if (!address->length || address->length > RY_ADDRESS_MAX)
		return false;
	union raw_address raw = unpack(address);
	union raw_address own = unpack(&endpoint->address);
	if (endpoint->info->addr_format == FI_ADDR_STR)
		return strlen(raw.text) + 1 == address->length && strstr(raw.text, "://");
	if (address->length != endpoint->address.length)
		return false;

	switch (endpoint->info->addr_format) {
	case FI_SOCKADDR_IN:
		return raw.ip.any.sa_family == AF_INET && raw.ip.v4.sin_port &&
		       raw.ip.v4.sin_addr.s_addr;
	case FI_SOCKADDR_IN6:
		return raw.ip.any.sa_family == AF_INET6 && raw.ip.v6.sin6_port &&
		       !IN6_IS_ADDR_UNSPECIFIED(&raw.ip.v6.sin6_addr);
	case FI_SOCKADDR:
	case FI_SOCKADDR_IB:
		return raw.ip.any.sa_family == own.ip.any.sa_family;
	default:
		return true;
	}
}

/* The scope of a link-local address numbers an interface of the host that it came from. */
static union raw_address localize(const struct ry_endpoint *endpoint,
				  const struct ry_address *address)
{
	union raw_address raw = unpack(address);
	if (endpoint->info->addr_format == FI_SOCKADDR_IN6)
		raw.ip.v6.sin6_scope_id = unpack(&endpoint->address).ip.v6.sin6_scope_id;
	return raw;
}

bool ry_endpoint_ip(const struct ry_endpoint *endpoint, const struct ry_address *address,
		    union ry_ip_address *out)
{
	if (!endpoint->nic->fabric->quirks->ip_interfaces || !is_valid(endpoint, address))
		return false;
	union raw_address raw = localize(endpoint, address);
	*out = ry_ip_from(&raw.ip.any);
	return out->any.sa_family != AF_UNSPEC;
}

const struct ry_address *ry_endpoint_address(const struct ry_endpoint *endpoint)
{
	return &endpoint->address;
}

int ry_endpoint_resolve(struct ry_endpoint *endpoint, const struct ry_address *address,
			uint64_t *target)
{
	if (!is_valid(endpoint, address))
		return -EINVAL;
	union raw_address raw = localize(endpoint, address);
	fi_addr_t inserted = FI_ADDR_NOTAVAIL;
	int result = fi_av_insert(endpoint->av, &raw, 1, &inserted, 0, NULL);
	if (result < 0)
		return ry_errno_result(result);
	if (result != 1 || inserted == FI_ADDR_NOTAVAIL)
		return -EINVAL;
	*target = inserted;
	return 0;
}

void ry_endpoint_describe(const struct ry_endpoint *endpoint, const struct ry_address *address,
			  char *text, size_t size)
{
	if (!size)
		return;
	if (!is_valid(endpoint, address)) {
		(void)snprintf(text, size, "(not an address of %s)", endpoint->nic->provider);
		return;
	}
	union raw_address raw = unpack(address);
	char host[256] = "";
	size_t room = sizeof(host) - 1;
	uint32_t format = endpoint->info->addr_format;
	if (format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6) {
		inet_ntop(raw.ip.any.sa_family, ry_ip_host(&raw.ip), host, sizeof(host));
		(void)snprintf(text, size, format == FI_SOCKADDR_IN ? "%s:%u" : "[%s]:%u", host,
			       ntohs(raw.ip.v4.sin_port));
	} else if (format == FI_ADDR_STR) {
		(void)snprintf(text, size, "%s", raw.text);
	} else {
		fi_av_straddr(endpoint->av, &raw, host, &room);
		(void)snprintf(text, size, "%s", host);
	}
	ry_make_printable(text);
}

bool ry_endpoint_shares_subnet(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) &&
	       ry_interface_has_neighbour(&endpoint->nic->fabric->interface, &peer);
}

bool ry_endpoint_is_own_address(const struct ry_endpoint *endpoint,
				const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) && ry_route_owner(&peer);
}
