/* Names slow and dead NICs, hosts and links. A NIC is at fault if its legs to several hosts are;
 * what that leaves unexplained is a link's. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "cli/diagnose/net_map.h"
#include "cli/diagnose/verdict.h"

/* Of the usual speed. The first is lower where healthy legs differ much. */
#define SLOW 0.4
#define FAST 0.5
#define FAIR 0.9 /* evenness */
/* There are more links than NICs to be unlucky: for all its legs together, and for some. */
#define SLOW_LINK 0.3
#define SLOW_PART 0.17
#define LONE_LEG_LOST 4.0 /* seconds; one connection may be starved for less */
/* Of the most time that any leg has lost. In lock-step, a lesser delay holds nobody up. */
#define TELLING 0.5
#define BESIDE_ANOTHER_FAULT 6.0 /* seconds that count as lost, where a culprit is known */
#define MOSTLY 0.6
#define LEAST_BUSY 0.75 /* seconds of slow legs; less does not hold a job up */
#define NOTHING_MOVES 6.0

struct inquiry {
	struct ry_diagnosis *diagnosis;
	struct ry_net_map map;
	bool *excused; /* by member: its own fault explains its legs */
	double most_lost;
	bool of_dead; /* It is about dead legs, and not slow ones. */
};

struct tally {
	size_t bad, good;
	const struct ry_leg *example;
	bool several; /* bad legs to more than one place */
	double busy, speed, most_lost;
};

static bool is_unheard(const struct ry_leg *leg)
{
	const struct ry_contact *contact = leg->contact;
	if (contact->view == RY_VIEW_ANSWERING)
		return contact->wait >= NOTHING_MOVES && contact->reason == RY_WAIT_DELIVERY &&
		       leg->flow->bytes == 0 && (leg->flow->busy > 0 || !contact->flow_count);
	return contact->view == RY_VIEW_LOST ||
	       ((contact->view == RY_VIEW_SILENT || contact->view == RY_VIEW_PAUSED) &&
		contact->wait >= RY_SILENCE);
}

static bool is_slow(const struct inquiry *inquiry, const struct ry_leg *leg)
{
	return leg->measured &&
	       leg->speed < leg->usual * fmax(fmin(SLOW, pow(inquiry->map.evenness, 2)), SLOW_PART);
}

static void grade(struct inquiry *inquiry, struct ry_leg *leg)
{
	const struct ry_flow *flow = leg->flow;
	bool dead = flow->down || flow->unreachable || is_unheard(leg);
	leg->explained |= inquiry->excused[leg->members[RY_SENDING]->index] ||
			  inquiry->excused[leg->members[RY_RECEIVING]->index];
	leg->bad = inquiry->of_dead ? dead : !dead && is_slow(inquiry, leg);
	leg->good = inquiry->of_dead ? !dead && leg->contact->view == RY_VIEW_ANSWERING
				     : leg->measured && leg->speed >= FAST * leg->usual;
	if (leg->bad && !leg->explained && !inquiry->of_dead) {
		leg->lost = flow->busy * (1 - leg->mean_speed / leg->usual);
		inquiry->most_lost = fmax(inquiry->most_lost, leg->lost);
	}
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++)
		leg->ports[side]->bad_legs += leg->bad && !leg->explained;
}

/* Leaves out the bad legs that have lost less than `least`. */
static void count(struct tally *tally, const struct ry_leg *leg, const struct ry_members *place,
		  double least)
{
	tally->good += leg->good;
	if (!leg->bad || leg->explained || leg->lost < least)
		return;
	if (!tally->bad++)
		tally->example = leg;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++) {
		const struct ry_members *end = leg->ports[side]->place;
		tally->several |= end != place && end != tally->example->ports[RY_SENDING]->place &&
				  end != tally->example->ports[RY_RECEIVING]->place;
	}
	tally->most_lost = fmax(tally->most_lost, leg->lost);
	tally->busy += leg->flow->busy;
	tally->speed += (leg->mean_speed - tally->speed) / (double)tally->bad;
}

/* RY_SIDES counts both. */
static struct tally tally_of(const struct ry_port *port, enum ry_leg_end only, double least)
{
	struct tally tally = { 0 };
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++)
		RY_EACH_OF (leg, port->legs[side],
			    only == side || only == RY_SIDES ? port->counts[side] : 0)
			count(&tally, leg, port->place, least);
	return tally;
}

static bool works(const struct ry_port *port, enum ry_leg_end only)
{
	return tally_of(port, only, 0).good;
}

