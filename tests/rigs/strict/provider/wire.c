/* Sends and receives the emulated NICs' packets over loopback. */
#include "rigs/strict/provider/wire.h"

#include "rigs/strict/provider/real.h"
#include "rigs/strict/provider/report.h"

#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define RECEIVE_BUFFERS 4
#define RETRY_NS UINT64_C(200000)
#define PROBE_NS UINT64_C(50000000)
#define MAX_READS_PER_TURN 64

struct strict_wire {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct strict_address address;
	struct strict_port port;
	struct strict_link *links;
	struct strict_packets posted; /* Receive buffers have no link. */
	struct strict_packets to_self;
};

/* Before libfabric 2.1, threads that open tcp endpoints at once race. */
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static struct fi_info *tcp_info;

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

struct strict_packet *strict_packet_new(const struct strict_header *header)
{
	struct strict_packet *packet = strict_allocate(sizeof(*packet) + header->length);
	packet->header = *header;
	return packet;
}

struct strict_packet *strict_packets_pop(struct strict_packets *packets)
{
	struct strict_packet *packet = TAILQ_FIRST(packets);
	if (packet)
		TAILQ_REMOVE(packets, packet, queue);
	return packet;
}

void strict_packets_free(struct strict_packets *packets)
{
	for (struct strict_packet *packet = TAILQ_FIRST(packets), *next; packet; packet = next) {
		next = TAILQ_NEXT(packet, queue);
		free(packet);
	}
	TAILQ_INIT(packets);
}

static uint16_t check_of(struct strict_address address)
{
	return (uint16_t)(0x5717 ^ address.port ^ address.nonce ^ (address.nonce >> 16));
}

static struct sockaddr_in socket_address(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = port,
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

static struct fi_info *find_tcp(void)
{
	const char *name = strict_real()->version() < FI_VERSION(1, 18) ? "net" : "tcp";
	struct fi_info *hints = fi_allocinfo();
	if (!hints)
		strict_fail("no memory for hints");
	hints->caps = FI_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->fabric_attr->prov_name = strdup(name);
	struct fi_info *list = NULL, *found = NULL;
	strict_real()->getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &list);
	for (struct fi_info *info = list; info && !found; info = info->next)
		if (strcmp(info->fabric_attr->prov_name, name) == 0)
			found = fi_dupinfo(info);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	if (!found)
		strict_fail("libfabric offers no %s provider on 127.0.0.1; unset FI_PROVIDER",
			    name);
	return found;
}

static int open_tcp(struct strict_wire *wire)
{
	struct fi_av_attr av = { .type = FI_AV_TABLE, .count = 16 };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT, .size = 256 };
	if (!tcp_info)
		tcp_info = find_tcp();
	int err = strict_real()->fabric(tcp_info->fabric_attr, &wire->fabric, NULL);
	err = err ? err : fi_domain(wire->fabric, tcp_info, &wire->domain, NULL);
	err = err ? err : fi_av_open(wire->domain, &av, &wire->av, NULL);
	err = err ? err : fi_cq_open(wire->domain, &cq, &wire->cq, NULL);
	err = err ? err : fi_endpoint(wire->domain, tcp_info, &wire->ep, NULL);
	err = err ? err : fi_ep_bind(wire->ep, &wire->av->fid, 0);
	err = err ? err : fi_ep_bind(wire->ep, &wire->cq->fid, FI_TRANSMIT | FI_RECV);
	return err ? err : fi_enable(wire->ep);
}

static void post_receive(struct strict_wire *wire, struct strict_packet *buffer)
{
	ssize_t err =
		fi_recv(wire->ep, &buffer->header, sizeof(buffer->header) + STRICT_MAX_PAYLOAD,
			NULL, FI_ADDR_UNSPEC, buffer);
	if (err)
		strict_fail("tcp refused a receive: %s", fi_strerror((int)-err));
}

int strict_wire_open(struct strict_port port, struct strict_wire **out,
		     struct strict_address *address)
{
	struct strict_wire *wire = strict_allocate(sizeof(*wire));
	wire->port = port;
	TAILQ_INIT(&wire->posted);
	TAILQ_INIT(&wire->to_self);
	pthread_mutex_lock(&setup_lock);
	strict_enter_libfabric();
	int err = open_tcp(wire);
	strict_leave_libfabric();
	pthread_mutex_unlock(&setup_lock);

	struct sockaddr_in name = { 0 };
	size_t length = sizeof(name);
	err = err ? err : fi_getname(&wire->ep->fid, &name, &length);
	if (!err && getrandom(&wire->address, sizeof(wire->address), 0) < 0)
		err = -errno;
	if (err) {
		strict_wire_close(wire);
		return err;
	}
	wire->address.port = name.sin_port;
	wire->address.check = check_of(wire->address);
	for (int i = 0; i < RECEIVE_BUFFERS; i++) {
		struct strict_packet *buffer =
			strict_packet_new(&(struct strict_header){ .length = STRICT_MAX_PAYLOAD });
		TAILQ_INSERT_TAIL(&wire->posted, buffer, queue);
		post_receive(wire, buffer);
	}
	*address = wire->address;
	*out = wire;
	return 0;
}

