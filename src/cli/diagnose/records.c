/* Turns records, and the dumps of 0.2.0, into processes and what they say of their peers. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/diagnose/job.h"
#include "stats/waits.h"

#define FOR_EVER 1e9

static const char *const views[RY_VIEWS] = { "answering", "gone", "silent",  "paused",
					     "closed",	  "lost", "oversize" };
static const char *const stances[] = { "", "idle", "holding", "listening", "waiting" };

static const char *text_in(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static const char *kept(struct ry_evidence *evidence, const char *text)
{
	const json_t *known = json_object_get(evidence->texts, text ?: "");
	if (known)
		return json_string_value(known);
	struct ry_words plain = ry_say("%.*s", RY_PAGE_TEXT - 1, text ?: "");
	if (!json_object_get(evidence->texts, plain.text))
		json_object_set_new_nocheck(evidence->texts, plain.text,
					    json_string_nocheck(plain.text));
	return json_string_value(json_object_get(evidence->texts, plain.text));
}

static json_int_t integer_in(const json_t *object, const char *key, json_int_t fallback)
{
	const json_t *value = json_object_get(object, key);
	return json_is_integer(value) && json_integer_value(value) >= 0 ? json_integer_value(value)
									: fallback;
}

static double amount(const json_t *value)
{
	double number = json_number_value(value);
	return number < 0 ? 0 : number < 1e18 ? number : 1e18;
}

static double seconds_in(const json_t *object, const char *key)
{
	return amount(json_object_get(object, key)) / 1000;
}

static unsigned choice_of(const char *text, const char *const *choices, size_t count)
{
	while (--count && strcmp(text, choices[count]) != 0)
		;
	return (unsigned)count;
}

static enum ry_wait_reason reason_in(const json_t *object)
{
	enum ry_wait_reason reason = 0;
	while (reason < RY_WAIT_REASONS &&
	       strcmp(text_in(object, "waiting_for"), ry_wait_words(reason).object) != 0)
		reason++;
	return reason;
}

/* Pods on one host's network have its name, and often the same process id. */
struct identity_keys {
	const char *host, *pid, *rank;
};

static const struct identity_keys own = { "host", "pid", "rank" },
				  peers = { "peer", "peer_pid", "peer_rank" };

/* NULL unless the object names a process. */
static struct ry_member *member_in(struct ry_evidence *evidence, const json_t *object,
				   const struct identity_keys *keys)
{
	const char *host = kept(evidence, text_in(object, keys->host));
	json_int_t pid = integer_in(object, keys->pid, -1);
	json_int_t rank = integer_in(object, keys->rank, RY_NO_RANK);
	if (!*host || pid < 0)
		return NULL;
	char key[2 * RY_PAGE_TEXT];
	RY_PRINT(key, "%lld %lld %s", pid, rank, host);
	const json_t *number = json_object_get(evidence->numbers, key);
	if (number)
		return evidence->members[json_integer_value(number)];
	json_object_set_new_nocheck(evidence->numbers, key,
				    json_integer((json_int_t)evidence->count));
	struct ry_member *member = ry_zeroed(1, sizeof(*member));
	*member = (struct ry_member){ host, kept(evidence, ""), pid, rank, .at = -1 };
	return *RY_APPEND(evidence->members, evidence->count) = member;
}

void ry_member_begin_anew(struct ry_member *member, json_int_t at)
{
	RY_EACH_IN (contact, member->contacts, member->contact_count)
		free(contact->flows);
	free(member->contacts);
	*member = (struct ry_member){ member->host, member->job, member->pid, member->rank,
				      .at = at };
}

static void add_process(struct ry_evidence *evidence, struct ry_member *member,
			const json_t *record)
{
	member->has_snapshot = true;
	member->job = kept(evidence, text_in(record, "job"));
	member->world_size = integer_in(record, "world_size", 0);
	member->network = integer_in(record, "network", 0);
	member->left = strcmp(text_in(record, "cause"), "dump") != 0;
	member->aborted = strcmp(text_in(record, "cause"), "abort") == 0;
	member->stopped = json_is_true(json_object_get(record, "stopped"));
	member->stance = choice_of(text_in(record, "stance"), stances, RY_COUNT(stances));
	member->listed_peers = integer_in(record, "peers", 0);
	member->connects = integer_in(record, "connects", -1);
	member->stale = seconds_in(record, "stale_ms");
	member->quiet = seconds_in(record, "quiet_ms");
	member->unsent = seconds_in(record, "unsent_ms");
	member->accept = seconds_in(record, "accept_ms");
	member->mean_unsent = seconds_in(record, "mean_unsent_ms");
	for (unsigned stance = RY_STANCE_IDLE; stance <= RY_STANCE_WAITING; stance++) {
		char key[32];
		RY_PRINT(key, "%s_ms", stances[stance]);
		for (size_t i = 0; i < RY_PERIODS; i++)
			member->stances[stance][i] =
				amount(json_array_get(json_object_get(record, key), i)) / 1000;
	}
}

static struct ry_flow flow_in(struct ry_evidence *evidence, const json_t *rail)
{
	const char *health = json_string_value(json_array_get(rail, 2)) ?: "";
	return (struct ry_flow){
		.rail = kept(evidence, json_string_value(json_array_get(rail, 0))),
		.peer_rail = kept(evidence, json_string_value(json_array_get(rail, 1))),
		.down = strcmp(health, "down") == 0 || strcmp(health, "held off") == 0,
		.unreachable = strcmp(health, "unreachable") == 0,
		.speed = amount(json_array_get(rail, 3)),
		.bytes = amount(json_array_get(rail, 4)),
		.busy = amount(json_array_get(rail, 5)) / 1000,
		.piece = amount(json_array_get(rail, 6)),
		.crowd = amount(json_array_get(rail, 7)) / 100,
	};
}

