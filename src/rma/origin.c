/* The way out: packs a peer's operations into parcels, sends those, and finishes the operations. */
#include "base/numbers.h"
#include "base/system.h"
#include "rma/private.h"

#include <string.h>

/* Longer than one of NCCL's rounds, which can make a pass for each device communicator. */
#define GATHER_TIME (3 * RY_US)

static int connect_to(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	int error = ry_connect(group->config.engine, group, group->handles[peer->rank],
			       &peer->out.comm);
	if (peer->out.comm)
		ry_hub_adopt(group->hub, peer->out.comm, ry_member_of(group, peer->rank),
			     peer->rank == (group->rank + 1) % group->ranks);
	return error;
}

static void pack(struct ry_rma_group *group, struct ry_rma_peer *peer, struct ry_parcel *parcel,
		 struct ry_rma_op *op)
{
	bool is_get = op->next.kind == RY_PIECE_GET;
	struct ry_piece *piece = &parcel->pieces[parcel->count];
	struct ry_piece_state *state = &parcel->states[parcel->count++];
	uint64_t room = group->config.piece_bytes - (ry_is_staged(group) ? parcel->data_size : 0);
	uint32_t length = is_get ? 0 : ry_min(op->next.rest, room);
	op->next.rest -= length;
	*piece = op->next;
	piece->length = length;
	*state = (struct ry_piece_state){ .local = op->local };
	op->next.offset += length;
	op->local.offset += length;
	if (ry_piece_has_data(piece)) {
		piece->value = parcel->data_size;
		parcel->data_size += ry_round_up(length, RY_PIECE_ALIGNMENT);
	}
	if (parcel->mark)
		parcel->gathers_until = ry_now() + GATHER_TIME;
	if (parcel->count == RY_PARCEL_PIECES || parcel->data_size >= group->config.piece_bytes)
		parcel->state = RY_PARCEL_FULL;
	if (!is_get && op->next.rest)
		return;
	ry_list_unlink(&op->link);
	if (is_get)
		ry_list_append(&peer->gets, &op->link);
	else
		state->ends = op;
}

/* The first piece is read at once. While more keep coming they gather, and cost fewer calls. */
static void download(struct ry_rma_group *group, struct ry_parcel *parcel)
{
	if (parcel->mark && parcel->state == RY_PARCEL_FILLING && ry_now() < parcel->gathers_until)
		return;
	bool copies = false;
	for (; parcel->staged < parcel->count; parcel->staged++) {
		const struct ry_piece *piece = &parcel->pieces[parcel->staged];
		const struct ry_piece_state *state = &parcel->states[parcel->staged];
		if (ry_is_staged(group) && ry_piece_has_data(piece))
			copies |= ry_rma_stage(group, RY_DOWNLOAD, state->local,
					       parcel->bytes + piece->value, piece->length);
	}
	if (copies)
		parcel->mark = ry_copier_mark(group->copier, RY_DOWNLOAD);
}

static void fill_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	struct ry_list *parcels = &peer->out.parcels;
	struct ry_parcel *last = RY_LIST_ITEM(parcels, parcels->prev, struct ry_parcel, link);
	for (struct ry_rma_op *op; (op = RY_LIST_FIRST(&peer->queue, struct ry_rma_op, link));) {
		if (!last || last->state != RY_PARCEL_FILLING)
			last = ry_parcel_take(&group->free_out, &peer->out, RY_PARCEL_FILLING);
		if (!last)
			return;
		pack(group, peer, last, op);
		if (last->state == RY_PARCEL_FULL)
			download(group, last);
	}
	if (last)
		download(group, last);
}

/* A parcel takes further pieces for as long as it has to wait for its downloads anyway. */
static int send_parcel(struct ry_rma_group *group, struct ry_rma_peer *peer,
		       struct ry_parcel *parcel)
{
	if (parcel->staged < parcel->count)
		return 0;
	int passed =
		parcel->mark ? ry_copier_has_passed(group->copier, RY_DOWNLOAD, parcel->mark) : 1;
	if (passed <= 0)
		return ry_rma_explain_gpu(passed);
	parcel->mark = 0;
	uint64_t count = parcel->count;
	size_t start = ry_is_staged(group) ? parcel->data_size : 0;
	size_t end = start + count * sizeof(struct ry_piece);
	memcpy(parcel->bytes + start, parcel->pieces, end - start);
	memcpy(parcel->bytes + end, &count, sizeof(count));
	int error = ry_send(peer->out.comm, parcel->bytes, end + sizeof(count), RY_TAG_PARCEL,
			    group->buffer.for_sending, &parcel->request);
	if (parcel->request)
		parcel->state = RY_PARCEL_SENT;
	group->posted = true;
	return error;
}

static int send_data(struct ry_rma_group *group, struct ry_rma_peer *peer, struct ry_parcel *parcel)
{
	for (; parcel->posted < parcel->count; parcel->posted++) {
		const struct ry_piece *piece = &parcel->pieces[parcel->posted];
		struct ry_piece_state *state = &parcel->states[parcel->posted];
		if (ry_is_staged(group) || !ry_piece_has_data(piece))
			continue;
		int error = ry_flow_prepare(&peer->out, state->local.window);
		if (!error)
			error = ry_send(peer->out.comm, ry_address_of(state->local), piece->length,
					RY_TAG_DATA, state->local.window->for_sending,
					&state->request);
		group->posted = true;
		if (!state->request)
			return error;
	}
	return 0;
}

static bool is_posted(const struct ry_parcel *parcel)
{
	return parcel->state == RY_PARCEL_SENT && parcel->posted == parcel->count;
}

static int send_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	RY_LIST_EACH (parcel, &peer->out.parcels, struct ry_parcel, link) {
		int error = parcel->state == RY_PARCEL_SENT ? 0 : send_parcel(group, peer, parcel);
		if (!error && parcel->state == RY_PARCEL_SENT)
			error = send_data(group, peer, parcel);
		if (error || !is_posted(parcel))
			return error;
	}
	return 0;
}

/* A put is done only once the engine has it, since that delivers even if the process exits. */
static int retire_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	RY_LIST_EACH (parcel, &peer->out.parcels, struct ry_parcel, link) {
		int error = ry_rma_settle(&parcel->request);
		if (!error)
			error = ry_parcel_settle(parcel);
		if (error || parcel->request || !is_posted(parcel) ||
		    parcel->finished < parcel->count)
			return error;
		for (unsigned i = 0; i < parcel->count; i++)
			if (parcel->states[i].ends)
				ry_rma_finish(group, parcel->states[i].ends);
		ry_parcel_give(&group->free_out, &peer->out, parcel);
	}
	return 0;
}

int ry_origin_advance(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	int error = 0, size;
	if (peer->out.has_news)
		error = peer->out.comm ? ry_peek(peer->out.comm, 0, &size) : 0;
	if (!peer->out.comm && (peer->out.has_news || !ry_list_empty(&peer->queue)))
		error = connect_to(group, peer);
	if (error || !peer->out.comm)
		return error;
	peer->out.has_news = false;
	error = retire_parcels(group, peer);
	if (error)
		return error;
	fill_parcels(group, peer);
	return send_parcels(group, peer);
}
