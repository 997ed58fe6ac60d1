/* The columns of the table of causes. Only diagnose/ reads the table. */
#pragma once

#include "diagnose/measure/measure.h"
#include "diagnose/wording.h"
#include "engine/engine.h"
#include "timeline/parts.h"

/* Deeper causes, whose cost is taken out of the causes that they make look worse. */
enum discount {
	BY_SLOW_STEPS = 1 << 0,	  /* the time that slow steps cost is subtracted */
	BY_THROTTLING = 1 << 1,	  /* the cost shrinks by the share of the time that was throttled */
	BY_CACHE_MISSES = 1 << 2, /* the wait behind other requests' misses is subtracted */
};

struct advice {
	enum setting setting; /* the engine's own option to try, which the engine words */
	const char *text;     /* what to try on any engine. It completes "Try: ..." */
};

struct cause_row {
	const char *id; /* in JSON, CSV and metrics, so it must not change */
	const char *title;
	int64_t least_ns;	    /* a smaller cost is never reported */
	int priority;		    /* of two causes that cost the same, the lower is named */
	unsigned int discounted_by; /* enum discount */

	/* NULL if the cause is measured elsewhere, as by the function of another row. */
	measure_function *measure;
	/* `measure` runs only if the engine's steps and jobs during the wait are known. */
	bool needs_engine;
	/* The scheduler's limits bear on it, so the model's advice replaces the engine's setting.
	 */
	bool is_modelled;
	/* The processes in which a stack may have held the request: bits of enum part_worker. */
	unsigned int held_by;

	/*
	 * The evidence completes "The request lost about 300 ms ...", without the full stop. A row
	 * has either a fixed text, or a function that words the figures of the blame.
	 */
	const char *evidence;
	void (*word_evidence)(char sentence[SENTENCE_BYTES], const struct blame *blame);
	struct advice advice;
	/* If the run has a profile, this replaces a text that asks for one. */
	const char *profiled_advice;
	/* Optional. Replaces the advice where the evidence points to something more exact. */
	void (*refine_advice)(struct advice *advice, const struct blame *blame);
};

extern const struct cause_row cause_table[CAUSES];
