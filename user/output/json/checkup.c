/* The JSON document of ttft doctor. */
#include "output/checkup.h"
#include "output/json/members.h"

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
		text_member(file, ',', "verdict", verdict_name(check->verdict));
		text_member(file, ',', "finding", check->finding);
		text_member(file, ',', "cure", check->hint);
		fputc('}', file);
	}
	fputs("\n]}\n", file);
}
