/* Opens and closes an endpoint with its domain and queues, and lets a thread sleep on it. */
#include "base/log.h"
#include "base/system.h"
#include "ofi/cloexec.h"
#include "ofi/closer.h"
#include "ofi/internal.h"
#include "ofi/subnet.h"

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Hardware does not protect a completion queue from overrun, and we cannot limit arriving writes.
 */
#define HARDWARE_QUEUE_MIN 8192

/* Only for providers whose domains corrupt each other if two open or close at once. */
static pthread_mutex_t serial = PTHREAD_MUTEX_INITIALIZER;

static void begin_serial(const struct ry_fabric *fabric)
{
	if (fabric->quirks->shares_domain_state)
		pthread_mutex_lock(&serial);
}

static void end_serial(const struct ry_fabric *fabric)
{
	if (fabric->quirks->shares_domain_state)
		pthread_mutex_unlock(&serial);
}

static void unlock_in_child(void)
{
	pthread_mutex_init(&serial, NULL);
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

/* NCCL leaves the meaning of its traffic class to the plugin. It indexes libfabric's labels. */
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
	int result = 0;
	pthread_mutex_lock(&fabric->lock);
	if (fabric->quirks->ip_interfaces && !fabric->interface.address.any.sa_family) {
		struct ifaddrs *all;
		if (getifaddrs(&all)) {
			result = -errno;
		} else {
			fabric->interface = ry_interface_in(all, fabric->info->domain_attr->name,
							    fabric->info->src_addr);
			ry_subnet_check(&fabric->interface, all);
			freeifaddrs(all);
		}
	}
	pthread_mutex_unlock(&fabric->lock);
	return result;
}

static int track_connections(struct ry_endpoint *endpoint, int traffic_class)
{
	const struct ry_fabric *fabric = endpoint->nic->fabric;
	enum ry_rank rank = fabric->quirks->rank;
	union ry_ip_address address;
	if ((rank != RY_RANK_NATIVE_TCP && rank != RY_RANK_LAYERED_TCP) ||
	    !ry_endpoint_ip(endpoint, &endpoint->address, &address))
		return 0;
	struct ry_connections *connections = ry_allocate(sizeof(*connections));
	if (!connections)
		return -FI_ENOMEM;
	connections->interface = &fabric->interface;
	/* As on RoCE in NCCL's own transport, the class is the IP header's byte. */
	connections->tos = traffic_class > 0 && traffic_class <= UINT8_MAX ? traffic_class : 0;
	/* The other roles may end on a reply that the peer still needs. */
	connections->abortive = endpoint->role == RY_ROLE_OUT;
	int error = ry_connections_open(connections, &address);
	if (error)
		free(connections);
	else
		endpoint->connections = connections;
	return error;
}

/* Whether deregistering ends all access to buffers, so that the close can finish in the background.
 * Without FI_MR_LOCAL the provider would make registrations of its own. */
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
	pthread_mutex_lock(&fabric->lock);
	int result = fabric->users ? 0 : fi_fabric(fabric->info->fabric_attr, &fabric->fid, NULL);
	if (!result) {
		fabric->users++;
		endpoint->fabric = fabric->fid;
	}
	pthread_mutex_unlock(&fabric->lock);
	return result;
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

static int open_queue(struct ry_endpoint *endpoint, enum fi_wait_obj wait_object)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_DATA,
					 .wait_obj = wait_object,
					 .wait_set = endpoint->wait_set };
	if (!endpoint->nic->traits.software) {
		size_t posted = endpoint->info->tx_attr->size + endpoint->info->rx_attr->size;
		attributes.size = posted > HARDWARE_QUEUE_MIN ? posted : HARDWARE_QUEUE_MIN;
	}
	struct fid_cq *cq;
	int result = fi_cq_open(endpoint->domain, &attributes, &cq, NULL);
	if (!result)
		endpoint->cq = cq;
	return result;
}

/* Native tcp's fi_trywait does nothing in 1.17, so the descriptor stays readable from the first
 * completion on. Polling a wait set clears it. Wait sets are deprecated from 2.0. */
static bool needs_wait_set(const struct ry_endpoint *endpoint)
{
	return endpoint->nic->fabric->quirks->rank == RY_RANK_NATIVE_TCP &&
	       fi_version() < FI_VERSION(2, 0);
}

static int open_queue_in_wait_set(struct ry_endpoint *endpoint)
{
	struct fi_wait_attr attributes = { .wait_obj = FI_WAIT_FD };
	struct fid_wait *wait_set;
	int result = fi_wait_open(endpoint->fabric, &attributes, &wait_set);
	if (result)
		return result;
	endpoint->wait_set = wait_set;
	return open_queue(endpoint, FI_WAIT_SET);
}

