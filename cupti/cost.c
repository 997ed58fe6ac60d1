/*
 * Watches the CPU time that handling records takes, in the agent's thread and in CUPTI's own.
 * Before CUPTI 13.4 Update 1 it can grow without bound in a long trace.
 */
#include "cupti/agent.h"

static _Atomic int64_t used_ns;
static _Atomic uint32_t sessions;
static int64_t period_start_ns;

static void begin_period(void)
{
	used_ns = 0;
	period_start_ns = now_ns();
}

void cost_begin(void)
{
	sessions++;
	begin_period();
}

void cost_count_this_thread(void)
{
	static THREAD_LOCAL int64_t counted_ns;
	static THREAD_LOCAL uint32_t counted_session;

	/* A thread that launches is the server's, and spends its time on other things. */
	if (calls_thread_has_launched())
		return;

	int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	if (counted_session == sessions)
		used_ns += cpu_ns - counted_ns;
	counted_session = sessions;
	counted_ns = cpu_ns;
}

bool cost_is_too_high(void)
{
	int64_t period_ns = now_ns() - period_start_ns;

	cost_count_this_thread();
	if (period_ns < AGENT_CPU_PERIOD_MS * NS_PER_MS)
		return false;

	bool is_too_high = used_ns > period_ns / 100 * AGENT_MAX_CPU_PERCENT;

	begin_period();
	return is_too_high;
}
