/* Rules that every engine's description must keep, and the look-ups in the list of engines. */
#include "engine/engine.h"
#include "tests/unit/unit.h"
#include "timeline/warnings.h"

TEST(each_engines_description_is_complete_and_consistent)
{
	for (const struct engine *const *each = engines; *each; each++) {
		const struct engine *engine = *each;

		assert_ptr_equal(engine_named(engine->name), engine);
		assert_true(engine->title && engine->example_command && engine->kind);
		assert_int_equal(!engine->recognise, !engine->decode);
		assert_true(engine->decode || engine->calls);
		assert_int_equal(engine->traits.job_source == FROM_UPROBES, !engine->decode);
		assert_int_equal(engine->traits.mark_source == FROM_UPROBES, !!engine->calls);
		assert_true(!engine->package || (engine->config_path && engine->scheduling));
		/* Discovery would ignore these. */
		assert_true(engine->package ||
			    (!engine->config_path && !engine->scheduling && !engine->port));
		assert_true(!engine->marks_flag || engine->marks_hint);
		assert_true(strlen(engine->marks_hint ?: "") <
			    sizeof((struct warnings){}.subjects[0]));
		assert_true(!engine->traits.uses_client_ids || engine->traits.key_of_response);
	}
}

TEST(the_engines_titles_make_a_phrase)
{
	char all[ENGINE_TITLES_BYTES], probed[ENGINE_TITLES_BYTES], ending[ENGINE_TITLES_BYTES];

	engine_titles(all, "or");
	engine_titles_needing_uprobes(probed, "and");
	assert_non_null(strstr(all, "vLLM, TensorRT-LLM, "));
	for (const struct engine *const *engine = engines; *engine; engine++) {
		assert_int_equal(!!strstr(probed, (*engine)->title), !!(*engine)->calls);
		snprintf(ending, sizeof(ending), " or %s", (*engine)->title);
	}
	assert_string_equal(strstr(all, " or ") ?: "", ending);
}

TEST(an_engines_own_kernels_outrank_the_shared_ones)
{
	assert_int_equal(kernel_stage_of("cutlass_kernel"), KERNEL_MODEL);
	assert_int_equal(kernel_stage_of("cutlass_fusedSamplingKernel"), KERNEL_SAMPLER);
	assert_int_equal(kernel_stage_of("_Z13argmax_kernelIfEvPKT_"), KERNEL_SAMPLER);
	assert_int_equal(kernel_stage_of("_temperature_kernel"), KERNEL_PLAIN);
	assert_int_equal(kernel_stage_of("rms_norm_kernel"), KERNEL_UNKNOWN);
}

TEST(by_default_a_jobs_whole_id_is_its_key)
{
	const struct engine *engine = engine_or_default("from a later release");
	struct job_name name;

	assert_null(engine->name);
	engine_name_job(engine, "0_cmpl-a-1", NULL, &name);
	assert_string_equal(name.key, "0_cmpl-a-1");
}