/* With a wait descriptor, if that is wanted and to be had. */
static int open_completion_queue(struct ry_endpoint *endpoint, bool waitable)
{
	if (!waitable || !endpoint->nic->fabric->quirks->waitable)
		return open_queue(endpoint, FI_WAIT_NONE);
	int result = needs_wait_set(endpoint) ? open_queue_in_wait_set(endpoint)
					      : open_queue(endpoint, FI_WAIT_FD);
	if (result == -FI_ENOSYS || result == -FI_EINVAL)
		return open_queue(endpoint, FI_WAIT_NONE);
	if (result)
		return result;
	struct fid *owner = endpoint->wait_set ? &endpoint->wait_set->fid : &endpoint->cq->fid;
	if (fi_control(owner, FI_GETWAIT, &endpoint->wait_fd))
		endpoint->wait_fd = -1;
	return 0;
}

static int create(struct ry_endpoint *endpoint)
{
	struct fid_ep *ep;
	int result = fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL);
	if (result)
		return result;
	endpoint->ep = ep;
	if (endpoint->nic->fabric->quirks->named_by_pid)
		result = ry_segment_name(endpoint);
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
			      open_completion_queue(endpoint, options->waitable));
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
	if (!error)
		error = check(endpoint, "open an endpoint",
			      track_connections(endpoint, options->traffic_class));
	if (!error && endpoint->nic->fabric->quirks->named_by_pid)
		ry_segment_lock_and_remove_orphans(endpoint);
	if (!error && endpoint->role == RY_ROLE_IN &&
	    (endpoint->info->mode | endpoint->info->rx_attr->mode) & FI_RX_CQ_DATA)
		error = ry_cq_receives_open(endpoint);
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
	endpoint->wait_fd = endpoint->segment = -1;
	ry_list_init(&endpoint->reads);

	struct ry_cloexec before;
	begin_serial(nic->fabric);
	ry_cloexec_begin(&before);
	int error = steps(endpoint, options);
	ry_cloexec_end(&before);
	end_serial(nic->fabric);
	if (error) {
		ry_endpoint_close(endpoint);
		return error;
	}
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
	if (endpoint->connections && ry_connections_prepare_close(endpoint->connections))
		(void)fi_cq_read(endpoint->cq, NULL, 0);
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
	if (endpoint->connections)
		ry_connections_close(endpoint->connections);
}

static void release(struct ry_endpoint *endpoint)
{
	ry_cq_receives_free(endpoint->cq_receives);
	free(endpoint->connections);
	if (endpoint->segment >= 0)
		close(endpoint->segment);
	fi_freeinfo(endpoint->info);
	free(endpoint);
}

/* `retiring` is an endpoint that must stay open until the last user leaves, or NULL. */
static void leave_fabric(struct ry_fabric *fabric, struct ry_endpoint *retiring)
{
	pthread_mutex_lock(&fabric->lock);
	if (retiring) {
		retiring->next_retired = fabric->retired;
		fabric->retired = retiring;
	}
	struct fid_fabric *unused = --fabric->users ? NULL : fabric->fid;
	struct ry_endpoint *retired = fabric->retired;
	if (unused)
		fabric->retired = NULL;
	pthread_mutex_unlock(&fabric->lock);
	if (!unused)
		return;
	while (retired) {
		struct ry_endpoint *endpoint = retired;
		retired = endpoint->next_retired;
		close_domain(endpoint);
		release(endpoint);
	}
	fi_close(&unused->fid);
}

static void close_now(struct ry_endpoint *endpoint)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	begin_serial(fabric);
	close_domain(endpoint);
	if (endpoint->fabric)
		leave_fabric(fabric, NULL);
	end_serial(fabric);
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
		deregister_all(endpoint);
		leave_fabric(endpoint->nic->fabric, endpoint);
	} else if (endpoint->fabric && is_revocable(endpoint->nic->fabric)) {
		deregister_all(endpoint);
		ry_closer_run(close_alone, endpoint);
	} else {
		close_now(endpoint);
	}
}

int ry_endpoint_wait_fd(const struct ry_endpoint *endpoint)
{
	return endpoint->wait_fd;
}

bool ry_endpoint_may_sleep(struct ry_endpoint *endpoint)
{
	if (endpoint->wait_fd < 0)
		return true;
	if (endpoint->wait_set)
		return fi_wait(endpoint->wait_set, 0) == -FI_ETIMEDOUT;
	struct fid *queue = &endpoint->cq->fid;
	return fi_trywait(endpoint->fabric, &queue, 1) == FI_SUCCESS;
}
