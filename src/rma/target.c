/* The way in: takes a peer's parcels in order, checks their pieces, and gets the data into the
 * windows. Only then do a parcel's signals fall due, and its gets end. */
#include "base/log.h"
#include "base/numbers.h"
#include "rma/private.h"

#include <inttypes.h>
#include <string.h>

static int reject(const struct ry_rma_peer *peer)
{
	RY_WARN("rank %u of the group broke the protocol of one-sided operations.", peer->rank);
	return -EREMOTEIO;
}

static int receive(struct ry_rma_group *group, struct ry_rma_peer *peer, enum ry_rma_tag tag,
		   void *data, size_t size, struct ry_region *region, struct ry_request **out)
{
	group->posted = true;
	return ry_receive(peer->in.comm, 1, &data, &size, &(int){ tag }, &(void *){ region }, out);
}

static int receive_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	while (peer->in.has_news) {
		int size, error = ry_peek(peer->in.comm, RY_TAG_PARCEL, &size);
		peer->in.has_news = size >= 0;
		if (error || size < 0)
			return error;
		if ((size_t)size > group->parcel_bytes || (size_t)size < sizeof(uint64_t))
			return reject(peer);
		struct ry_parcel *parcel =
			ry_parcel_take(&group->free_in, &peer->in, RY_PARCEL_COMING);
		if (!parcel)
			return 0;
		parcel->peer = peer;
		parcel->size = size;
		error = receive(group, peer, RY_TAG_PARCEL, parcel->bytes, parcel->size,
				group->buffer.for_receiving, &parcel->request);
		if (!parcel->request) {
			ry_parcel_give(&group->free_in, &peer->in, parcel);
			return error;
		}
	}
	return 0;
}

static bool is_well_formed(const struct ry_rma_group *group, const struct ry_piece *piece)
{
	if (piece->kind == RY_PIECE_VALUE)
		return piece->length <= sizeof(piece->value) && !piece->rest;
	if (piece->kind == RY_PIECE_GET)
		return !piece->length;
	return piece->kind < RY_PIECE_KINDS && piece->length <= group->config.piece_bytes &&
	       piece->rest <= UINT64_MAX - piece->length;
}

static int open_parcel(const struct ry_rma_group *group, struct ry_parcel *parcel)
{
	uint64_t count;
	size_t end = parcel->size - sizeof(count);
	memcpy(&count, parcel->bytes + end, sizeof(count));
	if (count > RY_PARCEL_PIECES || count * sizeof(struct ry_piece) > end)
		return reject(parcel->peer);
	size_t start = end - count * sizeof(struct ry_piece);
	memcpy(parcel->pieces, parcel->bytes + start, end - start);
	parcel->count = count;
	parcel->state = RY_PARCEL_OPENED;
	for (const struct ry_piece *piece = parcel->pieces; count--; piece++) {
		bool is_inside = piece->value <= start && piece->length <= start - piece->value;
		if (!is_well_formed(group, piece) ||
		    (ry_is_staged(group) && ry_piece_has_data(piece) && !is_inside))
			return reject(parcel->peer);
	}
	return 0;
}

/* These are NULL if it has been closed. One that drains waits for the answers to our gets. */
static struct ry_window *data_window(const struct ry_rma_group *group, const struct ry_piece *piece)
{
	struct ry_window *window = ry_map_find(&group->windows_by_number, piece->window);
	return window && (window->is_open || piece->kind == RY_PIECE_ANSWER) ? window : NULL;
}

static struct ry_window *signal_window(const struct ry_rma_group *group,
				       const struct ry_piece *piece)
{
	struct ry_window *window = ry_map_find(&group->windows_by_number, piece->other_window);
	return window && window->is_open && piece->kind != RY_PIECE_GET ? window : NULL;
}

static int refuse(const struct ry_rma_peer *peer, const char *what, uint64_t offset, uint64_t size,
		  const struct ry_window *window)
{
	RY_WARN("refusing a %s by rank %u of the group: %" PRIu64 " bytes at offset %" PRIu64
		" are %s this rank's window of %zu bytes.",
		what, peer->rank, size, offset,
		ry_window_holds(window, offset, size) ? "not aligned in" : "outside",
		window->memory.length);
	return -EDOM;
}

/* Every piece describes the rest of its operation, so a bad one is refused before its first byte.
 */
