/* Sends hand-made events of the CUPTI agent to the rig. */
#include "tests/unit/rig_gpu.h"

#define CUPTI_AHEAD_NS (1700000000 * NS_PER_S)

static const char *const names[] = { NULL,
				     "at::native::norm",
				     "a_gemm",
				     "_gumbel_sample_kernel",
				     "_prepare_pos_seq_lens_kernel",
				     "_post_update_kernel",
				     "triton_red_fused_div_mm_permute_0" };

struct mock_agent agent;

void agent_event(double ms, struct event event)
{
	event.pid = agent.pid;
	rig_event(ms, event);
}

void agent_state(double ms, enum gpu_state state)
{
	agent_event(ms, (struct event){ EVENT_GPU_STATE, .gpu_state = { state, AT(ms), UNKNOWN } });
}

void start_agent(int pid, double ms)
{
	agent = (struct mock_agent){ pid, UINT32_MAX - 3, .thread = 1, .late_ms = 90 };
	agent_state(0, GPU_BLIND);
	agent_state(ms, GPU_TRACING);
	for (size_t id = 1; id < ARRAY_SIZE(names); id++)
		agent_event(ms, (struct event){ EVENT_GPU_NAME, .gpu_name = { id, names[id] } });
	for (int at = (int)ms; at < END_MS; at += 100)
		agent_event(at, (struct event){ EVENT_GPU_CLOCK,
						.gpu_clock = { AT(at) + CUPTI_AHEAD_NS, AT(at) } });
}

void start_with_gpu(int64_t scheduling)
{
	start(scheduling);
	start_agent(20, 0);
}

void agent_work(double ms, struct gpu_work work)
{
	struct buffer batch = {};

	work_pack(&batch, &(struct work_base){}, &work);
	agent_event(ms, (struct event){ EVENT_GPU_WORK, .gpu_work = { batch.data, batch.size } });
	buffer_free(&batch);
}

void gpu_record(enum work_kind kind, int name, double from_ms, double until_ms)
{
	agent_work(until_ms + agent.late_ms,
		   (struct gpu_work){ kind, agent.correlation, 0, agent.device, agent.stream, name,
				      agent.amount, AT(from_ms) + CUPTI_AHEAD_NS,
				      AT(until_ms) + CUPTI_AHEAD_NS });
}

void gpu_run(double launch_ms, int name, double from_ms, double until_ms)
{
	agent.correlation++;
	if (!agent.unseen_launch)
		agent_work(launch_ms, (struct gpu_work){ name ? WORK_LAUNCH : WORK_LAUNCH_COPY,
							 agent.correlation, agent.thread,
							 .start_ns = AT(launch_ms) });
	if (!agent.no_record)
		gpu_record(name ? WORK_KERNEL : WORK_COPY_TO_HOST, name, from_ms, until_ms);
}

void gpu_graph(double launch_ms, double from_ms, double until_ms)
{
	agent_work(launch_ms, (struct gpu_work){ WORK_LAUNCH_GRAPH, ++agent.correlation,
						 agent.thread, .start_ns = AT(launch_ms) });
	if (!agent.no_record)
		gpu_record(WORK_GRAPH, 0, from_ms, until_ms);
}

void gpu_sample(double launch_ms, double from_ms)
{
	gpu_run(launch_ms, SAMPLER, from_ms, from_ms + 0.4);
	gpu_run(launch_ms, 0, from_ms + 0.4, from_ms + 0.5);
}

void gpu_pass(double launch_ms, double from_ms, double until_ms)
{
	gpu_run(launch_ms, PRODUCT, from_ms, until_ms);
	gpu_sample(launch_ms, until_ms);
}

void gpu_counted_pass(double launch_ms, double from_ms, double until_ms, uint32_t rows)
{
	agent.amount = rows + 1;
	gpu_run(launch_ms, BATCH, from_ms, from_ms + 0.1);
	gpu_pass(launch_ms, from_ms + 0.1, until_ms);
}

void submit_prompt(double ms, const char *id, int64_t tokens)
{
	request(ms, "");
	rig_event(ms, (struct event){ EVENT_SUBMIT, .submit = { id, NULL, tokens } });
}

void last_output(double ms, const char *id)
{
	rig_event(ms, (struct event){ EVENT_OUTPUT, .output = { id, "length", 0, AT(ms), 1, 0 } });
}

void lone_request(double ms, const char *id, double sampled_ms)
{
	submit_prompt(ms, id, 10);
	step(sampled_ms, 1, 0);
	mark(sampled_ms, id, MARK_SCHEDULED, ms);
	last_output(sampled_ms, id);
	answer(sampled_ms + 1, id);
}

void finish_with_gpu(void)
{
	rig_play(END_MS);
	rig_finish(END_MS);
}

void assert_no_gpu_time(size_t index)
{
	for (enum field field = F_PREFILL_OWN; field <= F_GPU_DECODE; field++)
		assert_unknown(index, field);
	assert_unknown(index, F_FIRST_SAMPLE);
	assert_int_equal(rig.records[index].estimated[F_PREFILL],
			 known(rig.records[index].number[F_PREFILL]));
}
