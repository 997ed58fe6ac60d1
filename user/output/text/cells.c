/* Formats the cells and lines that the sections of a text report share. */
#include "output/text/cells.h"

#include <inttypes.h>
#include <string.h>

#define LABEL_FORMAT "%-16s"

void put_words(FILE *file, int column, int indent, const char *text)
{
	for (const char *gap = ""; *text; gap = " ") {
		int size = (int)strcspn(text, " ");

		if (*gap && column + 1 + size > COLUMNS) {
			column = fprintf(file, "\n%*s", indent, "") - 1;
			gap = "";
		}
		column += fprintf(file, "%s%.*s", gap, size, text);
		text += size + strspn(text + size, " ");
	}
	fputc('\n', file);
}

const char *count_cell(char cell[CELL_BYTES], int64_t count)
{
	snprintf(cell, CELL_BYTES, "%" PRId64, count);
	return known(count) ? cell : "-";
}

const char *time_cell(char cell[CELL_BYTES], int64_t us)
{
	snprintf(cell, CELL_BYTES, "%.1f", (double)us / 1000);
	return known(us) ? cell : "-";
}

void put_figures(FILE *file, const char *label, const struct distribution *distribution)
{
	char marked[32];

	snprintf(marked, sizeof(marked), "%s%s", label, distribution->estimates ? " ~" : "");
	fprintf(file, LABEL_FORMAT, marked);
	for (size_t i = 0; i < PERCENTILES; i++) {
		if (known(distribution->percentile_us[i]))
			fprintf(file, " %9.1f", (double)distribution->percentile_us[i] / 1000);
		else
			fprintf(file, " %9s", "-");
	}
}

void put_pace(FILE *file, const struct distribution *tpot)
{
	if (tpot->percentile_us[0] > 0)
		fprintf(file, "   %.1f tokens/s per request at p50",
			1000 / ((double)tpot->percentile_us[0] / 1000));
}

const char *limit_cell(char cell[CELL_BYTES], int64_t value, enum limit_source source)
{
	snprintf(cell, CELL_BYTES, "%s%" PRId64, source == SOURCE_OBSERVED ? "~" : "", value);
	return source ? cell : "not set";
}
