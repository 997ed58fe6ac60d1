/* The sections of a text report, each in its own file. One with no data writes nothing. */
#pragma once

#include "analysis/profile/stalls.h"
#include "diagnose/wording.h"
#include "gpu/usage.h"
#include "output/output.h"

/* Everything that follows the list of requests. It calls the sections below. */
void table_summary(const struct output *output, const struct totals *totals);

/* Two lines that say what was traced, and when. */
void table_run(FILE *file, const struct run *run);
/* The model, hardware and load. A condition on which several runs differ reads "varies". */
void table_conditions(FILE *file, const struct totals *totals);
void table_handovers(const struct output *output, const struct summary *summary);
void table_client(const struct output *output, const struct summary *summary);
/* hops and tenants may be NULL. */
void table_proxies(const struct output *output, const struct hops *hops);
void table_replicas(const struct output *output, const struct hops *hops);
void table_tenants(const struct output *output, const struct tenants *tenants);
void table_cache(const struct output *output, const struct cache_totals *totals);
void table_gpu(const struct output *output, const struct gpu_usage *usage);
/* stall may be NULL. */
void table_stall(const struct output *output, const struct stall *stall);
void table_profile(const struct output *output, const struct profile *profile);
void table_groups(const struct output *output, const struct totals *totals);
/* The scheduler's limits and the cost of a step. model may be NULL. */
void table_model(const struct output *output, const struct model *model);
void table_incidents(const struct output *output, const struct totals *totals);
void table_findings(const struct output *output, const struct totals *totals);
/* One finding: its title, its evidence and its advice. */
void table_finding(const struct output *output, const char *label, const struct cause_text *text);
void table_objectives(const struct output *output, const struct totals *totals);
