#include "base/log.h"
#include "base/system.h"
#include "ofi/closer.h"
#include "ofi/internal.h"
#include "ofi/steering.h"

#include <inttypes.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Before 2.1, tcp edits tables that all its endpoints share while it opens one. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void unlock_in_child(void)
{
	pthread_mutex_init(&opening, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, unlock_in_child);
}

/* tcp reports a socket that it could not get as a mere I/O error. */
static bool out_of_descriptors(int result)
{
	int probe = eventfd(0, EFD_CLOEXEC);
	if (probe < 0)
		return errno == EMFILE;
	close(probe);
	return result == -FI_EMFILE;
}

static int check(const struct ry_endpoint *endpoint, const char *step, int result)
{
	if (!result)
		return 0;
	result = -abs(result);
	if (out_of_descriptors(result))
		result = -FI_EMFILE;
	if (endpoint->quiet)
		return ry_errno_result(result);
	const char *advice =
		result == -FI_EINVAL ? endpoint->nic->fabric->quirks->if_invalid : NULL;
	if (endpoint->fabric && !endpoint->domain &&
	    endpoint->nic->fabric->quirks->if_domain_refused)
		advice = endpoint->nic->fabric->quirks->if_domain_refused;
	if (result == -FI_EMFILE)
		advice = "Raise the limit (ulimit -n).";
	RY_WARN("cannot %s on %s (provider %s): %s.%s%s", step, endpoint->nic->name,
		endpoint->nic->provider, fi_strerror(-result), advice ? " " : "",
		advice ? advice : "");
	return ry_errno_result(result);
}

/* NCCL leaves the meaning of its number to the network. Here it counts libfabric's labels. */
static uint32_t traffic_label(const struct ry_quirks *quirks, int traffic_class)
{
	if (traffic_class < 0 || traffic_class > FI_TC_NETWORK_CTRL - FI_TC_BEST_EFFORT ||
	    !(quirks->traffic_classes >> traffic_class & 1))
		return FI_TC_UNSPEC;
	return FI_TC_BEST_EFFORT + (uint32_t)traffic_class;
}

static int copy_info(struct ry_endpoint *endpoint, const struct ry_endpoint_options *options)
{
	const struct ry_fabric *fabric = endpoint->nic->fabric;
	struct fi_info *info = endpoint->info =
		fi_dupinfo(ry_takes_gpu_memory(endpoint) ? fabric->gpu_info : fabric->info);
	if (!info)
		return -FI_ENOMEM;
	if (fabric->quirks->shares_domain_state)
		info->domain_attr->threading = FI_THREAD_SAFE;
	if (fabric->quirks->writedata_variable && endpoint->role == RY_ROLE_OUT)
		info->tx_attr->op_flags |= FI_DELIVERY_COMPLETE; /* fi_writedata takes no flags. */
	info->tx_attr->tclass = traffic_label(fabric->quirks, options->traffic_class);
	return 0;
}

static int find_interface(struct ry_fabric *fabric)
{
	if (!fabric->quirks->ip_interfaces || fabric->interface.address.any.sa_family)
		return 0;
	struct ifaddrs *all;
	if (getifaddrs(&all))
		return -errno;
	fabric->interface =
		ry_interface_in(all, fabric->info->domain_attr->name, fabric->info->src_addr);
	ry_steering_decide(&fabric->interface, all);
	freeifaddrs(all);
	return 0;
}

static void prepare_sockets(struct ry_endpoint *endpoint, bool waitable)
{
	const struct ry_fabric *fabric = endpoint->nic->fabric;
	enum ry_rank rank = fabric->quirks->rank;
	struct ry_sockets *sockets = &endpoint->sockets;
	ry_list_init(&sockets->members);
	sockets->interface = &fabric->interface;
	sockets->listener = -1;
	sockets->tcp = rank == RY_RANK_NATIVE_TCP || rank == RY_RANK_LAYERED_TCP;
	sockets->hunch.wanted =
		rank == RY_RANK_NATIVE_TCP && endpoint->role == RY_ROLE_CONTROL && !waitable;
	/* The others may end on an answer that the peer still needs. */
	sockets->abortive = endpoint->role == RY_ROLE_OUT;
}