void strict_wire_close(struct strict_wire *wire)
{
	/* A fid is the first member of each object. */
	void *objects[] = { wire->ep, wire->cq, wire->av, wire->domain, wire->fabric };
	pthread_mutex_lock(&setup_lock);
	for (size_t i = 0; i < sizeof(objects) / sizeof(objects[0]); i++)
		if (objects[i])
			fi_close(objects[i]);
	pthread_mutex_unlock(&setup_lock);
	for (struct strict_link *link = wire->links, *next; link; link = next) {
		next = link->next;
		strict_packets_free(&link->tx_queue);
		free(link->partial);
		free(link);
	}
	strict_packets_free(&wire->posted);
	strict_packets_free(&wire->to_self);
	free(wire);
}

struct strict_link *strict_wire_link(struct strict_wire *wire, struct strict_address address)
{
	struct strict_link *link;
	for (link = wire->links; link; link = link->next)
		if (strict_same_address(link->address, address))
			return link;
	link = strict_allocate(sizeof(*link));
	link->address = address;
	TAILQ_INIT(&link->tx_queue);
	struct sockaddr_in name = socket_address(address.port);
	link->gone = address.check != check_of(address) ||
		     fi_av_insert(wire->av, &name, 1, &link->inner, 0, NULL) != 1;
	link->next = wire->links;
	wire->links = link;
	return link;
}

/* tcp never reports a refused connection, but a port that can be bound has no listener. */
void strict_link_probe(struct strict_link *link)
{
	if (link->gone || now() < link->next_probe)
		return;
	link->next_probe = now() + PROBE_NS;
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	struct sockaddr_in name = socket_address(link->address.port);
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	link->gone = bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0;
	close(fd);
}

static void drain_tx_queue(struct strict_wire *wire, struct strict_link *link)
{
	if (TAILQ_EMPTY(&link->tx_queue) || now() < link->next_attempt)
		return;
	strict_link_probe(link);
	if (link->gone)
		strict_packets_free(&link->tx_queue);
	for (struct strict_packet *packet; (packet = TAILQ_FIRST(&link->tx_queue));) {
		strict_enter_libfabric();
		ssize_t err = fi_send(wire->ep, &packet->header,
				      sizeof(packet->header) + packet->header.length, NULL,
				      link->inner, packet);
		strict_leave_libfabric();
		if (err) {
			link->next_attempt = now() + RETRY_NS;
			return;
		}
		TAILQ_REMOVE(&link->tx_queue, packet, queue);
		TAILQ_INSERT_TAIL(&wire->posted, packet, queue);
	}
}

void strict_wire_send(struct strict_wire *wire, struct strict_link *link,
		      struct strict_packet *packet)
{
	packet->link = link;
	packet->header.from = wire->address;
	packet->header.source = wire->port;
	packet->header.to = link->address;
	if (link->address.port == wire->address.port && !link->gone) {
		TAILQ_INSERT_TAIL(&wire->to_self, packet, queue);
		return;
	}
	TAILQ_INSERT_TAIL(&link->tx_queue, packet, queue);
	drain_tx_queue(wire, link);
}

static void take_completion(struct strict_wire *wire, struct strict_packet *packet, bool failed,
			    struct strict_packets *arrived)
{
	if (packet->link) {
		packet->link->gone |= failed;
		TAILQ_REMOVE(&wire->posted, packet, queue);
		free(packet);
		return;
	}
	if (!failed && packet->header.length <= STRICT_MAX_PAYLOAD) {
		struct strict_packet *copy = strict_packet_new(&packet->header);
		memcpy(copy->payload, packet->payload, packet->header.length);
		copy->link = strict_wire_link(wire, packet->header.from);
		TAILQ_INSERT_TAIL(arrived, copy, queue);
	}
	post_receive(wire, packet);
}

void strict_wire_progress(struct strict_wire *wire, struct strict_packets *arrived)
{
	TAILQ_CONCAT(arrived, &wire->to_self, queue);
	for (struct strict_link *link = wire->links; link; link = link->next)
		drain_tx_queue(wire, link);
	for (int turn = 0; turn < MAX_READS_PER_TURN; turn++) {
		struct fi_cq_entry entries[8];
		struct fi_cq_err_entry error = { 0 };
		strict_enter_libfabric();
		ssize_t count = fi_cq_read(wire->cq, entries, 8);
		strict_leave_libfabric();
		for (ssize_t i = 0; i < count; i++)
			take_completion(wire, entries[i].op_context, false, arrived);
		if (count == -FI_EAVAIL && fi_cq_readerr(wire->cq, &error, 0) == 1 &&
		    error.op_context)
			take_completion(wire, error.op_context, true, arrived);
		else if (count <= 0)
			return;
	}
}
