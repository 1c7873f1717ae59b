/* What puts, gets and signals deliver, in whichever way the environment gives. */
#include "rma/group.h"

#include <pthread.h>
#include <string.h>

#define STRICT_ORDER 1
#define SIGNAL_BYTES 4096
#define WORD sizeof(uint64_t)

static const size_t sizes[] = {
	4, 2, 8, 1, 3, 9, 4095, 14336, 14336, 14336, 512 * RY_KIB + 1, 2 * RY_MIB + 7
};

static struct ry_test_rank ranks[RY_TEST_RANKS];

/* Each put has a byte to spare after it. */
static size_t offset_of(int rank, int put)
{
	size_t offset = 0;
	for (int i = 0; i < rank * RY_COUNT(sizes) + put; i++)
		offset += sizes[i % RY_COUNT(sizes)] + 1;
	return offset;
}

static uint64_t payload_of(int from, int to, int put)
{
	return (uint64_t)(from * RY_TEST_RANKS + to) * RY_COUNT(sizes) + put;
}

static void expect_puts(const struct ry_test_window *window, int from, int to)
{
	for (int put = 0; put < RY_COUNT(sizes); put++) {
		const unsigned char *data = window->memory + offset_of(from, put);
		ry_payload_expect(data, sizes[put], payload_of(from, to, put));
		ry_blank_expect(data + sizes[put], 1, "the byte after a put");
	}
}

/* Only the last put to each rank has a signal, and the data is checked as soon as that shows. */
START_TEST(a_signal_follows_all_earlier_puts_to_every_rank_and_oneself)
{
	ry_load_table(_i % RY_TEST_TABLES);
	bool gpu_sources = _i != 1, gpu_targets = _i != 3, gpu_signals = _i != 2;
	struct ry_test_window sources[RY_TEST_RANKS], targets[RY_TEST_RANKS],
		signals[RY_TEST_RANKS];
	void *requests[RY_TEST_RANKS][RY_TEST_RANKS][RY_COUNT(sizes)];
	ry_ranks_open(ranks, RY_TEST_RANKS);
	/* A rank puts before the next has registered. */
	for (int from = 0; from < RY_TEST_RANKS; from++) {
		sources[from] =
			ry_window_new(&ranks[from], gpu_sources, offset_of(RY_TEST_RANKS, 0), 0);
		targets[from] =
			ry_window_new(&ranks[from], gpu_targets, offset_of(RY_TEST_RANKS, 0), 0);
		signals[from] =
			ry_window_new(&ranks[from], gpu_signals, SIGNAL_BYTES, STRICT_ORDER);
		for (int to = 0; to < RY_TEST_RANKS; to++) {
			for (int i = 0; i < RY_COUNT(sizes); i++) {
				struct ry_test_put put = { to,
							   &sources[from],
							   &targets[from],
							   i + 1 == RY_COUNT(sizes) ? &signals[from]
										    : NULL,
							   offset_of(to, i),
							   offset_of(from, i),
							   sizes[i],
							   .signal = from * WORD };
				ry_payload_write(sources[from].memory + put.from, put.size,
						 payload_of(from, to, i));
				requests[from][to][i] = ry_put(&ranks[from], put);
			}
		}
		for (int i = 0; i < 100; i++)
			ry_ranks_progress(ranks, RY_TEST_RANKS);
	}
	for (int pair = 0; pair < RY_TEST_RANKS * RY_TEST_RANKS; pair++) {
		int from = pair / RY_TEST_RANKS, to = pair % RY_TEST_RANKS;
		RY_AWAIT(ry_ranks_progress(ranks, RY_TEST_RANKS) &&
			 ry_signal_value(&signals[to], from * WORD));
		expect_puts(&targets[to], from, to);
		for (int i = 0; i < RY_COUNT(sizes); i++)
			RY_AWAIT(ry_ranks_progress(ranks, RY_TEST_RANKS) &&
				 ry_is_over(&ranks[from], &requests[from][to][i]));
		ck_assert_uint_eq(ry_signal_value(&signals[to], from * WORD), 1);
	}
	for (int i = 0; i < RY_TEST_RANKS; i++) {
		ry_window_free(&ranks[i], &sources[i]);
		ry_window_free(&ranks[i], &targets[i]);
		ry_window_free(&ranks[i], &signals[i]);
	}
	ry_ranks_close(ranks, RY_TEST_RANKS);
}
END_TEST

