/* Describes a server and the conditions of its run. */
#include "output/conditions.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"
#include "gpu/usage.h"

const char *const condition_names[CONDITIONS] = {
	"model",	 "engine",	  "parallelism", "CPU",	     "GPU",	    "warm-up",
	"prompt tokens", "output tokens", "cache hits",	 "arrivals", "concurrency",
};

static void put_models(FILE *file, const struct workload *workload)
{
	for (size_t i = 0; i < MAX_MODELS && workload->models[i]; i++)
		fprintf(file, "%s%s", i ? ", " : "", workload->models[i]);
	fputs(workload->has_more_models ? " and more" : "", file);
}

static void put_extent(FILE *file, const struct extent *extent)
{
	if (extent->count)
		fprintf(file, "%" PRId64, extent->least);
	if (extent->most > extent->least)
		fprintf(file, " to %" PRId64 ", mean %.0f", extent->most, extent_mean(extent));
}

static void put_gpus(FILE *file, const struct run *run)
{
	if (run->gpu_model && known(run->gpus))
		fprintf(file, "%" PRId64 " x %s", run->gpus, run->gpu_model);
	else if (run->gpu->devices && run->gpu->devices->name)
		fputs(run->gpu->devices->name, file);
}

/* ttft bench sees only the client's hardware, so its runs show no CPU or GPU. */
static void put_of_run(FILE *file, enum condition_kind kind, const struct run *run)
{
	const struct engine *engine = engine_named(run->engine);

	if (kind == CONDITION_ENGINE && engine)
		fprintf(file, "%s %s", engine->title, run->engine_version ?: "of unknown version");
	if (kind == CONDITION_PARALLELISM && known(run->parallel.tensor))
		fprintf(file, "tensor %" PRId64 ", pipeline %" PRId64 ", data %" PRId64,
			run->parallel.tensor, run->parallel.pipeline, run->parallel.data);
	if (kind == CONDITION_CPU && !run->is_bench && known(run->cpus))
		fprintf(file, "%" PRId64 " x %s", run->cpus, run->cpu_model ?: "unknown model");
	if (kind == CONDITION_GPU && !run->is_bench)
		put_gpus(file, run);
	if (kind == CONDITION_WARM_UP && known(run->load.warm_up))
		fprintf(file, "%" PRId64 " request%s", run->load.warm_up,
			plural(run->load.warm_up));
}

static void put_of_load(FILE *file, enum condition_kind kind, const struct run *run,
			const struct workload *workload)
{
	double share = workload_cache_hit_share(workload), rate = workload_arrivals_per_s(workload);
	double in_flight = workload_mean_in_flight(workload);

	if (kind == CONDITION_MODEL)
		put_models(file, workload);
	if (kind == CONDITION_PROMPTS || kind == CONDITION_OUTPUTS)
		put_extent(file,
			   kind == CONDITION_PROMPTS ? &workload->prompts : &workload->outputs);
	if (kind == CONDITION_CACHE && !isnan(share))
		fprintf(file, "%.0f%%", share * 100);
	if (kind == CONDITION_ARRIVALS && !isnan(rate))
		fprintf(file, "%.*f/s", rate < 1 ? 3 : 1, rate);
	if (kind == CONDITION_ARRIVALS && !isnan(rate) && known(run->load.mean_gap_ns))
		fprintf(file, " (%s, %g asked)", run->load.is_replay == 1 ? "replayed" : "Poisson",
			NS_PER_S / (double)MAX(run->load.mean_gap_ns, 1));
	if (kind == CONDITION_CONCURRENCY && !isnan(in_flight))
		fprintf(file, "mean %.1f", in_flight);
	if (kind == CONDITION_CONCURRENCY && !isnan(in_flight) && known(run->load.concurrency))
		fprintf(file, " (%" PRId64 " asked)", run->load.concurrency);
}

const char *condition_text(char to[CONDITION_BYTES], enum condition_kind kind,
			   const struct run *run, const struct workload *workload)
{
	char text[CONDITION_BYTES] = "";
	FILE *file = fmemopen(text, sizeof(text) - 1, "w");

	if (!file)
		return NULL;
	put_of_run(file, kind, run);
	put_of_load(file, kind, run, workload);
	fclose(file);
	return *text ? text_for_terminal(to, CONDITION_BYTES, text) : NULL;
}

char *describe_server(char *to, size_t capacity, const struct run *run)
{
	const struct engine *engine = engine_named(run->engine);
	char port[40] = "port not known yet", text[256];
	const char *scheduling = run->scheduling == SCHEDULING_SYNC  ? ", sync scheduling" :
				 run->scheduling == SCHEDULING_ASYNC ? ", async scheduling" :
								       "";

	if (known(run->port))
		snprintf(port, sizeof(port), "port %" PRId64, run->port);
	snprintf(text, sizeof(text), "%.40s%s%.40s (pid %" PRId64 ", %s, %" PRId64 " process%s%s)",
		 engine		  ? engine->title :
		 run->proxy	  ? run->proxy :
		 known(run->port) ? "an HTTP server" :
				    "a process",
		 run->engine_version ? " " : "", run->engine_version ?: "", run->pid, port,
		 run->processes, run->processes == 1 ? "" : "es", scheduling);
	return text_for_terminal(to, capacity, text);
}
