/* Lists a request's hops, and lays their parts end to end. */
#include "analysis/hops/waterfall.h"

#include <stdio.h>

#include "analysis/hops/join.h"

const char *const hop_kind_names[HOP_KINDS] = { "client", "proxy", "failed_attempt", "prefill",
						"server" };

static const char *link_of(bool is_inferred)
{
	return is_inferred ? "inferred" : "exact";
}

static struct hop_row *add_row(struct hop_waterfall *waterfall, enum hop_kind kind,
			       const struct hop *hop)
{
	struct hop_row *row = &waterfall->rows[waterfall->row_count++];
	const struct hop *call = HOP_OF(hop, caller), *owner = HOP_OF(call, owner);
	bool is_inferred = hop->link_is_inferred ||
			   (owner && (kind == AT_FAILED_SERVER ? owner->retries_are_inferred :
								 owner->final_is_inferred));

	*row = (struct hop_row){ kind, .source = hop->source, hop,
				 waterfall->row_count > 1 ? link_of(is_inferred) : NULL,
				 hop_us(hop, HOP_TTFT) };
	hop_id(row->id, hop);
	return row;
}

static void add_failed_attempts(struct hop_waterfall *waterfall, const struct hop *proxy,
				const struct hop_path *path)
{
	for (const struct hop *call = HOP_OF(HOP_OF(proxy, final), sibling);
	     call && waterfall->row_count + path->count + 1 < MAX_HOP_ROWS;
	     call = HOP_OF(call, sibling))
		if (HOP_OF(call, callee) && HOP_OF(call, callee) != path->prefill)
			add_row(waterfall, AT_FAILED_SERVER, HOP_OF(call, callee));
}

static void lay(struct hop_waterfall *waterfall, const struct hop_row *row, enum field field,
		int64_t length_us, bool is_estimate)
{
	if (length_us > 0)
		waterfall->stretches[waterfall->stretch_count++] =
			(struct hop_stretch){ row, field, is_estimate, .length_us = length_us };
}

static void lay_times(struct hop_waterfall *waterfall, const struct hop_row *row,
		      const enum hop_time *times, const struct record *joined)
{
	for (; *times < HOP_TIME_COUNT; times++)
		lay(waterfall, row, hop_field(*times), hop_us(row->hop, *times),
		    joined->estimated[hop_field(*times)]);
}

#define TIMES(...) ((const enum hop_time[]){ __VA_ARGS__, HOP_TIME_COUNT })

static void lay_record(struct hop_waterfall *waterfall, const struct hop_row *row,
		       const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);

	for (size_t i = 0; i < count; i++)
		lay(waterfall, row, stretches[i].field, stretches[i].length_us,
		    record->estimated[stretches[i].field]);
}

static void add_prefill(struct hop_waterfall *waterfall, const struct hop_path *path,
			const struct record *joined)
{
	const struct hop_row *row = add_row(waterfall, AT_PREFILL_SERVER, path->prefill);

	if (!path->prefill_came_first)
		return;
	lay_times(waterfall, row,
		  TIMES(HOP_UPLOAD, HOP_SOCKET_WAIT, HOP_PREPROCESS, HOP_ENGINE_WAIT, HOP_PREFILL,
			HOP_FIRST_SAMPLE),
		  joined);
	lay(waterfall, row, F_POSTPROCESS, prefill_reply_us(path->prefill), false);
}

/* Of a proxy whose calls ttft cannot read, only the whole time is known. */
static int64_t unparted_us(const struct hop *proxy, const struct hop *next)
{
	static const enum hop_time others[] = { HOP_UPLOAD, HOP_TRANSMIT, HOP_RTT };
	int64_t us = hop_us(proxy, HOP_TTFT);

	if (!known(us) || !known(hop_us(next, HOP_TTFT)))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		us -= MAX(hop_us(proxy, others[i]), 0);
	return us - hop_us(next, HOP_TTFT);
}

/* Returns the place of the stretch for the time between hops. */
static size_t lay_way_in(struct hop_waterfall *waterfall, const struct record *record)
{
	const struct hop_path *path = record->path;
	size_t top = join_top(path);

	for (size_t i = 0; i < path->count; i++) {
		const struct hop *hop = path->hops[i];
		bool is_server = hop == path->own && !hop->final;

		if (is_server && path->prefill)
			add_prefill(waterfall, path, record->joined);

		const struct hop_row *row = add_row(waterfall,
						    hop->is_call ? AT_CLIENT :
						    is_server	 ? AT_SERVER :
								   AT_PROXY,
						    hop);

		if (is_server)
			lay_record(waterfall, row, record);
		else if (i >= top)
			lay_times(
				waterfall, row,
				TIMES(HOP_UPLOAD, HOP_PROXY_OWN, HOP_PROXY_CALLS, HOP_PROXY_RETRY),
				record->joined);
		add_failed_attempts(waterfall, hop, path);
	}
	if (path->own->final && path->prefill)
		add_prefill(waterfall, path, record->joined);
	lay(waterfall, NULL, F_BETWEEN, 1, true);
	return waterfall->stretch_count - 1;
}

static void lay_way_back(struct hop_waterfall *waterfall, const struct record *joined)
{
	for (size_t i = waterfall->row_count; i--;) {
		const struct hop_row *row = &waterfall->rows[i];

		if (row->kind > AT_PROXY || !row->hop->is_streamed || !known(row->ttft_us))
			continue;
		if (row->kind == AT_PROXY && !row->hop->final && row[1].kind != AT_PREFILL_SERVER)
			lay(waterfall, row, F_BETWEEN, unparted_us(row->hop, row[1].hop), true);
		lay_times(waterfall, row,
			  TIMES(HOP_PROXY_REPLY, HOP_TRANSMIT, HOP_RTT, HOP_CLIENT_DELAY), joined);
	}
}

/* Cuts off what runs past the end of the wait, and drops the stretches that are then empty. */
static void place_stretches(struct hop_waterfall *waterfall)
{
	size_t kept = 0;
	int64_t at_us = 0;

	for (size_t i = 0; i < waterfall->stretch_count; i++) {
		struct hop_stretch stretch = waterfall->stretches[i];

		stretch.from_us = at_us;
		stretch.length_us = MIN(stretch.length_us, waterfall->length_us - at_us);
		if (stretch.length_us <= 0)
			continue;
		at_us += stretch.length_us;
		waterfall->stretches[kept++] = stretch;
	}
	waterfall->stretch_count = kept;
}

void hop_waterfall_of(struct hop_waterfall *waterfall, const struct record *record,
		      const struct hop_source *source)
{
	*waterfall =
		(struct hop_waterfall){ .length_us = record_wait_us(record->joined ?: record) };
	if (record->joined) {
		size_t between = lay_way_in(waterfall, record);
		int64_t left_us = MAX(waterfall->length_us, 0);

		lay_way_back(waterfall, record->joined);
		for (size_t i = 0; i < waterfall->stretch_count; i++)
			left_us -= i != between ? waterfall->stretches[i].length_us : 0;
		waterfall->stretches[between].length_us = left_us;
	} else {
		struct hop_row *row = &waterfall->rows[waterfall->row_count++];

		*row = (struct hop_row){ record->side == SIDE_CLIENT ? AT_CLIENT : AT_SERVER,
					 .source = source, .ttft_us = record->number[F_TTFT] };
		snprintf(row->id, sizeof(row->id), "%s", record->text[F_ID]);
		lay_record(waterfall, row, record);
	}
	waterfall->length_us = MAX(waterfall->length_us, 0);
	place_stretches(waterfall);
}
