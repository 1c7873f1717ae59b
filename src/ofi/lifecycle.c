/* Opens and closes an endpoint with its domain and queues, and lets a thread sleep on it. */
#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"
#include "ofi/internal.h"
#include "ofi/library.h"
#include "ofi/subnet.h"

#include <rdma/fi_cm.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Hardware lets a completion queue overrun, and we cannot limit arriving writes. */
#define HARDWARE_QUEUE_MIN 8192
#define CLOSE_TIMEOUT (20 * RY_MS)
#define CLOSE_TIMEOUT_AT_EXIT (5 * RY_SECOND)

/* Only for providers whose domains corrupt each other if two open or close at once. */
static pthread_mutex_t serial = PTHREAD_MUTEX_INITIALIZER;
/* Until a TCP endpoint has opened, its listener is in no socket set, and a child would keep it. So
 * forks wait. */
static pthread_rwlock_t opening = PTHREAD_RWLOCK_INITIALIZER;
static atomic_uint background_closes;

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

static void hold_opens(void)
{
	pthread_rwlock_wrlock(&opening);
}

static void release_opens(void)
{
	pthread_rwlock_unlock(&opening);
}

static void forget_in_child(void)
{
	release_opens();
	pthread_rwlock_init(&opening, NULL); /* It knew its owner by the parent's thread id. */
	pthread_mutex_init(&serial, NULL);
	background_closes = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(hold_opens, release_opens, forget_in_child);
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

/* Returns whether a step of opening succeeded. If not, notes its error and warns. */
static bool check(struct ry_endpoint *endpoint, const char *step, int result)
{
	if (!result)
		return true;
	const struct ry_nic *nic = endpoint->nic;
	result = out_of_descriptors(-abs(result)) ? -FI_EMFILE : -abs(result);
	const char *advice = result == -FI_EINVAL ? nic->fabric->quirks->if_invalid : NULL;
	if (endpoint->fabric && !endpoint->domain && nic->fabric->quirks->if_domain_refused)
		advice = nic->fabric->quirks->if_domain_refused;
	if (result == -FI_ENOMEM && !nic->traits.software)
		advice = RY_ADVICE_FOR_A_FULL_NIC;
	if (result == -FI_EMFILE)
		advice = "Raise the limit (ulimit -n).";
	if (!endpoint->quiet)
		RY_WARN("cannot %s on %s (provider %s): %s.%s%s", step, nic->name, nic->provider,
			fi_strerror(-result), advice ? " " : "", advice ? advice : "");
	endpoint->error = ry_errno_result(result);
	return false;
}

/* NCCL leaves the meaning of its traffic class to the plugin. It indexes libfabric's labels. */
static uint32_t traffic_label(const struct ry_quirks *quirks, enum ry_role role, int traffic_class)
{
	if (traffic_class < 0 && role == RY_ROLE_CONTROL && quirks->hastens_control)
		return FI_TC_LOW_LATENCY;
	if (traffic_class < 0 || traffic_class > FI_TC_NETWORK_CTRL - FI_TC_BEST_EFFORT ||
	    !(quirks->traffic_classes >> traffic_class & 1))
		return FI_TC_UNSPEC;
	return FI_TC_BEST_EFFORT + (uint32_t)traffic_class;
}

/* The rails of an engine share 32 MiB, of which a rail with GPU memory needs 5 whatever its queues.
 * A write that is emulated by sends takes 32 entries at once. */
static void shorten_queues(struct fi_info *info, const struct ry_endpoint_options *options)
{
	static const struct {
		size_t transmits, receives;
	} entries[] = { [RY_ROLE_CONTROL] = { 128, 56 },
			[RY_ROLE_OUT] = { 64, 16 },
			[RY_ROLE_IN] = { 16, 72 } };
	if (getenv("FI_EFA_TX_SIZE") || getenv("FI_EFA_RX_SIZE") || getenv("FI_EFA_TX_MIN_CREDITS"))
		return;
	size_t scale = options->rails == 1 ? 8 : options->rails == 2 ? 3 : 1;
	info->tx_attr->size = ry_min(info->tx_attr->size, scale * entries[options->role].transmits);
	info->rx_attr->size = ry_min(info->rx_attr->size, scale * entries[options->role].receives);
}

static int copy_info(struct ry_endpoint *endpoint, const struct ry_endpoint_options *options)
{
	const struct ry_fabric *fabric = endpoint->nic->fabric;
	struct fi_info *info = endpoint->info =
		fi_dupinfo(ry_takes_gpu_memory(endpoint) ? fabric->gpu_info : fabric->info);
	if (!info)
		return -FI_ENOMEM;
	if (fabric->quirks->shares_domain_state || fabric->quirks->one_domain)
		info->domain_attr->threading = FI_THREAD_SAFE;
	if (endpoint->nic->traits.trailers && endpoint->role != RY_ROLE_CONTROL) {
		info->tx_attr->msg_order |= FI_ORDER_SAW;
		info->rx_attr->msg_order |= FI_ORDER_SAW;
	}
	if (fabric->quirks->pins_queues)
		shorten_queues(info, options);
	if (fabric->quirks->posts_message_buffers && endpoint->role != RY_ROLE_CONTROL) {
		info->caps &= ~FI_RECV;
		info->rx_attr->caps &= ~(FI_MSG | FI_RECV);
	}
	if (fabric->quirks->writedata_variable && endpoint->role == RY_ROLE_OUT)
		info->tx_attr->op_flags |= FI_DELIVERY_COMPLETE; /* fi_writedata takes no flags. */
	info->tx_attr->tclass =
		traffic_label(fabric->quirks, options->role, options->traffic_class);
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

static int open_queue(struct ry_endpoint *endpoint, enum fi_wait_obj wait_object)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_DATA,
					 .wait_obj = wait_object,
					 .wait_set = endpoint->wait_set };
	size_t posted = endpoint->info->tx_attr->size + endpoint->info->rx_attr->size;
	if (!endpoint->nic->traits.software)
		attributes.size = ry_max(posted, HARDWARE_QUEUE_MIN);
	return ry_opened(&endpoint->cq,
			 fi_cq_open(endpoint->domain, &attributes, &endpoint->cq, NULL));
}

