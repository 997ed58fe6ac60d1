/* Keeps a source's description up to date, and names it. */
#include "analysis/hops/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/table.h"
#include "base/text.h"
#include "engine/engine.h"

void source_describe(struct hop_source *source, const struct run *run)
{
	source->run_id = run->id;
	source->engine = engine_named(run->engine);
	source->pid = run->pid;
	source->port = run->port;
	source->tensor_parallel = run->parallel.tensor;
	replace_string(&source->proxy, run->is_bench ? NULL : run->proxy);
	replace_string(&source->host, run->host);
}

static void add_model(struct hop_source *source, const char *model)
{
	uint64_t hash = table_hash(model, strlen(model)) | UINT64_C(1) << 32;
	size_t at = 0;

	while (at < SOURCE_MODELS - 1 && source->models[at] && source->models[at] != hash)
		at++;
	source->models[at] = source->models[at] ?: hash;
}

void source_take_record(struct hop_source *source, const struct record *record)
{
	if (record->side != SIDE_SERVER)
		return;
	source->requests++;
	source->successes += record->outcome == OUTCOME_OK;
	source->failures += record->outcome == OUTCOME_ERROR;
	source->forwarded += record->forwarding.final_call != 0;
	source->role = record->role ?: source->role;
	if (record->outcome == OUTCOME_OK && record->text[F_MODEL])
		add_model(source, record->text[F_MODEL]);
}

void source_note_caller(struct hop_source *source, const struct hop_source *caller,
			int64_t later_us)
{
	if (source->caller && (source->caller != caller || source->after_caller_us < later_us))
		return;
	source->caller = caller;
	source->after_caller_us = later_us;
}

void source_free(struct hop_source *source)
{
	load_free(&source->load);
	buffer_free(&source->tally.samples);
	free(source->proxy);
	free(source->host);
	free(source);
}

bool sources_are_on_one_host(const struct hop_source *one, const struct hop_source *other)
{
	return one->host && other->host && !strcmp(one->host, other->host);
}

bool sources_are_one_server(const struct hop_source *one, const struct hop_source *other)
{
	return one == other || (known(one->pid) && one->pid == other->pid &&
				one->port == other->port && sources_are_on_one_host(one, other));
}

bool sources_compare_clocks(const struct hop_source *one, const struct hop_source *other,
			    int64_t *ahead_us)
{
	bool have_one_caller = one->caller && one->caller == other->caller;

	*ahead_us = have_one_caller ? other->after_caller_us - one->after_caller_us : 0;
	return have_one_caller || sources_are_on_one_host(one, other);
}

const char *source_program(const struct hop_source *source)
{
	return source->engine ? source->engine->title : source->proxy;
}

char *source_name(char to[SOURCE_NAME_BYTES], const struct hop_source *source)
{
	char text[2 * SOURCE_NAME_BYTES], pid[32] = "";

	if (known(source->pid))
		snprintf(pid, sizeof(pid), "pid %" PRId64 " ", source->pid);
	snprintf(text, sizeof(text), "%.20s (%son %.40s)",
		 source_program(source)		 ?:
			 source_is_proxy(source) ? "a proxy" :
		 source->requests		 ? "a server" :
						   "a client",
		 pid, source->host ?: "an unknown host");
	return text_for_terminal(to, SOURCE_NAME_BYTES, text);
}
