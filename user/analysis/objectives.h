/* Service-level objectives, and goodput. All zeros has none. */
#pragma once

#include "timeline/record.h"
#include "base/buffer.h"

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

/* Takes such as "ttft.p99=500ms". Logs what is wrong with it, and returns -EINVAL. */
int objectives_add(struct objectives *objectives, const char *text);

enum judgement { JUDGED_NOT, JUDGED_GOOD, JUDGED_BAD };

/* Good if it ended well, and within every limit. One that tracing cut short may be neither. */
enum judgement objectives_judge(const struct objectives *objectives, const struct record *record);

struct standing {
	int64_t count, over, without_token; /* the last are among those over the limit */
	struct buffer values;
	int64_t observed_us;
};

/* How a run did. All zeros, but for the first. */
struct attainment {
	const struct objectives *objectives;
	struct standing standings[MAX_OBJECTIVES][CLASSES];
	int64_t judged[SIDES], good[SIDES];
	unsigned short random[3];
};

void attainment_add(struct attainment *attainment, const struct record *record);
void attainment_finish(struct attainment *attainment);
void attainment_free(struct attainment *attainment);

/* By counting, so it is exact however many there are. */
bool standing_meets(const struct standing *standing, const struct objective *objective);
/* Bad if it is missed for any class of request, and not judged if there is no data. */
enum judgement attainment_of(const struct attainment *attainment, size_t objective);