/* Nobody calls progress: a test moves its own rank, and the plugin's thread the other. */
START_TEST(a_get_is_visible_when_done_and_needs_no_call_at_its_target)
{
	ry_load_table(RY_GIN_V13 + _i % 2);
	ry_ranks_open(ranks, 2);
	struct ry_test_window sources[2], targets[2];
	void *requests[2][RY_COUNT(sizes)], *flush = RY_STALE_POINTER;
	for (int i = 0; i < 2; i++) {
		sources[i] = ry_window_new(&ranks[i], true, offset_of(1, 0), 0);
		targets[i] = ry_window_new(&ranks[i], _i == 0, offset_of(2, 0), 0);
		for (int get = 0; get < RY_COUNT(sizes); get++)
			ry_payload_write(sources[i].memory + offset_of(0, get), sizes[get],
					 payload_of(i, 0, get));
	}
	for (int from = 0; from < 2; from++)
		for (int get = 0; get < RY_COUNT(sizes); get++)
			RY_OK(ry_one_sided->get(ranks[0].contexts, 0, offset_of(0, get),
						sources[0].handle, sizes[get], offset_of(from, get),
						targets[0].handle, from, &requests[from][get]));
	for (int from = 0; from < 2; from++) {
		for (int get = 0; get < RY_COUNT(sizes); get++) {
			RY_AWAIT(ry_is_over(&ranks[0], &requests[from][get]));
			ry_payload_expect(targets[0].memory + offset_of(from, get), sizes[get],
					  payload_of(from, 0, get));
		}
		expect_puts(&targets[0], from, 0);
	}
	RY_OK(ry_one_sided->flush(ranks[0].contexts, 0, targets[0].handle, 0, &flush));
	ck_assert_ptr_null(flush);
	ry_ranks_close(ranks, 2);
}
END_TEST

START_TEST(deregistering_waits_for_a_get_and_keeps_its_data)
{
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 2);
	struct ry_test_window sources[2], targets[2];
	void *request;
	for (int i = 0; i < 2; i++) {
		sources[i] = ry_window_new(&ranks[i], true, RY_MIB, 0);
		targets[i] = ry_window_new(&ranks[i], true, RY_MIB, 0);
	}
	ry_payload_write(sources[1].memory, RY_MIB, 1);
	RY_OK(ry_one_sided->get(ranks[0].contexts, 0, 0, sources[0].handle, RY_MIB, 0,
				targets[0].handle, 1, &request));
	RY_OK(ry_setup->dereg_mr(ranks[0].group, targets[0].handle));
	ck_assert(ry_is_over(&ranks[0], &request));
	ry_payload_expect(targets[0].memory, RY_MIB, 1);
	ry_ranks_close(ranks, 2);
}
END_TEST

/* Tokens at scattered and at evenly spaced places. */
START_TEST(thousands_of_puts_are_queued_and_each_signal_counts_once)
{
	enum {
		PUTS = 6000,
		TOKEN = 48
	};
	static void *requests[PUTS];
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 2);
	struct ry_test_window tokens[2], signals[2];
	uint64_t flags = STRICT_ORDER | (_i ? RY_NCCL_SIGNAL_NEVER_RESET : 0), total = 0;
	for (int i = 0; i < 2; i++) {
		tokens[i] = ry_window_new(&ranks[i], true, (size_t)2 * PUTS * TOKEN, 0);
		signals[i] = ry_window_new(&ranks[i], true, SIGNAL_BYTES, flags);
	}
	for (size_t i = 0; i < PUTS; i++) {
		size_t row = i < PUTS / 2 ? i : PUTS / 2 + i * 7 % (PUTS / 2);
		struct ry_test_put put = { 1,		&tokens[0],	  &tokens[0],
					   &signals[0], i * TOKEN,	  2 * row * TOKEN,
					   TOKEN,	i / 3 % 2 * WORD, UINT32_MAX - i };
		ry_payload_write(tokens[0].memory + put.from, TOKEN, row);
		requests[i] = ry_put(&ranks[0], put);
		total += put.addend;
	}
	RY_AWAIT(ry_ranks_progress(ranks, 2) &&
		 ry_signal_value(&signals[1], 0) + ry_signal_value(&signals[1], WORD) >= total);
	for (size_t row = 0; row < PUTS; row++) {
		ry_payload_expect(tokens[1].memory + 2 * row * TOKEN, TOKEN, row);
		ry_blank_expect(tokens[1].memory + (2 * row + 1) * TOKEN, TOKEN, "a gap");
		RY_AWAIT(ry_is_over(&ranks[0], &requests[row]));
	}
	ry_ranks_close(ranks, 2);
	ck_assert_uint_eq(ry_signal_value(&signals[1], 0) + ry_signal_value(&signals[1], WORD),
			  total);
}
END_TEST

