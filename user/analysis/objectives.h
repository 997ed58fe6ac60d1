/* Service-level objectives (--slo), and goodput: the requests that met them all. */
#pragma once

#include "base/buffer.h"
#include "timeline/record.h"

#define MAX_OBJECTIVES 16
#define WHOLE_PPM 1000000

struct objective {
	char name[48]; /* such as ttft.p99 */
	enum field field;
	int64_t percentile_ppm, limit_us;
};

struct objectives {
	size_t count;
	struct objective all[MAX_OBJECTIVES];
};

/* Takes text such as "ttft.p99=500ms". On bad text, logs why and returns -EINVAL. */
int objectives_add(struct objectives *objectives, const char *text);

enum judgement { JUDGED_NOT, JUDGED_GOOD, JUDGED_BAD };

/*
 * A request is good if it succeeded within every limit. A request that tracing cut short is not
 * judged, unless it had already passed a limit.
 */
enum judgement objectives_judge(const struct objectives *objectives, const struct record *record);

/* How one class of request did against one objective. */
struct standing {
	int64_t count, over, without_token; /* requests without a token count as over too */
	struct buffer values;
	int64_t observed_us; /* the value at the objective's percentile */
};

/* How a run did against its objectives. Set the first member, and zero the rest. */
struct attainment {
	const struct objectives *objectives;
	struct standing standings[MAX_OBJECTIVES][CLASSES];
	int64_t judged[SIDES], good[SIDES];
	unsigned short random[3];
};

void attainment_add(struct attainment *attainment, const struct record *record);
void attainment_finish(struct attainment *attainment);
void attainment_free(struct attainment *attainment);

/* This counts and does not sample, so it is exact for any number of requests. */
bool standing_meets(const struct standing *standing, const struct objective *objective);
/* Bad if any class of request missed the objective, and not judged if there is no data. */
enum judgement attainment_of(const struct attainment *attainment, size_t objective);
