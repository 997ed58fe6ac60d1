/* The members of a JSON object. before is the "{" or "," that precedes one. */
#pragma once

#include "diagnose/wording.h"
#include "output/output.h"

/* NULL gives null. */
void put_string(FILE *file, const char *text);
void put_key(FILE *file, char before, const char *key);
void text_member(FILE *file, char before, const char *key, const char *text);
void number_member(FILE *file, char before, const char *key, enum field_kind kind, int64_t number);
/* NAN gives null. */
void real_member(FILE *file, char before, const char *key, double number);
/* Leaves its object open. */
void distribution_member(FILE *file, const char *key, const struct distribution *distribution);

/* These are whole values. */
void json_put_record(const struct output *output, const struct record *record);
void json_put_run(FILE *file, const struct run *run);
void json_put_profile(FILE *file, const struct profile *profile);
void json_put_workload(FILE *file, const struct workload *workload);
void json_put_handovers(const struct output *output, const struct summary *summary);
void json_put_objectives(FILE *file, const struct totals *totals);
void json_put_findings(FILE *file, const struct totals *totals);
/* These two leave their object open. */
void json_put_blame(FILE *file, const struct blame *blame, const struct cause_text *text);
void json_put_legs(FILE *file, const char *prefill_id, const char *decode_id,
		   const int64_t legs_us[LEGS]);
/* One flat object for each group, with the separator between them. */
void json_put_groups(FILE *file, const struct totals *totals, const char *separator);
/* Closes the list of records that json_format began, or begins and closes it. */
void json_end_records(const struct output *output);
/* The member that follows those. */
void json_put_runs(FILE *file, const struct totals *totals);