static int check(const struct ry_rma_group *group, const struct ry_rma_peer *peer,
		 const struct ry_piece *piece)
{
	const struct ry_window *window = data_window(group, piece);
	const struct ry_window *signal = signal_window(group, piece);
	uint64_t size = piece->length + piece->rest;
	bool is_get = piece->kind == RY_PIECE_GET;
	if (is_get && size && !window) {
		RY_WARN("refusing a get by rank %u of the group: this rank has deregistered the window.",
			peer->rank);
		return -EDOM;
	}
	if (window && !ry_window_holds(window, piece->offset, size))
		return refuse(peer, is_get ? "get" : "put", piece->offset, size, window);
	if (signal && (!ry_window_holds(signal, piece->other_offset, sizeof(uint64_t)) ||
		       ((uintptr_t)signal->memory.start + piece->other_offset) % sizeof(uint64_t)))
		return refuse(peer, "signal", piece->other_offset, sizeof(uint64_t), signal);
	return 0;
}

static int answer(struct ry_rma_group *group, struct ry_rma_peer *peer, const struct ry_piece *get,
		  struct ry_place source)
{
	const struct ry_piece whole = { .kind = RY_PIECE_ANSWER,
					.window = get->other_window,
					.offset = get->other_offset,
					.rest = get->rest };
	return ry_rma_queue(group, peer, &whole, source) ? 0 : -ENOMEM;
}

static int write_value(struct ry_rma_group *group, struct ry_parcel *parcel,
		       const struct ry_piece *piece, struct ry_place place)
{
	if (place.window->mapping.pages)
		return ry_rma_explain_gpu(ry_mapping_write(&place.window->mapping, place.offset,
							   &piece->value, piece->length));
	/* The copier needs the piece's original, which is pinned. */
	size_t from_end = (size_t)(parcel->pieces + parcel->count - piece) * sizeof(*piece);
	char *original = parcel->bytes + parcel->size - sizeof(uint64_t) - from_end;
	parcel->has_uploads |=
		ry_rma_stage(group, RY_UPLOAD, place, original + offsetof(struct ry_piece, value),
			     piece->length);
	return 0;
}

/* Leaves the request NULL if there is no room yet. */
static int receive_data(struct ry_rma_group *group, struct ry_rma_peer *peer, size_t length,
			struct ry_piece_state *state)
{
	struct ry_place sink = { &group->buffer,
				 group->buffer.memory.length - group->config.piece_bytes };
	struct ry_place place = state->local.window ? state->local : sink;
	int error = ry_flow_prepare(&peer->in, place.window);
	if (!error)
		error = receive(group, peer, RY_TAG_DATA, ry_address_of(place), length,
				place.window->for_receiving, &state->request);
	if (state->request) {
		state->local = place;
		place.window->uses++;
	}
	return error;
}

/* Data for a window that has been closed is dropped: a peer may not know yet. */
static int place_piece(struct ry_rma_group *group, struct ry_parcel *parcel,
		       const struct ry_piece *piece, struct ry_piece_state *state)
{
	struct ry_window *window = state->local.window;
	if (piece->kind == RY_PIECE_GET)
		return answer(group, parcel->peer, piece, state->local);
	if (window)
		window->has_puts = true;
	if (piece->kind == RY_PIECE_VALUE)
		return window ? write_value(group, parcel, piece, state->local) : 0;
	if (!ry_is_staged(group))
		return piece->length ? receive_data(group, parcel->peer, piece->length, state) : 0;
	if (window && piece->length)
		parcel->has_uploads |= ry_rma_stage(group, RY_UPLOAD, state->local,
						    parcel->bytes + piece->value, piece->length);
	return 0;
}

static int place_pieces(struct ry_rma_group *group, struct ry_parcel *parcel)
{
	for (; parcel->posted < parcel->count; parcel->posted++) {
		const struct ry_piece *piece = &parcel->pieces[parcel->posted];
		struct ry_piece_state *state = &parcel->states[parcel->posted];
		/* The origin is ahead of us in registering. */
		if (ry_max(piece->window, piece->other_window) > group->last_window)
			return 0;
		*state = (struct ry_piece_state){ .local = { data_window(group, piece),
							     piece->offset } };
		int error = check(group, parcel->peer, piece);
		if (!error)
			error = place_piece(group, parcel, piece, state);
		if (error || (!ry_is_staged(group) && ry_piece_has_data(piece) && !state->request))
			return error;
	}
	return 0;
}

