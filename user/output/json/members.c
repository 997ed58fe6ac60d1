#include "output/json/members.h"

#include <math.h>

#include "base/text.h"
#include "output/values.h"

void put_string(FILE *file, const char *text)
{
	if (!text) {
		fputs("null", file);
		return;
	}
	fputc('"', file);
	while (*text) {
		uint32_t character = utf8_next(&text);
		char bytes[4];

		if (character == '"' || character == '\\')
			fputc('\\', file);
		if (is_control(character))
			fprintf(file, "\\u%04x", character);
		else
			fwrite(bytes, 1, utf8_put(bytes, character), file);
	}
	fputc('"', file);
}

void put_key(FILE *file, char before, const char *key)
{
	fputc(before, file);
	put_string(file, key);
	fputc(':', file);
}

void text_member(FILE *file, char before, const char *key, const char *text)
{
	put_key(file, before, key);
	put_string(file, text);
}

void number_member(FILE *file, char before, const char *key, enum field_kind kind, int64_t number)
{
	const char *quote = kind == KIND_TIME ? "\"" : "";

	put_key(file, before, key);
	if (!known(number)) {
		fputs("null", file);
		return;
	}
	fputs(quote, file);
	put_number(file, kind, number);
	fputs(quote, file);
}

void real_member(FILE *file, char before, const char *key, double number)
{
	put_key(file, before, key);
	if (isnan(number))
		fputs("null", file);
	else
		fprintf(file, "%.4f", number);
}

void distribution_member(FILE *file, const char *key, const struct distribution *distribution)
{
	char name[8];

	put_key(file, ',', key);
	number_member(file, '{', "count", KIND_COUNT, distribution->count);
	number_member(file, ',', "estimates", KIND_COUNT, distribution->estimates);
	for (size_t i = 0; i < PERCENTILES; i++) {
		snprintf(name, sizeof(name), "p%d", percentiles[i]);
		number_member(file, ',', name, KIND_DURATION, distribution->percentile_us[i]);
	}
	number_member(file, ',', "max", KIND_DURATION, distribution->max_us);
}
