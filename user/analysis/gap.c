/* Sums up the gaps between clients' and servers' TTFTs. */
#include "analysis/gap.h"

#include <math.h>

/* A gap is significant if it is this long, and one part in GAP_ONE_IN of the TTFT. */
#define LEAST_GAP_US 5000
#define GAP_ONE_IN 10
/* Significant gaps are reported if one pair in this many has one. */
#define WIDE_ONE_IN 20
#define LEAST_PROXY_SHARE 0.25

const enum field gap_fields[GAP_ROWS] = {
	F_CLIENT_TTFT,	 F_SERVER_TTFT, F_GAP,	   F_RTT, F_TRANSMIT, F_CLIENT_DELAY, F_BETWEEN,
	F_PROXY_REQUEST, F_PROXY_REPLY, F_BACKLOG, F_DNS, F_CONNECT,  F_TLS,
};

static bool is_part(enum field field)
{
	return field == F_RTT || field == F_TRANSMIT || field == F_CLIENT_DELAY ||
	       field == F_BETWEEN;
}

/* These are parts of F_BETWEEN. */
static bool is_proxys(enum field field)
{
	return field == F_PROXY_REQUEST || field == F_PROXY_REPLY;
}

void gap_add(struct gap *gap, const struct record *record, enum match match)
{
	const int64_t *number = record->number;

	if (match)
		gap->matched[match]++;
	else
		gap->unmatched[record->text[F_SERVER_ID] ? SIDE_SERVER : SIDE_CLIENT]++;
	if (!known(number[F_GAP]))
		return;
	gap->without_server += !known(number[F_SERVER_TTFT]);
	gap->wide += number[F_GAP] >= MAX(LEAST_GAP_US, number[F_CLIENT_TTFT] / GAP_ONE_IN);
	gap->early += -number[F_GAP] >= MAX(LEAST_GAP_US, number[F_SERVER_TTFT] / GAP_ONE_IN);
	for (size_t row = 0; row < GAP_ROWS; row++) {
		struct distribution *distribution = &gap->rows[row];
		int64_t us = number[gap_fields[row]];

		if (!known(us))
			continue;
		distribution->max_us = distribution->count++ ? MAX(distribution->max_us, us) : us;
		distribution->estimates += record->estimated[gap_fields[row]];
		gap->sums_us[row] += (double)us;
		buffer_append(&gap->values[row], &us, sizeof(us));
	}
}

/* A single pair is not enough, unless there is no other. */
static bool are_many(const struct gap *gap, int64_t pairs)
{
	int64_t count = gap_row(gap, F_GAP)->count;

	return pairs * WIDE_ONE_IN >= count && (pairs > 1 || 2 * pairs > count);
}

static bool is_early(const struct gap *gap)
{
	return are_many(gap, gap->early) && gap->early >= gap->wide;
}

void gap_finish(struct gap *gap)
{
	double sum_us = 0;

	for (size_t row = 0; row < GAP_ROWS; row++)
		sum_us += is_part(gap_fields[row]) ? MAX(gap->sums_us[row], 0) : 0;
	for (size_t row = 0; row < GAP_ROWS; row++) {
		sort_values(&gap->values[row]);
		distribution_rank(&gap->rows[row], &gap->values[row]);
		gap->rows[row].slow_share =
			(is_part(gap_fields[row]) || is_proxys(gap_fields[row])) &&
					gap->rows[row].count && sum_us > 0 && !is_early(gap) ?
				MAX(gap->sums_us[row], 0) / sum_us :
				NAN;
	}
}

void gap_free(struct gap *gap)
{
	for (size_t row = 0; row < GAP_ROWS; row++)
		buffer_free(&gap->values[row]);
}

const struct distribution *gap_row(const struct gap *gap, enum field field)
{
	size_t row = 0;

	while (gap_fields[row] != field)
		row++;
	return &gap->rows[row];
}

enum field gap_largest_part(const struct gap *gap)
{
	enum field blame = F_BETWEEN;

	if (!gap_row(gap, F_GAP)->count || is_early(gap))
		return FIELDS;
	if (!are_many(gap, gap->wide))
		return F_SERVER_TTFT;
	for (size_t row = 0; row < GAP_ROWS; row++)
		if (is_part(gap_fields[row]) &&
		    gap->rows[row].slow_share > gap_row(gap, blame)->slow_share)
			blame = gap_fields[row];
	return blame;
}

struct slow_proxy gap_slow_proxy(const struct gap *gap, const struct hops *hops)
{
	struct slow_proxy slowest = { .share = LEAST_PROXY_SHARE };
	double gap_us = gap->sums_us[gap_row(gap, F_GAP) - gap->rows];

	if (gap_largest_part(gap) != F_BETWEEN || gap_us <= 0)
		return slowest;
	for (const struct hop_source *source = NULL; (source = next_proxy(hops, source));) {
		const double *sums_us = source->tally.sums_us;
		bool is_reply = sums_us[TALLY_PROXY_REPLY] > sums_us[TALLY_PROXY_REQUEST];
		double share = sums_us[is_reply ? TALLY_PROXY_REPLY : TALLY_PROXY_REQUEST] / gap_us;

		if (share > slowest.share)
			slowest = (struct slow_proxy){ source,
						       is_reply ? F_PROXY_REPLY : F_PROXY_REQUEST,
						       MIN(share, 1) };
	}
	return slowest;
}
