/* A client's records, and the intervals of diff. */
#include "analysis/statistics.h"
#include "tests/unit/rig.h"

static void send_at(double ms, struct event event)
{
	event.exchange = 1;
	rig_event(ms, event);
}

TEST(a_clients_times_count_from_its_first_byte)
{
	rig_start();
	send_at(30,
		(struct event){
			EVENT_REQUEST,
			.request = { .path = CHAT, .tcp = true, AT(30), AT(30), UNKNOWN, true } });
	send_at(30, (struct event){ EVENT_READ, .read = { UNKNOWN, .stream = true } });
	send_at(30, (struct event){ EVENT_SET_UP, .set_up = { AT(0), MS(1), MS(8), MS(16), 512 } });
	for (int i = 0; i < 200; i++)
		send_at(630 + 25 * i,
			(struct event){ EVENT_CHUNK, .chunk = { 0, CONTENT_ANSWER } });
	send_at(630, (struct event){ EVENT_TRANSMITTED, .transmitted = { AT(628), UNKNOWN } });
	send_at(5605, (struct event){ EVENT_USAGE, .usage = { 512, UNKNOWN, 200, UNKNOWN } });
	send_at(5605, (struct event){ EVENT_END });
	rig_finish(6000);
	assert_ms(0, F_TTFT, 600);
	assert_ms(0, F_TPOT, 25);
	assert_ms(0, F_TOTAL, 5575);
	assert_ms(0, F_CLIENT_DELAY, 2);
	assert_ms(0, F_BACKLOG, 5);
	assert_ms(0, F_PLANNED_TTFT, 630);
	assert_unknown(0, F_SERVER_TTFT);
	assert_false(rig.records[0].estimated[F_TTFT] || rig.records[0].estimated[F_TPOT]);
}

/* The samples are skewed, as real waits are. */
static struct buffer draw_waits(size_t count, int64_t least, unsigned short random[3])
{
	struct buffer values = {};

	while (count--) {
		double share = erand48(random);

		buffer_append(&values, &(int64_t){ least + (int64_t)(1e5 * share * share * share) },
			      sizeof(int64_t));
	}
	sort_values(&values);
	return values;
}

TEST(an_interval_holds_the_true_change_19_times_in_20)
{
	static const struct {
		size_t count;
		int percent;
	} cases[] = { { 20, 50 }, { 300, 50 }, { 300, 95 } };
	unsigned short random[3] = { 7 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int held = 0;

		for (int trial = 0; trial < 200; trial++) {
			struct buffer before = draw_waits(cases[i].count, 0, random);
			struct buffer after = draw_waits(cases[i].count, 5000, random);
			int64_t low, high;

			assert_true(
				percentile_change(&before, &after, cases[i].percent, &low, &high));
			held += low <= 5000 && 5000 <= high;
			buffer_free(&before);
			buffer_free(&after);
		}
		assert_in_range(held, 184, 199);
	}
}