START_TEST(a_signal_goes_on_from_a_reset_and_from_a_put)
{
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 1);
	bool by_put = _i;
	struct ry_test_window signals = ry_window_new(
		ranks, true, SIGNAL_BYTES, by_put ? RY_NCCL_SIGNAL_NEVER_RESET : STRICT_ORDER);
	struct ry_test_window zeros = ry_window_new(ranks, false, WORD, STRICT_ORDER);
	for (uint64_t addend = 5; addend < 8; addend++) {
		void *request = ry_put(
			ranks, (struct ry_test_put){ .signals = &signals, .addend = addend });
		RY_AWAIT(ry_ranks_progress(ranks, 1) && ry_is_over(ranks, &request) &&
			 ry_signal_value(&signals, 0) >= addend);
		ck_assert_uint_eq(ry_signal_value(&signals, 0), addend);
		if (!by_put) {
			memset(ry_visible(signals.memory), 0, WORD);
			continue;
		}
		request = ry_put(ranks, (struct ry_test_put){ 0, &zeros, &signals, .size = WORD });
		RY_AWAIT(ry_is_over(ranks, &request));
	}
	ry_ranks_close(ranks, 1);
}
END_TEST

enum {
	ADDITIONS = 2000
};
static struct ry_test_window shared[2];

static void *add_many(void *argument)
{
	const struct ry_test_rank *rank = argument;
	for (int i = 0; i < ADDITIONS; i++) {
		void *request =
			ry_put(rank, (struct ry_test_put){ .signals = &shared[rank - ranks] });
		RY_AWAIT(ry_is_over(rank, &request));
	}
	return NULL;
}

/* As NCCL registers each window with its GIN groups and with the host's. */
START_TEST(groups_that_share_a_word_lose_no_addition)
{
	pthread_t other;
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(&ranks[0], 1);
	ry_ranks_open(&ranks[1], 1);
	shared[1] = shared[0] = ry_window_new(&ranks[0], true, SIGNAL_BYTES, STRICT_ORDER);
	RY_OK(ry_try_window(&ranks[1], &shared[1], 0));
	ck_assert(!pthread_create(&other, NULL, add_many, &ranks[1]));
	add_many(&ranks[0]);
	pthread_join(other, NULL);
	RY_AWAIT(ry_signal_value(shared, 0) == UINT64_C(2) * ADDITIONS);
	ry_ranks_close(ranks, 2);
}
END_TEST

START_TEST(a_rank_that_closes_at_once_still_delivers_and_fails_nobody)
{
	ry_load_table(RY_GIN_V11);
	ry_ranks_open(ranks, RY_TEST_RANKS);
	struct ry_test_window data[RY_TEST_RANKS], signals[RY_TEST_RANKS];
	for (int i = 0; i < RY_TEST_RANKS; i++) {
		data[i] = ry_window_new(&ranks[i], true, RY_MIB, 0);
		signals[i] = ry_window_new(&ranks[i], true, SIGNAL_BYTES, STRICT_ORDER);
	}
	ry_payload_write(data[0].memory, RY_MIB, 1);
	ry_put(ranks, (struct ry_test_put){ 2, data, data, signals, .size = RY_MIB });
	if (_i)
		ry_window_free(ranks, data);
	ry_ranks_close(ranks, 1);
	RY_AWAIT(ry_ranks_progress(ranks + 1, 2) && ry_signal_value(&signals[2], 0));
	ry_payload_expect(data[2].memory, RY_MIB, 1);
	for (int i = 0; i < 1000; i++)
		ry_ranks_progress(ranks + 1, 2);
	ry_ranks_close(ranks + 1, 2);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_signal_follows_all_earlier_puts_to_every_rank_and_oneself, 4 },
		{ a_get_is_visible_when_done_and_needs_no_call_at_its_target, 2 },
		{ deregistering_waits_for_a_get_and_keeps_its_data, 1 },
		{ thousands_of_puts_are_queued_and_each_signal_counts_once, 2 },
		{ a_signal_goes_on_from_a_reset_and_from_a_put, 2 },
		{ groups_that_share_a_word_lose_no_addition, 1 },
		{ a_rank_that_closes_at_once_still_delivers_and_fails_nobody, 2 },
	};
	return ry_run_one_sided_cases("one-sided traffic", cases, RY_COUNT(cases));
}
