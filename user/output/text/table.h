/* The parts of the table, and what they share. */
#pragma once

#include "output/output.h"
#include "gpu/usage.h"

/* The part of the table that follows the records. */
void table_summary(const struct output *output, const struct totals *totals);
void table_gpu(const struct output *output, const struct gpu_usage *usage);
void table_profile(const struct output *output, const struct profile *profile);
void table_client(const struct output *output, const struct summary *summary);
/* The start of a row: its label, and its percentiles. */
void put_figures(FILE *file, const char *label, const struct distribution *distribution);
/* The end of TPOT's. */
void put_pace(FILE *file, const struct distribution *tpot);
/* From "socket_wait_ms" to "socket wait". An indented part does not repeat its component. */
const char *label_of(char to[32], enum field field, bool indent);
/* The two lines that say what was traced, and when. */
void table_run(FILE *file, const struct run *run);
/* These give "-" for what is unknown. */
const char *count_cell(char cell[CELL_BYTES], int64_t count);
const char *time_cell(char cell[CELL_BYTES], int64_t us);
/* Ends a line that has reached that column. If it must, it goes on at the indent. */
void put_words(FILE *file, int column, int indent, const char *text);
