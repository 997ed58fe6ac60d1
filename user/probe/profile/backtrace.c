/* Walks a copied stack from frame to frame, and puts Python's calls among the native ones. */
#include "probe/profile/backtrace.h"

#include <string.h>

/* The interpreter's own frames count here, though they are left out of the result. */
#define MAX_NATIVE_FRAMES 1024

struct registers {
	uint64_t pc, sp, fp;
};

struct walk {
	const struct stack_sample *sample;
	struct address_space *space;
	struct python_codes *codes;
	struct backtrace *backtrace;
	uint32_t python_count, python_done; /* of the sample's Python calls */
};

static bool evaluate(const struct term *term, const struct stack_sample *sample,
		     const struct registers *callee, uint64_t cfa, uint64_t *value)
{
	const uint64_t bases[] = {
		[BASE_SP] = callee->sp, [BASE_FP] = callee->fp, [BASE_CFA] = cfa
	};
	uint64_t address = bases[term->base] + (uint64_t)term->offset;
	uint64_t at = address - sample->stack_start;

	if (!term->base || (term->is_stored && (at >= sample->stack_bytes || at % sizeof(*value))))
		return false;
	if (term->is_stored)
		memcpy(value, sample->stack + at, sizeof(*value));
	else
		*value = address;
	return true;
}

static bool step_out(const struct unwind_rule *rule, const struct stack_sample *sample,
		     struct registers *registers)
{
	struct registers caller = *registers;

	if (!evaluate(&rule->cfa, sample, registers, 0, &caller.sp) || caller.sp <= registers->sp ||
	    !evaluate(&rule->pc, sample, registers, caller.sp, &caller.pc))
		return false;
	/* This can fail after an epilogue has popped fp, but then the register is already right. */
	evaluate(&rule->fp, sample, registers, caller.sp, &caller.fp);
	/* Step back into the call instruction: the return address may be in the next function. */
	caller.pc--;
	*registers = caller;
	return true;
}

/* Merges consecutive frames that have no symbol and are in the same file. */
static void add(struct backtrace *backtrace, struct location call)
{
	if (!call.function || backtrace->count > MAX_CALLS)
		return;
	if (call.file || *call.function != '[' || !backtrace->count ||
	    strcmp(call.function, backtrace->calls[backtrace->count - 1].function) != 0)
		backtrace->calls[backtrace->count++] = call;
}

/* The name that stands for all the native calls inside the innermost Python call, or NULL. */
static const char *python_activity(const struct stack_sample *sample)
{
	if (sample->head.kind == SAMPLE_BLOCKED_ON_GIL)
		return GIL_FRAME;
	return sample->python.is_collecting && sample->head.kind != SAMPLE_STOPPED ? GARBAGE_FRAME :
										     NULL;
}

/* Adds the Python calls whose entries into the interpreter lie below that address of the stack. */
static void add_python_calls(struct walk *walk, uint64_t below)
{
	const struct python_call *calls = walk->sample->python.calls;
	uint32_t end = walk->python_done;

	for (uint32_t i = end; i < walk->python_count && calls[i].entry < below; i++)
		end = calls[i].entry || below == UINT64_MAX ? i + 1 : end;
	if (end && !walk->python_done && python_activity(walk->sample)) {
		walk->backtrace->count = 0;
		add(walk->backtrace, (struct location){ python_activity(walk->sample) });
	}
	for (; walk->python_done < end; walk->python_done++)
		if (calls[walk->python_done].code)
			add(walk->backtrace,
			    python_codes_call(walk->codes, (int)walk->sample->head.pid,
					      &walk->space->python, &calls[walk->python_done]));
}

/* Whether the rest of the native stack lies outside all of the Python calls that are known. */
static bool is_past_python(const struct walk *walk)
{
	for (uint32_t i = walk->python_done; i < walk->python_count; i++)
		if (walk->sample->python.calls[i].entry)
			return false;
	return true;
}

/* Returns whether it reached the thread's first function. */
static bool add_native_calls(struct walk *walk, struct symbols *symbols)
{
	const struct stack_sample *sample = walk->sample;
	struct registers registers = { sample->pc, sample->sp, sample->fp };
	int pid = (int)sample->head.pid;

	for (size_t depth = 0; depth < MAX_NATIVE_FRAMES; depth++) {
		const struct mapping *mapping = code_map_at(
			&walk->space->map, pid, (int64_t)sample->head.time_ns, registers.pc);

		/* An address outside all code is not a real return address. */
		if (!mapping)
			return false;

		const struct site *site = symbols_site(symbols, pid, mapping, registers.pc);
		bool is_interpreter =
			walk->python_count && mapping->inode == walk->space->interpreter_inode;

		add_python_calls(walk, registers.sp);
		if (walk->python_count && (is_interpreter || walk->python_done) &&
		    is_past_python(walk))
			return false;
		if (!is_interpreter)
			add(walk->backtrace, (struct location){ site->title });
		if (site->rule.is_outermost)
			return true;
		if (!step_out(&site->rule, sample, &registers))
			return false;
	}
	return false;
}

void unwind(struct symbols *symbols, struct python_codes *codes, struct address_space *space,
	    const struct stack_sample *sample, struct backtrace *backtrace)
{
	const struct python_stack *python = &sample->python;
	struct walk walk = { sample, space, codes, backtrace };

	/* After an exec, the kernel goes on walking the old interpreter until it is told. */
	if (python->runtime && python->runtime == space->python.runtime.address)
		walk.python_count = MIN(python->count, MAX_PYTHON_CALLS);
	backtrace->count = 0;
	if (sample->head.kind == SAMPLE_IN_KERNEL)
		add(backtrace, (struct location){ KERNEL_FRAME });
	if (sample->head.kind == SAMPLE_STOPPED)
		add(backtrace, (struct location){ STOPPED_FRAME });

	bool is_whole = add_native_calls(&walk, symbols);

	add_python_calls(&walk, UINT64_MAX);
	if (walk.python_count)
		is_whole = !python->is_cut;
	if (!backtrace->count)
		add(backtrace, (struct location){ "[unknown]" });
	else if (!is_whole || backtrace->count > MAX_CALLS)
		backtrace->calls[backtrace->count++] = (struct location){ CUT_FRAME };
}
