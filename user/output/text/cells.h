/* The cells, lines and colours that the sections of a text report share. */
#pragma once

#include "output/output.h"

#define COLUMNS 100 /* the width of a report */
#define CELL_BYTES 24

#define BOLD "\033[1m"
#define DIM "\033[2m"
#define RED "\033[31m"
#define BOLD_RED "\033[1;31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define CYAN "\033[36m"
#define PLAIN "\033[0m"

/* Returns the terminal's escape code, or "" if the output has no colour. */
static inline const char *style(const struct output *output, const char *code)
{
	return output->colour ? code : "";
}

/* These two return "-" for an unknown value. A time is shown in milliseconds. */
const char *count_cell(char cell[CELL_BYTES], int64_t count);
const char *time_cell(char cell[CELL_BYTES], int64_t us);
/* "not set" if the limit has no source, and with a "~" if it was observed. */
const char *limit_cell(char cell[CELL_BYTES], int64_t value, enum limit_source source);
/* Starts a row with its label and percentiles. The label gets a "~" if any value is an estimate. */
void put_figures(FILE *file, const char *label, const struct distribution *distribution);
/* Ends the TPOT row with the median rate in tokens a second. */
void put_pace(FILE *file, const struct distribution *tpot);
/* Writes text from the given column on, wraps it at COLUMNS with an indent, and ends the line. */
void put_words(FILE *file, int column, int indent, const char *text);
