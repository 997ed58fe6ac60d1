/* The text of ttft doctor: a line for each check. */
#include "output/checkup.h"
#include "output/text/cells.h"

#define VERDICT_COLUMNS 9
#define NAME_COLUMNS 12
#define TEXT_COLUMN (VERDICT_COLUMNS + NAME_COLUMNS)

static const char *const colours[VERDICTS] = {
	[VERDICT_OK] = GREEN,
	[VERDICT_UNKNOWN] = DIM,
	[VERDICT_WARN] = YELLOW,
	[VERDICT_FAIL] = BOLD_RED,
};

void table_checkup(const struct output *output, const struct checkup *checkup, const char *version)
{
	FILE *file = output->file;

	for (const struct check *check = checkup->checks; check < checkup->checks + checkup->count;
	     check++) {
		fprintf(file, "%s%-*s%s%-*s", style(output, colours[check->verdict]),
			VERDICT_COLUMNS, verdict_name(check->verdict), style(output, PLAIN),
			NAME_COLUMNS, check->name);
		put_words(file, TEXT_COLUMN, TEXT_COLUMN, check->finding);
		if (check->hint)
			put_words(file, fprintf(file, "%*sTry: ", TEXT_COLUMN, ""), TEXT_COLUMN,
				  check->hint);
	}
	fprintf(file, "\nttft %s %s.\n", version,
		checkup_passes(checkup) ? "can attach" :
					  "cannot attach until the failed checks are fixed");
}