static int open_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	RY_LIST_EACH (parcel, &peer->in.parcels, struct ry_parcel, link) {
		int error = 0;
		if (parcel->state == RY_PARCEL_COMING) {
			error = ry_rma_settle(&parcel->request);
			if (error || parcel->request)
				return error;
			error = open_parcel(group, parcel);
		}
		if (!error)
			error = place_pieces(group, parcel);
		if (error || parcel->posted < parcel->count)
			return error;
	}
	return 0;
}

/* A signal takes another way into the GPU than its data, and on some hosts it can overtake. One
 * flush covers all that the comm has brought. */
static int start_flush(struct ry_rma_group *group, struct ry_parcel *parcel)
{
	parcel->state = RY_PARCEL_FLUSHED;
	for (unsigned i = parcel->count; !ry_is_staged(group) && i--;) {
		struct ry_place place = parcel->states[i].local;
		if (!ry_piece_has_data(&parcel->pieces[i]) || !ry_window_on_gpu(place.window))
			continue;
		return ry_flush(parcel->peer->in.comm, 1, &(void *){ ry_address_of(place) },
				&(int){ (int)parcel->pieces[i].length },
				&(void *){ place.window->for_receiving }, &parcel->request);
	}
	return 0;
}

static int end_gets(struct ry_rma_group *group, const struct ry_parcel *parcel)
{
	for (unsigned i = 0; i < parcel->answers; i++) {
		struct ry_rma_op *get = RY_LIST_FIRST(&parcel->peer->gets, struct ry_rma_op, link);
		if (!get)
			return reject(parcel->peer);
		ry_list_unlink(&get->link);
		ry_rma_finish(group, get);
	}
	return 0;
}

static int announce(struct ry_rma_group *group, struct ry_parcel *parcel)
{
	int error = 0;
	for (unsigned i = 0; i < parcel->count && !error; i++) {
		const struct ry_piece *piece = &parcel->pieces[i];
		struct ry_place signal = { signal_window(group, piece), piece->other_offset };
		if (!ry_is_staged(group) && ry_piece_has_data(piece))
			parcel->states[i].local.window->uses--;
		parcel->answers += piece->kind == RY_PIECE_ANSWER && !piece->rest;
		if (signal.window && !piece->rest)
			error = ry_signal_add(group, signal, piece->addend);
	}
	/* Gets end in order, so one in host memory follows the uploads too. */
	if (ry_is_staged(group) && (parcel->has_uploads || parcel->answers)) {
		group->uploading_answers += parcel->answers;
		ry_parcel_give(&group->uploading, &parcel->peer->in, parcel);
		return error;
	}
	ry_parcel_give(&group->free_in, &parcel->peer->in, parcel);
	return error ? error : end_gets(group, parcel);
}

static int announce_parcels(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	RY_LIST_EACH (parcel, &peer->in.parcels, struct ry_parcel, link) {
		if (parcel->state == RY_PARCEL_COMING)
			return 0;
		int error = ry_parcel_settle(parcel);
		if (error || parcel->finished < parcel->count)
			return error;
		if (parcel->state != RY_PARCEL_FLUSHED)
			error = start_flush(group, parcel);
		if (!error)
			error = ry_rma_settle(&parcel->request);
		if (!error && !parcel->request)
			error = announce(group, parcel);
		if (error || parcel->request)
			return error;
	}
	return 0;
}

int ry_target_advance(struct ry_rma_group *group, struct ry_rma_peer *peer)
{
	int error = receive_parcels(group, peer);
	if (!error)
		error = open_parcels(group, peer);
	return error ? error : announce_parcels(group, peer);
}

/* One mark serves the parcels of a pass. It comes last, behind their signals. */
int ry_target_finish_uploads(struct ry_rma_group *group)
{
	uint64_t mark = 0;
	RY_LIST_EACH (parcel, &group->uploading, struct ry_parcel, link) {
		if (parcel->mark)
			continue;
		if (!mark)
			mark = ry_copier_mark(group->copier, RY_UPLOAD);
		parcel->mark = mark;
	}
	RY_LIST_EACH (parcel, &group->uploading, struct ry_parcel, link) {
		int passed = ry_copier_has_passed(group->copier, RY_UPLOAD, parcel->mark);
		if (!passed)
			break;
		int error = passed < 0 ? ry_rma_explain_gpu(passed) : end_gets(group, parcel);
		if (error)
			return error;
		group->uploading_answers -= parcel->answers;
		ry_list_unlink(&parcel->link);
		ry_list_append(&group->free_in, &parcel->link);
	}
	return 0;
}