/* With a wait descriptor, if that is wanted and to be had. */
static int open_completion_queue(struct ry_endpoint *endpoint, bool waitable)
{
	const struct ry_quirks *quirks = endpoint->nic->fabric->quirks;
	struct fi_wait_attr attributes = { .wait_obj = FI_WAIT_FD };
	if (!waitable || !quirks->waitable)
		return open_queue(endpoint, FI_WAIT_NONE);
	int result = 0;
	/* Native tcp's fi_trywait does nothing in 1.17, so the descriptor stays readable from the
	 * first completion on. Polling a wait set clears it. Wait sets are deprecated from 2.0. */
	if (quirks->rank == RY_RANK_NATIVE_TCP && fi_version() < FI_VERSION(2, 0))
		result = ry_opened(&endpoint->wait_set, fi_wait_open(endpoint->fabric, &attributes,
								     &endpoint->wait_set));
	if (!result)
		result = open_queue(endpoint, endpoint->wait_set ? FI_WAIT_SET : FI_WAIT_FD);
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
	int result = ry_opened(&endpoint->ep,
			       fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	if (!result && endpoint->nic->fabric->quirks->named_by_pid)
		result = ry_segment_name(endpoint);
	if (!result)
		result = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
	if (!result)
		result = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!result)
		result = ry_events_open(endpoint);
	return result ? result : ry_outlets_open(endpoint);
}

static int learn_address(struct ry_endpoint *endpoint)
{
	size_t length = sizeof(endpoint->address.bytes);
	int result = fi_getname(&endpoint->ep->fid, endpoint->address.bytes, &length);
	endpoint->address.length = (uint8_t)length;
	return !result && length > sizeof(endpoint->address.bytes) ? -FI_ETOOSMALL : result;
}

static bool assemble(struct ry_endpoint *endpoint, const struct ry_endpoint_options *options)
{
	struct ry_fabric *fabric = endpoint->nic->fabric;
	struct fi_av_attr av = { .type = fabric->info->domain_attr->av_type };
	if (av.type == FI_AV_UNSPEC)
		av.type = FI_AV_TABLE;
	return check(endpoint, "describe an endpoint", copy_info(endpoint, options)) &&
	       check(endpoint, "look up the interface", find_interface(fabric)) &&
	       check(endpoint, "open the fabric", ry_fabric_join(endpoint)) &&
	       check(endpoint, "open a domain", ry_domain_join(endpoint)) &&
	       check(endpoint, "open an address vector",
		     ry_map_init(&endpoint->holds_by_address)) &&
	       check(endpoint, "open an address vector", ry_map_init(&endpoint->holds_by_owner)) &&
	       check(endpoint, "open an address vector",
		     ry_opened(&endpoint->av,
			       fi_av_open(endpoint->domain, &av, &endpoint->av, NULL))) &&
	       check(endpoint, "open a completion queue",
		     open_completion_queue(endpoint, options->waitable)) &&
	       check(endpoint, "open an endpoint", create(endpoint));
}

