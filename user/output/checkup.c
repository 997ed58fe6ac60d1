#include "output/checkup.h"

#include "output/json/members.h"
#include "output/text/table.h"

#define VERDICT_COLUMNS 9
#define NAME_COLUMNS 12
#define TEXT_COLUMN (VERDICT_COLUMNS + NAME_COLUMNS)

static const struct {
	const char *name, *colour;
} verdicts[VERDICTS] = {
	[VERDICT_OK] = { "ok", "\033[32m" },
	[VERDICT_UNKNOWN] = { "unknown", "\033[2m" },
	[VERDICT_WARN] = { "warn", "\033[33m" },
	[VERDICT_FAIL] = { "fail", "\033[1;31m" },
};

void table_checkup(const struct output *output, const struct checkup *checkup, const char *version)
{
	FILE *file = output->file;

	for (const struct check *check = checkup->checks; check < checkup->checks + checkup->count;
	     check++) {
		fprintf(file, "%s%-*s%s%-*s", style(output, verdicts[check->verdict].colour),
			VERDICT_COLUMNS, verdicts[check->verdict].name, style(output, "\033[0m"),
			NAME_COLUMNS, check->name);
		put_words(file, TEXT_COLUMN, TEXT_COLUMN, check->finding);
		if (check->hint)
			put_words(file, fprintf(file, "%*sTry: ", TEXT_COLUMN, ""), TEXT_COLUMN,
				  check->hint);
	}
	fprintf(file, "\nttft %s %s.\n", version,
		checkup_passes(checkup) ? "can attach" :
					  "cannot attach until what failed is mended");
}

void json_checkup(const struct output *output, const struct checkup *checkup, const char *version)
{
	FILE *file = output->file;

	text_member(file, '{', "version", version);
	number_member(file, ',', "can_attach", KIND_FLAG, checkup_passes(checkup));
	put_key(file, ',', "checks");
	for (size_t i = 0; i < checkup->count; i++) {
		const struct check *check = &checkup->checks[i];

		fputs(i ? ",\n" : "[\n", file);
		text_member(file, '{', "name", check->name);
		text_member(file, ',', "verdict", verdicts[check->verdict].name);
		text_member(file, ',', "finding", check->finding);
		text_member(file, ',', "cure", check->hint);
		fputc('}', file);
	}
	fputs("\n]}\n", file);
}
