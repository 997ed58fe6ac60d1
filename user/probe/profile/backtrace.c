/* Walks a copied stack from frame to frame, by the unwind rules of each address. */
#include "probe/profile/backtrace.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "probe/procfs.h"

/* Limits how often an unknown address rereads /proc/PID/maps, which locks the server's memory. */
#define MIN_MAP_AGE_NS (250 * NS_PER_MS)
/* An older map is read again, because a library may have been replaced at the same address. */
#define MAX_MAP_AGE_NS (30 * NS_PER_S)

struct registers {
	uint64_t pc, sp, fp;
};

void code_map_free(struct code_map *map)
{
	FOR_EACH_ITEM (struct mapping, mapping, &map->mappings)
		free((char *)mapping->path);
	buffer_free(&map->mappings);
	*map = (struct code_map){};
}

/* A process that has exited keeps its last map, for the samples that are still in the ring. */
static void read_map(struct code_map *map, int pid)
{
	char *text = procfs_read(pid, "maps"), *rest = text;
	struct mapping mapping;

	if (text && *text)
		code_map_free(map);
	while (mapping_next(&rest, &mapping)) {
		if (!mapping.executable)
			continue;
		mapping.path = xstrdup(mapping.path);
		buffer_append(&map->mappings, &mapping, sizeof(mapping));
	}
	free(text);
	map->read_ns = clock_now_ns();
}

static int compare_to_mapping(const void *key, const void *item)
{
	uint64_t address = *(const uint64_t *)key;
	const struct mapping *mapping = item;

	return address < mapping->start ? -1 : address >= mapping->end;
}

static const struct mapping *find(const struct code_map *map, uint64_t address)
{
	size_t count = ITEM_COUNT(struct mapping, &map->mappings);

	return count ? bsearch(&address, map->mappings.data, count, sizeof(struct mapping),
			       compare_to_mapping) :
		       NULL;
}

static const struct mapping *mapping_at(struct code_map *map, const struct sample *sample,
					uint64_t address)
{
	const struct mapping *mapping = find(map, address);
	int64_t age_ns = (int64_t)sample->time_ns - map->read_ns;

	if (age_ns < (mapping ? MAX_MAP_AGE_NS : MIN_MAP_AGE_NS))
		return mapping;
	read_map(map, (int)sample->pid);
	return find(map, address);
}

static bool evaluate(const struct term *term, const struct sample *sample,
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
		memcpy(value, (const char *)(sample + 1) + at, sizeof(*value));
	else
		*value = address;
	return true;
}

static bool step_out(const struct unwind_rule *rule, const struct sample *sample,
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
static void add(struct backtrace *backtrace, const char *title)
{
	if (*title != '[' || !backtrace->count ||
	    strcmp(title, backtrace->titles[backtrace->count - 1]) != 0)
		backtrace->titles[backtrace->count++] = title;
}

void unwind(struct symbols *symbols, struct code_map *map, const struct sample *sample,
	    struct backtrace *backtrace)
{
	struct registers registers = { sample->pc, sample->sp, sample->fp };

	backtrace->count = 0;
	if (sample->kind == SAMPLE_IN_KERNEL)
		add(backtrace, KERNEL_FRAME);
	for (size_t depth = 0; depth < MAX_CALLS; depth++) {
		const struct mapping *mapping = mapping_at(map, sample, registers.pc);

		/* An address outside all code is not a real return address. */
		if (!mapping)
			break;

		const struct site *site =
			symbols_site(symbols, (int)sample->pid, mapping, registers.pc);

		add(backtrace, site->title);
		if (site->rule.is_outermost)
			return;
		if (!step_out(&site->rule, sample, &registers))
			break;
	}
	add(backtrace, backtrace->count ? CUT_FRAME : "[unknown]");
}