static bool is_telling(const struct inquiry *inquiry, struct tally tally)
{
	return inquiry->of_dead ||
	       (tally.busy >= LEAST_BUSY && tally.most_lost >= TELLING * inquiry->most_lost);
}

static bool is_mostly_bad(struct tally tally)
{
	return tally.bad && (double)tally.bad >= MOSTLY * (double)(tally.bad + tally.good);
}

static void find_guilty(const struct inquiry *inquiry, struct ry_port *port)
{
	port->guilty = true;
	port->dead |= inquiry->of_dead;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++)
		RY_EACH_OF (leg, port->legs[side], port->counts[side])
			leg->explained = true;
}

/* With one peer, a NIC cannot be told from the link to it. The NIC is likelier, if the other end
 * works with others. */
static bool has_only_a_healthy_peer(const struct ry_port *port, struct tally both)
{
	if (both.good || !both.example)
		return false;
	enum ry_leg_end far = both.example->ports[RY_SENDING] == port ? RY_RECEIVING : RY_SENDING;
	return works(both.example->ports[far], far);
}

/* In a congested exchange, losses starve some paths of one NIC or another for a while, and the
 * shares that they get differ widely. A slow NIC holds its paths lower than that, or for longer. */
static bool may_be_unlucky(const struct inquiry *inquiry, struct tally tally)
{
	return !inquiry->of_dead && inquiry->map.evenness < FAIR &&
	       tally.example->members[RY_SENDING]->contact_count >= RY_MANY_PEERS &&
	       tally.most_lost <= LONE_LEG_LOST &&
	       (!tally.several || tally.speed >= SLOW_PART * tally.example->usual);
}

static bool convicts(const struct inquiry *inquiry, struct tally tally)
{
	return is_mostly_bad(tally) && is_telling(inquiry, tally) &&
	       !may_be_unlucky(inquiry, tally);
}

/* Only the legs count that have lost much time, unless none works. In one direction, two such legs
 * could be a slow link and bad luck. */
static struct tally case_against(const struct inquiry *inquiry, const struct ry_port *port,
				 enum ry_leg_end only)
{
	struct tally all = tally_of(port, only, 0);
	return !all.good && (only == RY_SIDES || all.bad > 2)
		       ? all
		       : tally_of(port, only, TELLING * inquiry->most_lost);
}

static bool is_guilty(const struct inquiry *inquiry, const struct ry_port *port)
{
	struct tally out = case_against(inquiry, port, RY_SENDING),
		     in = case_against(inquiry, port, RY_RECEIVING),
		     both = case_against(inquiry, port, RY_SIDES);
	return (out.several && convicts(inquiry, out)) || (in.several && convicts(inquiry, in)) ||
	       (convicts(inquiry, both) && (both.several || has_only_a_healthy_peer(port, both)));
}

/* A host's traffic may gather on one of its slow NICs, so that the others lose little time. */
static bool shares_the_fault(const struct inquiry *inquiry, const struct ry_port *port)
{
	const struct ry_ports *ports = &inquiry->map.places[port->place->index];
	bool beside_a_slow_one = false, is_slow = false;
	RY_EACH_OF (other, ports->list, ports->count)
		beside_a_slow_one |= other->guilty;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++) {
		struct tally tally = tally_of(port, side, 0);
		is_slow |= is_mostly_bad(tally) && tally.busy >= LEAST_BUSY;
	}
	return beside_a_slow_one && is_slow;
}

static int most_bad_legs_first(const void *left, const void *right)
{
	const struct ry_port *a = *(void *const *)left, *b = *(void *const *)right;
	if (a->bad_legs != b->bad_legs)
		return a->bad_legs > b->bad_legs ? -1 : 1;
	return RY_COMPARE(a->place->index, b->place->index);
}

static void find_guilty_ports(const struct inquiry *inquiry)
{
	struct ry_port **suspects = NULL;
	size_t suspect_count = 0;
	RY_EACH_IN (ports, inquiry->map.places, inquiry->map.place_count) {
		RY_EACH_OF (port, ports->list, ports->count)
			if (port->bad_legs)
				*RY_APPEND(suspects, suspect_count) = port;
	}
	if (suspect_count)
		qsort(suspects, suspect_count, sizeof(void *), most_bad_legs_first);
	RY_EACH_OF (port, suspects, suspect_count)
		if (is_guilty(inquiry, port))
			find_guilty(inquiry, port);
	RY_EACH_OF (port, suspects, inquiry->of_dead ? 0 : suspect_count)
		if (!port->guilty && shares_the_fault(inquiry, port))
			find_guilty(inquiry, port);
	free(suspects);
}

