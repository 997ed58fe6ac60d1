#include "output/findings.h"

#include <inttypes.h>
#include <string.h>

#include "output/json/members.h"
#include "output/text/table.h"

#define INDENT "   "

static void tell(const struct finding *finding, struct told_finding *told)
{
	int64_t episodes = finding_episodes(finding);
	char subject[64], times[64] = "", whose[32] = "all";

	snprintf(subject, sizeof(subject), finding->requests > 1 ? "The worst, %s," : "Request %s",
		 finding->worst_id);
	blame_tell(&finding->worst, subject, finding->engine, told);
	if (known(episodes))
		snprintf(times, sizeof(times), ", on %s%" PRId64 " occasion%s",
			 episodes == MAX_EPISODES ? "at least " : "", episodes, plural(episodes));
	if (finding->slowest_percent < 100)
		snprintf(whose, sizeof(whose), "the slowest %d%%", finding->slowest_percent);
	snprintf(told->cost, sizeof(told->cost),
		 "It held up %" PRId64 " request%s%s, and was about %.0f%% of the TTFT of %s.",
		 finding->requests, plural(finding->requests), times, finding->share * 100, whose);
}

size_t findings_tell(const struct totals *totals, struct told_finding told[MAX_FINDINGS])
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(&totals->summary->findings, ranked);

	_Static_assert(CAUSES - 1 <= MAX_FINDINGS, "each cause can be a finding");
	for (size_t i = 0; i < count; i++)
		tell(ranked[i], &told[i]);
	return count;
}

static void put_wrapped(FILE *file, const char *start, const char *text)
{
	put_words(file, fprintf(file, INDENT "%s", start), strlen(INDENT), text);
}

void table_finding(const struct output *output, const char *label, const struct told_finding *told)
{
	char both[2 * SENTENCE_BYTES];

	fprintf(output->file, "%s%s %s%s (%s)\n", style(output, "\033[1m"), label, told->title,
		style(output, "\033[0m"), told->id);
	snprintf(both, sizeof(both), "%s%s%s", told->cost, *told->cost ? " " : "", told->evidence);
	put_wrapped(output->file, "", both);
	put_wrapped(output->file, "Try: ", told->advice);
}

void table_findings(const struct output *output, const struct totals *totals)
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(&totals->summary->findings, ranked);
	struct told_finding told;
	char label[24];

	for (size_t i = 0; i < count; i++) {
		fputs(i ? "" : "\nFindings:\n", output->file);
		tell(ranked[i], &told);
		snprintf(label, sizeof(label), "%zu.", i + 1);
		table_finding(output, label, &told);
	}
	if (count)
		fprintf(output->file, "Next: ttft explain CAPTURE --id %s%s\n", ranked[0]->worst_id,
			totals->has_capture ? "" : ", after a run with -w CAPTURE");
}

void json_put_blame(FILE *file, const struct blame *blame, const struct told_finding *told)
{
	text_member(file, '{', "id", told->id);
	text_member(file, ',', "title", told->title);
	text_member(file, ',', "advice", told->advice);
	put_key(file, ',', "evidence");
	text_member(file, '{', "text", told->evidence);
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
	struct told_finding told;

	fputc('[', file);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? ",\n" : "", file);
		tell(ranked[i], &told);
		json_put_blame(file, &ranked[i]->worst, &told);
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