/* The refusal starts the connection, so that the first flush need not wait for it. */
static void connect_to_self(struct ry_endpoint *endpoint)
{
	uint64_t self;
	if (!ry_endpoint_resolve(endpoint, &endpoint->address, &self))
		(void)fi_inject(endpoint->ep, "", 0, self);
}

static void enable(struct ry_endpoint *endpoint, int traffic_class)
{
	if (!check(endpoint, "ready an endpoint for GPU memory",
		   ry_gpudirect_configure(endpoint)) ||
	    !check(endpoint, "open an endpoint", fi_enable(endpoint->ep)) ||
	    !check(endpoint, "get an endpoint's address", learn_address(endpoint)) ||
	    !check(endpoint, "open an endpoint", ry_connections_open(endpoint, traffic_class)))
		return;
	if (endpoint->nic->fabric->quirks->named_by_pid)
		ry_segment_lock_and_remove_orphans(endpoint);
	const struct ry_traits *traits = &endpoint->nic->traits;
	if (endpoint->role == RY_ROLE_IN &&
	    (traits->trailers ||
	     (endpoint->info->mode | endpoint->info->rx_attr->mode) & FI_RX_CQ_DATA))
		endpoint->error = ry_cq_receives_open(endpoint);
	if (endpoint->role == RY_ROLE_IN && traits->connects && traits->self_read)
		connect_to_self(endpoint);
	endpoint->sends_trailers = endpoint->role == RY_ROLE_OUT && traits->trailers;
	ry_writes_start(endpoint);
	endpoint->polls_specially =
		endpoint->cq_receives || endpoint->sends_trailers || endpoint->writes.counted;
	/* The first poll fills its pools, which would hold up the engine and be taken for lag. */
	if (endpoint->nic->fabric->quirks->pins_queues)
		(void)fi_cq_read(endpoint->cq, NULL, 0);
}

int ry_endpoint_open(const struct ry_nic *nic, const struct ry_endpoint_options *options,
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
	endpoint->awaited = options->awaited;
	endpoint->wide_immediates = ry_has_wide_immediates(nic->fabric->info);
	endpoint->wait_fd = endpoint->segment = -1;
	ry_list_init(&endpoint->reads);
	ry_list_init(&endpoint->receives);
	ry_list_init(&endpoint->registrations);
	ry_list_init(&endpoint->holds);

	struct ry_cloexec before;
	if (ry_is_tcp(nic->fabric->quirks))
		pthread_rwlock_rdlock(&opening);
	begin_serial(nic->fabric);
	ry_cloexec_begin(&before);
	if (assemble(endpoint, options) && !options->disabled)
		enable(endpoint, options->traffic_class);
	ry_cloexec_end(&before);
	end_serial(nic->fabric);
	if (ry_is_tcp(nic->fabric->quirks))
		pthread_rwlock_unlock(&opening);
	int error = endpoint->error;
	if (error)
		ry_endpoint_close(endpoint);
	else
		*out = endpoint;
	return error;
}

static void deregister_all(struct ry_endpoint *endpoint)
{
	RY_LIST_EACH (mr, &endpoint->registrations, struct ry_mr, link)
		ry_endpoint_deregister(endpoint, mr);
}

static void close_objects(struct ry_endpoint *endpoint)
{
	if (endpoint->connections && ry_connections_prepare_close(endpoint->connections))
		(void)fi_cq_read(endpoint->cq, NULL, 0);
	/* An endpoint refuses to close while registrations are bound to it. Unbound ones go after
	 * it, since its operations may still point at them. */
	if (endpoint->ep && endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT)
		deregister_all(endpoint);
	ry_outlets_close(endpoint->outlets);
	if (endpoint->ep)
		fi_close(&endpoint->ep->fid);
	deregister_all(endpoint);
	if (endpoint->cq)
		fi_close(&endpoint->cq->fid);
	if (endpoint->eq)
		fi_close(&endpoint->eq->fid);
	if (endpoint->wait_set)
		fi_close(&endpoint->wait_set->fid);
	if (endpoint->av)
		fi_close(&endpoint->av->fid);
	if (endpoint->domain && !endpoint->shares_domain)
		fi_close(&endpoint->domain->fid);
	if (endpoint->connections)
		ry_connections_close(endpoint->connections);
}