static const char *host_of(const struct ry_members *place)
{
	return (*place->members)->host;
}

/* The process that uses the place's NIC, or any of them, if there is only one. */
static const struct ry_member *user_of(const struct ry_members *place, const struct ry_port *port)
{
	const struct ry_member *user = place->count == 1 ? *place->members : NULL;
	for (enum ry_leg_end side = 0; port && side < RY_SIDES; side++) {
		RY_EACH_OF (leg, port->legs[side], port->counts[side]) {
			if (user && user != leg->members[side])
				return NULL;
			user = leg->members[side];
		}
	}
	return user;
}

static struct ry_words say_port(const struct inquiry *inquiry, const struct ry_port *port,
				bool *alone)
{
	size_t bad = 0, all = 0;
	const struct ry_leg *first = NULL;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++) {
		RY_EACH_OF (leg, port->legs[side], port->counts[side]) {
			all += leg->bad || leg->good;
			bad += leg->bad;
			if (leg->bad && !first)
				first = leg;
			*alone &= !leg->bad ||
				  leg->ports[!side]->place ==
					  first->ports[first->ports[RY_SENDING] == port]->place;
		}
	}
	const char *name = *port->name ? port->name : "It";
	if (inquiry->of_dead || !first)
		return ry_say("%s is down or silent on %zu of %zu paths to and from it.", name, bad,
			      all);
	return ry_say("%s sends at %s and receives at %s while busy, against %s elsewhere; %zu of "
		      "its %zu paths are slow.",
		      name, ry_say_rate(ry_port_speed(port, RY_SENDING)).text,
		      ry_say_rate(ry_port_speed(port, RY_RECEIVING)).text,
		      ry_say_rate(first->usual).text, bad, all);
}

/* `port` is NULL for all of the place's. */
static void blame_ports(const struct inquiry *inquiry, const struct ry_ports *ports,
			const struct ry_port *port)
{
	const struct ry_members *place = (*ports->list)->place;
	char evidence[1200] = "";
	bool alone = true;
	RY_EACH_OF (each, ports->list, ports->count)
		if (each->guilty && (!port || each == port))
			ry_text_add(evidence, sizeof(evidence), " ", "%s",
				    say_port(inquiry, each, &alone).text);
	if (alone)
		ry_text_add(evidence, sizeof(evidence), " ",
			    "It has only one peer, which is well with others, so the link between "
			    "the two would look the same.");
	const char *rail = port && *port->name ? port->name : NULL;
	struct ry_blame blame = { RY_KIND_DEAD_RAIL,
				  place,
				  user_of(place, port),
				  rail,
				  alone,
				  .evidence = ry_format("%s", evidence) };
	if (!inquiry->of_dead)
		blame.kind = rail ? RY_KIND_SLOW_NIC : RY_KIND_SLOW_HOST;
	blame.headline = rail ? ry_format("%s %s of %s is %s", inquiry->of_dead ? "Rail" : "NIC",
					  rail, host_of(place), inquiry->of_dead ? "dead" : "slow")
			      : ry_format("Host %s is %s on all its rails", host_of(place),
					  inquiry->of_dead ? "unreachable" : "slow");
	ry_blame(inquiry->diagnosis, blame);
}

static void blame_place(const struct inquiry *inquiry, const struct ry_ports *ports)
{
	size_t guilty = 0, well = 0;
	RY_EACH_OF (port, ports->list, ports->count) {
		guilty += port->guilty;
		well += !port->guilty && works(port, RY_SIDES);
	}
	if (guilty > 1 && !well)
		blame_ports(inquiry, ports, NULL);
	else
		RY_EACH_OF (port, ports->list, ports->count)
			if (port->guilty)
				blame_ports(inquiry, ports, port);
}

static struct ry_words say_link(const struct inquiry *inquiry, struct tally tally, bool one_way)
{
	const struct ry_leg *leg = tally.example;
	if (inquiry->of_dead)
		return ry_say("It is down or silent on %zu path%s.", tally.bad,
			      RY_PLURAL(tally.bad));
	return ry_say("Data goes from %s to %s%s at %s while busy, against %s elsewhere.",
		      host_of(leg->ports[RY_SENDING]->place),
		      host_of(leg->ports[RY_RECEIVING]->place), one_way ? "" : " and back",
		      ry_say_rate(tally.speed).text, ry_say_rate(leg->usual).text);
}

