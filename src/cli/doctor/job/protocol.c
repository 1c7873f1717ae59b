/* Sends and receives the messages between members and the leader, and checks what is in them. */
#include "config.h"

#include "cli/doctor/job/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/host.h"

#define MAGIC "RYDOCJOB"
#define BODY_BYTES(member) sizeof(((struct ry_job_message *)NULL)->member)

static const size_t body_bytes[RY_JOB_MESSAGE_KINDS] = {
	[RY_JOB_HELLO] = BODY_BYTES(hello),	[RY_JOB_VERDICT] = BODY_BYTES(verdict),
	[RY_JOB_WELCOME] = BODY_BYTES(session), [RY_JOB_FINDING] = BODY_BYTES(finding),
	[RY_JOB_FACT] = BODY_BYTES(fact),	[RY_JOB_CHECKED] = BODY_BYTES(checked),
	[RY_JOB_TEST] = BODY_BYTES(test),	[RY_JOB_RESULT] = BODY_BYTES(result),
};

int ry_job_send(int link, const struct ry_job_message *message, uint64_t deadline)
{
	const char *body = (const char *)&message->hello;
	struct ry_job_header header = { .kind = message->kind,
					.bytes = (uint32_t)body_bytes[message->kind] };
	memcpy(header.magic, MAGIC, sizeof(header.magic));
	while (header.bytes && !body[header.bytes - 1])
		header.bytes--;
	int error = ry_socket_send(link, &header, sizeof(header), deadline);
	return error ? error : ry_socket_send(link, body, header.bytes, deadline);
}

static bool is_valid(const struct ry_job_message *message)
{
	const struct ry_job_hello *hello = &message->hello;
	switch (message->kind) {
	case RY_JOB_HELLO:
		return RY_TEXT_ENDS(hello->job) && RY_TEXT_ENDS(hello->host) &&
		       RY_TEXT_ENDS(hello->release) && hello->rank < hello->world_size;
	case RY_JOB_VERDICT:
		return RY_TEXT_ENDS(message->verdict.text);
	case RY_JOB_FINDING:
		return message->finding.severity < RY_SEVERITIES &&
		       RY_TEXT_ENDS(message->finding.check) &&
		       RY_TEXT_ENDS(message->finding.message) && RY_TEXT_ENDS(message->finding.fix);
	case RY_JOB_FACT:
		return message->fact.rule < RY_FACT_RULES && RY_TEXT_ENDS(message->fact.name) &&
		       RY_TEXT_ENDS(message->fact.value);
	case RY_JOB_CHECKED:
		return ry_inventory_is_valid(&message->checked.inventory);
	case RY_JOB_TEST:
		return message->test.count <= RY_INVENTORY_RAILS_MAX &&
		       ry_inventory_is_valid(&message->test.inventory);
	default:
		return true;
	}
}

/* Until `received` has reached `end`. `part` holds what comes from `start` on. */
static int fill(int link, struct ry_job_inbox *inbox, void *part, size_t start, size_t end)
{
	while (inbox->received < end) {
		ssize_t bytes = recv(link, (char *)part + (inbox->received - start),
				     end - inbox->received, MSG_DONTWAIT);
		if (bytes <= 0)
			return bytes ? -errno : -ECONNRESET;
		inbox->received += (size_t)bytes;
	}
	return 0;
}

int ry_job_receive(int link, struct ry_job_inbox *inbox, struct ry_job_message *message)
{
	struct ry_job_header *header = &inbox->header;
	int error = fill(link, inbox, header, 0, sizeof(*header));
	if (error)
		return error;
	if (memcmp(header->magic, MAGIC, sizeof(header->magic)) != 0 ||
	    header->kind >= RY_JOB_MESSAGE_KINDS || header->bytes > body_bytes[header->kind])
		return -EPROTO;
	inbox->body = ry_resize(inbox->body, header->bytes, 1);
	if ((error = fill(link, inbox, inbox->body, sizeof(*header),
			  sizeof(*header) + header->bytes)))
		return error;
	message->kind = header->kind;
	memset(&message->hello, 0, body_bytes[header->kind]);
	memcpy(&message->hello, inbox->body, header->bytes);
	free(inbox->body);
	*inbox = (struct ry_job_inbox){ 0 };
	return is_valid(message) ? 0 : -EPROTO;
}

struct ry_job_hello ry_job_hello(const struct ry_doctor *doctor, const struct ry_launch *own)
{
	struct ry_host host;
	struct stat network = { 0 };
	ry_host_read(&host);
	(void)stat("/proc/self/ns/net", &network);
	struct ry_job_hello hello = { RY_JOB_VERSION,
				      ry_text_hash(ry_say("%" PRIx64 " %ju %s", host.boot_id,
							  (uintmax_t)network.st_ino,
							  doctor->here.host)
							   .text),
				      own->rank, own->world_size, .release = PACKAGE_VERSION };
	RY_PRINT(hello.host, "%s", doctor->here.host);
	/* A name that was made of MASTER_ADDR may differ between the ranks of one job. */
	RY_PRINT(hello.job, "%s", strchr(own->job, ':') ? "" : own->job);
	return hello;
}