/* The same snapshot may be read twice. */
static bool takes_contact(const struct ry_member *member, const struct ry_member *peer)
{
	RY_EACH_IN (known, member->contacts, member->contact_count)
		if (known->peer == peer)
			return false;
	return member->contact_count < RY_PAGE_WAITS;
}

static bool add_peer(struct ry_evidence *evidence, struct ry_member *member, const json_t *record)
{
	struct ry_member *peer = member_in(evidence, record, &peers);
	const json_t *rails = json_object_get(record, "rails");
	if (!peer || !json_is_array(rails))
		return false;
	if (!takes_contact(member, peer))
		return true;
	struct ry_contact contact = {
		peer,
		choice_of(text_in(record, "state"), views, RY_VIEWS),
		reason_in(record),
		.wait = seconds_in(record, "wait_ms"),
		.failed = seconds_in(record, "failed_ms"),
		.waited = seconds_in(record, "waited_ms"),
		.crowd = amount(json_object_get(record, "crowd")) / 100,
		.flow_count = ry_min(json_array_size(rails), RY_PAGE_RAILS),
	};
	contact.flows = ry_resize(NULL, contact.flow_count, sizeof(*contact.flows));
	for (size_t i = 0; i < contact.flow_count; i++)
		contact.flows[i] = flow_in(evidence, json_array_get(rails, i));
	*RY_APPEND(member->contacts, member->contact_count) = contact;
	return true;
}

/* Of several snapshots of one process, the last taken counts. */
static bool add_record(struct ry_evidence *evidence, const json_t *record)
{
	json_int_t at = integer_in(record, "at", -1);
	if (!at && !integer_in(record, "processes", 1))
		return !json_object_set_new_nocheck(evidence->empty_hosts,
						    kept(evidence, text_in(record, "host")),
						    json_null());
	struct ry_member *member = at < 0 ? NULL : member_in(evidence, record, &own);
	if (!member || at < member->at)
		return member;
	if (at > member->at)
		ry_member_begin_anew(member, at);
	if (json_object_get(record, "peer"))
		return add_peer(evidence, member, record);
	if (!json_object_get(record, "stance"))
		return false;
	add_process(evidence, member, record);
	return true;
}

static void add_listed_wait(struct ry_evidence *evidence, struct ry_member *member,
			    const json_t *wait)
{
	const json_t *about = json_object_get(wait, "peer");
	struct ry_contact contact = {
		member_in(evidence, about, &own),
		choice_of(text_in(about, "state"), views, RY_VIEWS),
		reason_in(wait),
		.wait = amount(json_object_get(wait, "waited_seconds")),
	};
	member->stance = RY_STANCE_WAITING;
	if (contact.reason == RY_WAIT_CONNECT && contact.wait > member->accept)
		member->accept = contact.wait;
	/* The oldest comes first. */
	if (contact.peer && takes_contact(member, contact.peer))
		*RY_APPEND(member->contacts, member->contact_count) = contact;
}

static void add_listed_event(struct ry_member *member, const json_t *event)
{
	const char *text = text_in(event, "text");
	double ago = amount(json_object_get(event, "seconds_ago"));
	if (strncmp(text, "sent ", strlen("sent ")) == 0 ||
	    strncmp(text, "wrote ", strlen("wrote ")) == 0 ||
	    strncmp(text, "received ", strlen("received ")) == 0 ||
	    strncmp(text, "eager ", strlen("eager ")) == 0)
		member->quiet = member->unsent = ago < member->quiet ? ago : member->quiet;
}

/* A dump without records has only its waits and last events. */
static bool add_dump(struct ry_evidence *evidence, const json_t *dump)
{
	struct ry_member *member = member_in(evidence, dump, &own);
	if (!member || member->at > 0)
		return member;
	ry_member_begin_anew(member, 0);
	member->has_snapshot = true;
	member->stopped = json_is_true(json_object_get(dump, "stopped"));
	member->stance = RY_STANCE_IDLE;
	member->quiet = member->unsent = FOR_EVER;
	member->connects = -1;
	size_t i, j;
	const json_t *engine, *item;
	json_array_foreach (json_object_get(dump, "engines"), i, engine) {
		if (json_is_true(json_object_get(engine, "stale")))
			member->stale = amount(json_object_get(engine, "as_of_seconds_ago"));
		json_array_foreach (json_object_get(engine, "waits"), j, item)
			add_listed_wait(evidence, member, item);
		json_array_foreach (json_object_get(engine, "last_events"), j, item)
			add_listed_event(member, item);
	}
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth. */
size_t ry_evidence_add(struct ry_evidence *evidence, const json_t *value)
{
	const json_t *list = json_is_array(value) ? value : json_object_get(value, "records");
	if (!list)
		return json_is_array(json_object_get(value, "engines"))
			       ? add_dump(evidence, value)
			       : add_record(evidence, value);
	size_t found = 0;
	for (size_t i = 0; i < json_array_size(list); i++)
		found += ry_evidence_add(evidence, json_array_get(list, i));
	return found;
}