static void blame_link(const struct inquiry *inquiry, struct tally tally, bool one_rail,
		       bool one_way)
{
	struct ry_port *const *ends = tally.example->ports;
	bool cleared = true;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++)
		cleared &= works(ends[side], inquiry->of_dead ? RY_SIDES : side);
	char *headline = ry_format(
		"The link between %s and %s is %s%s%s%s", host_of(ends[RY_SENDING]->place),
		host_of(ends[RY_RECEIVING]->place), inquiry->of_dead ? "dead" : "slow",
		one_rail ? " on " : "", one_rail ? ends[RY_SENDING]->name : "",
		cleared ? "" : "; the evidence cannot tell its two ends apart");
	const char *ends_are = cleared ? "Both are well with other hosts."
				       : "They have no other such traffic to compare with, "
					 "so a fault at either end would look the same.";
	enum ry_kind kind = inquiry->of_dead ? RY_KIND_DEAD_RAIL : RY_KIND_SLOW_LINK;
	for (enum ry_leg_end side = 0; side < RY_SIDES; side++, headline = NULL) {
		const struct ry_port *port = ends[side];
		ry_blame(inquiry->diagnosis,
			 (struct ry_blame){ kind, port->place, user_of(port->place, port),
					    one_rail ? port->name : NULL, !cleared, headline,
					    .evidence = ry_format(
						    "%s %s", say_link(inquiry, tally, one_way).text,
						    ends_are) });
	}
}

static bool has_dead_port(const struct inquiry *inquiry, const struct ry_members *place)
{
	const struct ry_ports *ports = &inquiry->map.places[place->index];
	RY_EACH_OF (port, ports->list, ports->count)
		if (port->dead)
			return true;
	return false;
}

/* All the legs between the two places of this one. */
static void judge_link(const struct inquiry *inquiry, const struct ry_leg *first)
{
	const struct ry_members *near = first->ports[RY_SENDING]->place,
				*far = first->ports[RY_RECEIVING]->place;
	const struct ry_ports *ports = &inquiry->map.places[near->index];
	struct tally tally = { 0 };
	bool one_rail = *first->flow->rail, one_way = true;
	double all = 0, bad = 0, measured = 0; /* for geometric means */
	RY_EACH_OF (port, ports->list, ports->count) {
		for (enum ry_leg_end side = 0; side < RY_SIDES; side++) {
			RY_EACH_OF (leg, port->legs[side], port->counts[side]) {
				if (leg->ports[!side]->place != far || leg->explained)
					continue;
				count(&tally, leg, near, 0);
				if (leg->measured) {
					measured++;
					all += log(fmax(leg->mean_speed / leg->usual, 0.1));
					bad += leg->bad ? log(fmax(leg->speed / leg->usual, 0.01))
							: 0;
				}
				one_rail &= !leg->bad || port == first->ports[RY_SENDING];
				one_way &= !leg->bad || side == RY_SENDING;
				leg->explained = leg->bad;
			}
		}
	}
	tally.example = first;
	bool slow = exp(all / measured) < SLOW_LINK ||
		    (exp(bad / (double)tally.bad) < SLOW_PART &&
		     (tally.bad > 1 || tally.most_lost > LONE_LEG_LOST));
	/* What has moved from a dead NIC crowds its host's others. */
	slow &= !has_dead_port(inquiry, near) && !has_dead_port(inquiry, far);
	/* In a congested exchange, some pair is always unlucky for a while in one direction. One
	 * that is so in both is cleared by a worse path, which may be among the missing. */
	if ((one_way || (inquiry->diagnosis->job->missing && inquiry->map.evenness < FAIR)) &&
	    first->members[RY_SENDING]->contact_count >= RY_MANY_PEERS)
		slow &= tally.most_lost > LONE_LEG_LOST;
	if ((slow || inquiry->of_dead) && is_telling(inquiry, tally))
		blame_link(inquiry, tally, one_rail, one_way);
}