/* Without FI_MR_LOCAL the provider would make registrations of its own. */
static bool is_revocable(const struct ry_fabric *fabric)
{
	uint32_t since = fabric->quirks->revocable_since;
	return since && fi_version() >= since && fabric->info->domain_attr->mr_mode & FI_MR_LOCAL;
}

/* An endpoint that closes in the background may outlive its NIC, so it shares nothing. */
static int open_own_fabric(struct ry_endpoint *endpoint)
{
	struct fid_fabric *own;
	int result = fi_fabric(endpoint->info->fabric_attr, &own, NULL);
	if (!result)
		endpoint->fabric = own;
	return result;
}

static int join_fabric(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	if (is_revocable(fabric))
		return open_own_fabric(endpoint);
	int result = fabric->users ? 0 : fi_fabric(fabric->info->fabric_attr, &fabric->fid, NULL);
	if (result)
		return result;
	fabric->users++;
	endpoint->fabric = fabric->fid;
	return 0;
}

static int open_domain(struct ry_endpoint *endpoint)
{
	struct fid_domain *domain;
	int result = fi_domain(endpoint->fabric, endpoint->info, &domain, NULL);
	if (!result)
		endpoint->domain = domain;
	return result;
}

static int open_address_vector(struct ry_endpoint *endpoint)
{
	struct fi_av_attr attributes = { .type = endpoint->info->domain_attr->av_type };
	if (attributes.type == FI_AV_UNSPEC)
		attributes.type = FI_AV_TABLE;
	struct fid_av *av;
	int result = fi_av_open(endpoint->domain, &attributes, &av, NULL);
	if (!result)
		endpoint->av = av;
	return result;
}

static int name_at_random(struct fid_ep *ep)
{
	char name[RY_ADDRESS_MAX];
	int length = snprintf(name, sizeof(name), "fi_ns://railyard-%d-%016" PRIx64, getpid(),
			      ry_random());
	return fi_setname(&ep->fid, name, (size_t)length + 1);
}

static int create(struct ry_endpoint *endpoint)
{
	struct fid_ep *ep;
	int result = fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL);
	if (result)
		return result;
	endpoint->ep = ep;
	if (endpoint->nic->fabric->quirks->named_by_pid)
		result = name_at_random(ep);
	if (!result)
		result = fi_ep_bind(ep, &endpoint->av->fid, 0);
	if (!result)
		result = fi_ep_bind(ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
	return result;
}

static int learn_address(struct ry_endpoint *endpoint)
{
	size_t length = sizeof(endpoint->address.bytes);
	int result = fi_getname(&endpoint->ep->fid, endpoint->address.bytes, &length);
	endpoint->address.length = (uint8_t)length;
	return !result && length > sizeof(endpoint->address.bytes) ? -FI_ETOOSMALL : result;
}

static int assemble(struct ry_endpoint *endpoint, const struct ry_endpoint_options *options)
{
	int error = check(endpoint, "describe an endpoint", copy_info(endpoint, options));
	if (!error)
		error = check(endpoint, "look up the interface",
			      find_interface(endpoint->nic->fabric));
	if (!error)
		error = check(endpoint, "open the fabric", join_fabric(endpoint));
	if (!error)
		error = check(endpoint, "open a domain", open_domain(endpoint));
	if (!error)
		error = check(endpoint, "open an address vector", open_address_vector(endpoint));
	if (!error)
		error = check(endpoint, "open a completion queue",
			      ry_queue_open(endpoint, options->waitable));
	return error ? error : check(endpoint, "open an endpoint", create(endpoint));
}

static int start(struct ry_endpoint *endpoint, const struct ry_endpoint_options *options)
{
	int error = assemble(endpoint, options);
	if (!error && ry_takes_gpu_memory(endpoint))
		error = check(endpoint, "ready an endpoint for GPU memory",
			      ry_gpudirect_configure(endpoint));
	if (!error)
		error = check(endpoint, "open an endpoint", fi_enable(endpoint->ep));
	if (!error)
		error = check(endpoint, "get an endpoint's address", learn_address(endpoint));
	if (!error && endpoint->role == RY_ROLE_IN &&
	    (endpoint->info->mode | endpoint->info->rx_attr->mode) & FI_RX_CQ_DATA)
		error = ry_landing_open(endpoint);
	return error;
}

