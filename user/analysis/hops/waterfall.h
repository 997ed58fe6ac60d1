/* Lays one request's wait out hop by hop, from its client to the engine and back. */
#pragma once

#include "analysis/hops/path.h"
#include "analysis/waterfall.h"

#define MAX_HOP_ROWS (MAX_PATH_HOPS + MAX_OTHER_CALLS + 1)
#define MAX_HOP_STRETCHES (2 * MAX_STRETCHES + 8 * MAX_PATH_HOPS)

enum hop_kind { AT_CLIENT, AT_PROXY, AT_FAILED_SERVER, AT_PREFILL_SERVER, AT_SERVER, HOP_KINDS };
/* As JSON spells them. */
extern const char *const hop_kind_names[HOP_KINDS];

struct hop_row {
	enum hop_kind kind;
	char id[RECORD_ID_BYTES];
	const struct hop_source *source;
	const struct hop *hop; /* NULL if the request was seen only here */
	const char *link;      /* to the hop before, or NULL */
	int64_t ttft_us;
};

struct hop_stretch {
	const struct hop_row *row; /* NULL for the time between hops */
	enum field field;
	bool is_estimate;
	int64_t from_us, length_us;
};

/* It points into itself, so it must not be moved. */
struct hop_waterfall {
	struct hop_row rows[MAX_HOP_ROWS];
	struct hop_stretch stretches[MAX_HOP_STRETCHES];
	size_t row_count, stretch_count;
	int64_t length_us;
};

/* Takes the record that counts the request, or that of a hop which lies aside. */
void hop_waterfall_of(struct hop_waterfall *waterfall, const struct record *record,
		      const struct hop_source *source);