/* What so many hosts have in common is the job's design, or a fault of no one host. */
static void drop_if_widespread(const struct inquiry *inquiry, size_t before)
{
	struct ry_diagnosis *diagnosis = inquiry->diagnosis;
	bool *named = ry_zeroed(inquiry->map.place_count, sizeof(*named)), went_down = false;
	size_t places = 0;
	for (size_t i = before; i < diagnosis->count; i++) {
		places += !named[diagnosis->culprits[i].place->index];
		named[diagnosis->culprits[i].place->index] = true;
	}
	free(named);
	if (places <= ry_max(inquiry->map.place_count / 2, 2))
		return;
	const char *rail = diagnosis->culprits[before].rail;
	for (size_t i = before; i < diagnosis->count; i++)
		rail = diagnosis->culprits[i].rail == rail ? rail : NULL;
	ry_acquit(diagnosis, before, diagnosis->count);
	RY_EACH_IN (leg, inquiry->map.legs, inquiry->map.leg_count)
		went_down |= leg->bad && !leg->flow->unreachable;
	struct ry_words words =
		ry_say("Paths%s%s are %s at %zu of %zu hosts.", rail ? " on " : "", rail ?: "",
		       inquiry->of_dead ? "dead" : "slow", places, inquiry->map.place_count);
	if (inquiry->of_dead && went_down)
		ry_blame(diagnosis, (struct ry_blame){ RY_KIND_DEAD_RAIL, .rail = rail,
						       .headline = ry_format(
							       "A switch or a whole rail is dead"),
						       .evidence = ry_format("%s", words.text) });
	else
		ry_note_that(diagnosis, words);
}

static void inquire(struct inquiry *inquiry)
{
	const struct ry_net_map *map = &inquiry->map;
	size_t before = inquiry->diagnosis->count;
	RY_EACH_IN (ports, map->places, map->place_count)
		RY_EACH_OF (port, ports->list, ports->count)
			port->bad_legs = port->guilty = 0;
	RY_EACH_IN (leg, map->legs, map->leg_count)
		grade(inquiry, leg);
	find_guilty_ports(inquiry);
	RY_EACH_IN (ports, map->places, map->place_count)
		blame_place(inquiry, ports);
	RY_EACH_IN (leg, map->legs, map->leg_count)
		if (leg->bad && !leg->explained)
			judge_link(inquiry, leg);
	drop_if_widespread(inquiry, before);
}

/* A path that is slow enough is given up, which makes a dead link of what is only slow. */
static void acquit_dead_links(struct ry_diagnosis *diagnosis)
{
	bool *slow = ry_zeroed(diagnosis->job->place_count, sizeof(*slow));
	RY_EACH_IN (blame, diagnosis->culprits, diagnosis->count)
		if (blame->kind <= RY_KIND_SLOW_LINK)
			slow[blame->place->index] = true;
	for (size_t i = diagnosis->count; i-- > 1;) {
		const struct ry_blame *far = &diagnosis->culprits[i], *near = far - 1;
		if (far->kind == RY_KIND_DEAD_RAIL && !far->headline &&
		    (slow[near->place->index] || slow[far->place->index])) {
			ry_acquit(diagnosis, i - 1, i + 1);
			i--;
		}
	}
	free(slow);
}

void ry_judge_network(struct ry_diagnosis *diagnosis)
{
	const struct ry_job *job = diagnosis->job;
	struct inquiry inquiry = { diagnosis, .excused = ry_zeroed(job->count, sizeof(bool)),
				   .of_dead = true };
	size_t late = 0;
	RY_EACH_IN (blame, diagnosis->culprits, diagnosis->count) {
		late += blame->kind == RY_KIND_LATE;
		if (!blame->place || blame->kind == RY_KIND_LATE)
			continue;
		RY_EACH_OF (member, blame->place->members, blame->place->count)
			inquiry.excused[member->index] |= !blame->member || blame->member == member;
	}
	bool stands_still = diagnosis->count > late;
	/* The error that a culprit causes may end others, whose peers then lose them too. */
	RY_EACH_OF (member, job->members, stands_still ? job->count : 0)
		inquiry.excused[member->index] |= member->left && ry_sees(member, RY_VIEW_CLOSED);
	ry_net_map_make(&inquiry.map, job);
	inquire(&inquiry);
	size_t before = diagnosis->count;
	inquiry.of_dead = false;
	inquiry.most_lost = before ? BESIDE_ANOTHER_FAULT : 0;
	if (!stands_still)
		inquire(&inquiry);
	/* Ranks behind a slow network idle too. */
	if (diagnosis->count > before) {
		ry_acquit(diagnosis, 0, late);
		acquit_dead_links(diagnosis);
	}
	ry_net_map_free(&inquiry.map);
	free(inquiry.excused);
}
