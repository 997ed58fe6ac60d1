/* Properties that must hold for any traffic. The rig also checks that each record adds up. */
#include <inttypes.h>

#include "tests/unit/traffic.h"

#define RUNS 100
#define DAMAGES 10

/* Fields that can be compared alone. A component cannot: it sums only the parts that are known. */
static const enum field figures[] = { F_TTFT,	       F_SERVER_TTFT,	F_FIRST_BYTE,
				      F_TOTAL,	       F_TPOT,		F_MAX_ITL,
				      F_SOCKET_WAIT,   F_PREPROCESS,	F_ENGINE_WAIT,
				      F_PREFILL,       F_POSTPROCESS,	F_WITHHELD,
				      F_PROMPT_TOKENS, F_OUTPUT_TOKENS, F_REQUEST_BYTES };

/* The records of a run with no damage. Their texts last only until the rig's next run. */
struct whole {
	struct record by_job[TRAFFIC_REQUESTS];
};

static int index_of(const struct record *record)
{
	assert_non_null(record->text[F_REQUEST_ID]);
	return *record->text[F_REQUEST_ID] - '0';
}

static void assert_near(const struct record *record, enum field field, int64_t true_ns)
{
	assert_in_range(record->number[field] + 100, true_ns / NS_PER_US,
			true_ns / NS_PER_US + 200);
}

static void play_whole(const struct traffic *traffic, struct whole *whole)
{
	traffic_play(traffic, (struct damage){});
	assert_int_equal(rig.count, TRAFFIC_REQUESTS);
	for (const struct record *record = rig.records; record < rig.records + rig.count;
	     record++) {
		const struct job_truth *job = &traffic->jobs[index_of(record)];

		assert_int_equal(record->outcome, OUTCOME_OK);
		assert_near(record, F_SERVER_TTFT, job->written_ns - job->arrived_ns);
		assert_near(record, F_ENGINE_WAIT, job->started_ns - job->submitted_ns);
		assert_near(record, F_PREFILL, job->sampled_ns - job->started_ns);
		assert_int_equal(record->number[F_OUTPUT_TOKENS], job->output_tokens);
		whole->by_job[index_of(record)] = *record;
	}
}

TEST(any_cutting_of_the_bytes_gives_the_same_records)
{
	for (unsigned int seed = 0; seed < RUNS; seed++) {
		struct traffic traffic = traffic_make(seed);
		struct whole whole;

		play_whole(&traffic, &whole);
		traffic_play(&traffic, (struct damage){ seed, .cuts = true });
		assert_int_equal(rig.count, TRAFFIC_REQUESTS);
		for (size_t i = 0; i < rig.count; i++) {
			const struct record *cut = &rig.records[i],
					    *same = &whole.by_job[index_of(cut)];

			assert_int_equal(cut->outcome, OUTCOME_OK);
			assert_memory_equal(cut->number, same->number, sizeof(cut->number));
			assert_memory_equal(cut->estimated, same->estimated,
					    sizeof(cut->estimated));
		}
		traffic_discard(&traffic);
	}
}

/* A field that the loss turned into an estimate may differ from its true value. */
static bool is_wrong(const struct record *record, const struct record *whole, enum field field)
{
	int64_t slack = fields[field].kind == KIND_DURATION ? 100 : 0;

	if (!known(record->number[field]) || (record->estimated[field] && !whole->estimated[field]))
		return false;
	return !known(whole->number[field]) ||
	       llabs(record->number[field] - whole->number[field]) > slack;
}

TEST(any_loss_gives_null_or_lost_and_never_a_wrong_figure)
{
	int lost = 0, spared = 0;

	for (unsigned int seed = 0; seed < RUNS * DAMAGES; seed++) {
		struct traffic traffic = traffic_make(seed / DAMAGES);
		struct whole whole;

		play_whole(&traffic, &whole);
		lost += traffic_play(&traffic, (struct damage){ seed, seed % 2, 5 << seed % 5 });
		for (const struct record *record = rig.records; record < rig.records + rig.count;
		     record++) {
			/* Until some HTTP is seen, the engine may well be an embedded one. */
			if (record->has_no_http) {
				assert_int_equal(record->number[F_EVENTS_LOST], 1);
				continue;
			}

			const struct record *truth = &whole.by_job[index_of(record)];

			assert_true(record->outcome == OUTCOME_OK ||
				    record->outcome == OUTCOME_LOST);
			spared += known(record->number[F_PREFILL]);
			for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
				if (is_wrong(record, truth, figures[i]))
					fail_msg("seed %u, request %d: %s is %" PRId64
						 ", not %" PRId64,
						 seed, index_of(record), fields[figures[i]].name,
						 record->number[figures[i]],
						 truth->number[figures[i]]);
		}
		traffic_discard(&traffic);
	}
	assert_true(lost > RUNS * DAMAGES);
	assert_true(spared > RUNS * DAMAGES);
}