static void release(struct ry_endpoint *endpoint)
{
	ry_cq_receives_free(endpoint->cq_receives);
	ry_gauge_free(endpoint->gauge);
	ry_holds_free(endpoint);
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
	struct fid_domain *domain = fabric->domain;
	if (unused) {
		fabric->retired = NULL;
		fabric->domain = NULL;
		if (domain)
			ry_map_destroy(&fabric->sources);
	}
	pthread_mutex_unlock(&fabric->lock);
	if (!unused)
		return;
	while (retired) {
		struct ry_endpoint *endpoint = retired;
		retired = endpoint->next_retired;
		close_objects(endpoint);
		release(endpoint);
	}
	if (domain)
		fi_close(&domain->fid);
	fi_close(&unused->fid);
}

static void close_with_fabric(struct ry_endpoint *endpoint)
{
	close_objects(endpoint);
	fi_close(&endpoint->fabric->fid);
	release(endpoint);
}

static void *finish_closing(void *endpoint)
{
	close_with_fabric(endpoint);
	background_closes--;
	return NULL;
}

static void wait_for_closes(uint64_t timeout)
{
	for (uint64_t began = ry_now(); background_closes && ry_now() - began < timeout;)
		ry_sleep(100 * RY_US);
}

/* Waits a little for the close, unless an earlier one is overdue. */
static void close_in_background(struct ry_endpoint *endpoint)
{
	pthread_t thread;
	deregister_all(endpoint);
	bool alone = !background_closes++;
	if (ry_thread_start(&thread, "railyard-close", finish_closing, endpoint))
		finish_closing(endpoint);
	else
		pthread_detach(thread);
	wait_for_closes(alone ? CLOSE_TIMEOUT : 0);
}

static void leave_open(struct ry_endpoint *endpoint)
{
	static struct ry_endpoint *_Atomic left_open;
	deregister_all(endpoint);
	endpoint->next_retired = atomic_exchange(&left_open, endpoint);
	RY_WARN("an endpoint on %s stays open until the process ends, since closing it would wait for a "
		"silent peer. libfabric 2.3 and later close it.",
		endpoint->nic->name);
}

static void close_revocable(struct ry_endpoint *endpoint)
{
	enum ry_way_to_close way = ry_endpoint_revoke(endpoint);
	if (way == RY_CLOSE_LATER)
		close_in_background(endpoint);
	else if (way == RY_CLOSE_NOW)
		close_with_fabric(endpoint);
	else
		leave_open(endpoint);
}

/* After our other destructors, and before libfabric's unloads the provider. */
__attribute__((destructor(200))) void ry_fabric_finish_closes(void)
{
	static bool done;
	if (!done)
		wait_for_closes(CLOSE_TIMEOUT_AT_EXIT);
	done = true;
}

void ry_endpoint_close(struct ry_endpoint *endpoint)
{
	if (!endpoint)
		return;
	struct ry_fabric *fabric = endpoint->nic->fabric;
	if (fabric->quirks->lends_mapping && endpoint->ep) {
		deregister_all(endpoint);
		leave_fabric(fabric, endpoint);
	} else if (endpoint->fabric && ry_fabric_is_revocable(fabric)) {
		close_revocable(endpoint);
	} else {
		begin_serial(fabric);
		close_objects(endpoint);
		if (endpoint->fabric)
			leave_fabric(fabric, NULL);
		end_serial(fabric);
		release(endpoint);
	}
}

/* An emulated write leaves the queue long before it completes. */
unsigned ry_endpoint_depth(const struct ry_endpoint *endpoint)
{
	bool is_bounded = endpoint->nic->fabric->quirks->one_queue && !endpoint->writes.emulated;
	return is_bounded ? ry_clamp(endpoint->info->tx_attr->size, 1, RY_ANY_DEPTH) : RY_ANY_DEPTH;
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
