/* The findings of a run, as JSON. */
#include "output/json/members.h"

void json_put_blame(FILE *file, const struct blame *blame, const struct cause_text *text)
{
	text_member(file, '{', "id", text->id);
	text_member(file, ',', "title", text->title);
	text_member(file, ',', "advice", text->advice);
	put_key(file, ',', "evidence");
	text_member(file, '{', "text", text->evidence);
	number_member(file, ',', "cost_ms", KIND_DURATION, blame->ns / NS_PER_US);
	text_member(file, ',', "name", *blame->name ? blame->name : NULL);
#define AS_MEMBER(figure) number_member(file, ',', #figure, KIND_COUNT, blame->figure);
	BLAME_FIGURES(AS_MEMBER)
	fputc('}', file);
}

void json_put_findings(FILE *file, const struct totals *totals)
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(&totals->summary->findings, ranked);
	struct cause_text text;

	fputc('[', file);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? ",\n" : "", file);
		finding_describe(ranked[i], &text);
		json_put_blame(file, &ranked[i]->worst, &text);
		text_member(file, ',', "worst_id", ranked[i]->worst_id);
		number_member(file, ',', "requests", KIND_COUNT, ranked[i]->requests);
		number_member(file, ',', "occasions", KIND_COUNT, finding_episodes(ranked[i]));
		number_member(file, ',', "cost_ms", KIND_DURATION, ranked[i]->total_us);
		real_member(file, ',', "share", ranked[i]->share);
		number_member(file, ',', "slowest_percent", KIND_COUNT, ranked[i]->slowest_percent);
		fputc('}', file);
	}
	fputc(']', file);
}