static int open_by(int (*steps)(struct ry_endpoint *, const struct ry_endpoint_options *),
		   const struct ry_nic *nic, const struct ry_endpoint_options *options,
		   struct ry_endpoint **out)
{
	struct ry_endpoint *endpoint = ry_allocate(sizeof(*endpoint));
	if (!endpoint) {
		if (!options->quiet)
			RY_WARN("out of memory for an endpoint on %s", nic->name);
		return -ENOMEM;
	}
	endpoint->nic = nic;
	endpoint->role = options->role;
	endpoint->quiet = options->quiet;
	endpoint->wait_fd = -1;
	endpoint->software = nic->traits.software;
	prepare_sockets(endpoint, options->waitable);
	ry_list_init(&endpoint->reads);

	pthread_mutex_lock(&opening);
	int error = (int)RY_OURS(endpoint, steps(endpoint, options));
	pthread_mutex_unlock(&opening);
	if (error) {
		ry_endpoint_close(endpoint);
		return error;
	}
	endpoint->sockets.running = true;
	*out = endpoint;
	return 0;
}

int ry_endpoint_open(const struct ry_nic *nic, const struct ry_endpoint_options *options,
		     struct ry_endpoint **out)
{
	return open_by(start, nic, options, out);
}

int ry_endpoint_open_disabled(const struct ry_nic *nic, struct ry_endpoint **out)
{
	const struct ry_endpoint_options options = { .role = RY_ROLE_IN, .traffic_class = -1 };
	return open_by(assemble, nic, &options, out);
}

static void deregister_all(struct ry_endpoint *endpoint)
{
	while (endpoint->registrations)
		ry_endpoint_deregister(endpoint, endpoint->registrations);
}

static void close_domain(struct ry_endpoint *endpoint)
{
	/* An endpoint refuses to close while registrations are bound to it. Unbound ones go after
	 * it, since its operations may still point at them. */
	if (endpoint->ep && endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT)
		deregister_all(endpoint);
	if (endpoint->ep)
		fi_close(&endpoint->ep->fid);
	deregister_all(endpoint);
	if (endpoint->cq)
		fi_close(&endpoint->cq->fid);
	if (endpoint->wait_set)
		fi_close(&endpoint->wait_set->fid);
	if (endpoint->av)
		fi_close(&endpoint->av->fid);
	if (endpoint->domain)
		fi_close(&endpoint->domain->fid);
	ry_sockets_close_rest(&endpoint->sockets); /* Providers forget those not yet greeted. */
}

static void release(struct ry_endpoint *endpoint)
{
	ry_landing_free(endpoint->landing);
	fi_freeinfo(endpoint->info);
	free(endpoint);
}

static void leave_fabric(struct ry_fabric *fabric)
{
	if (--fabric->users)
		return;
	while (fabric->retired) {
		struct ry_endpoint *endpoint = fabric->retired;
		fabric->retired = endpoint->next_retired;
		close_domain(endpoint);
		release(endpoint);
	}
	fi_close(&fabric->fid->fid);
}

static void retire(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	deregister_all(endpoint);
	pthread_mutex_lock(&opening);
	endpoint->next_retired = fabric->retired;
	fabric->retired = endpoint;
	leave_fabric(fabric);
	pthread_mutex_unlock(&opening);
}

static void close_now(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	/* Closing can take seconds, so it holds up other threads only where it must. */
	if (!fabric->quirks->shares_domain_state)
		close_domain(endpoint);
	pthread_mutex_lock(&opening);
	if (fabric->quirks->shares_domain_state)
		close_domain(endpoint);
	if (endpoint->fabric)
		leave_fabric(fabric);
	pthread_mutex_unlock(&opening);
	release(endpoint);
}

static void close_alone(void *argument)
{
	struct ry_endpoint *endpoint = argument;
	close_domain(endpoint);
	fi_close(&endpoint->fabric->fid);
	release(endpoint);
}

void ry_endpoint_close(struct ry_endpoint *endpoint)
{
	if (!endpoint)
		return;
	if (endpoint->nic->fabric->quirks->lends_mapping && endpoint->ep) {
		retire(endpoint);
	} else if (endpoint->fabric && is_revocable(endpoint->nic->fabric)) {
		deregister_all(endpoint);
		ry_closer_run(close_alone, endpoint);
	} else {
		close_now(endpoint);
	}
}
