/* What a GPU kernel's name says about its place in an engine's step. */
#pragma once

enum kernel_stage {
	KERNEL_UNKNOWN, /* no rule has its name, so it may even be what computes the logits */
	KERNEL_PLAIN,	/* it is known to be none of the stages below */
	KERNEL_BATCH,	/* runs once a step, with a grid of the batch's size plus one */
	KERNEL_MODEL,	/* the last such kernel before the sampler ends the forward pass */
	KERNEL_SAMPLER, /* the next copy to the host ends the step */
	KERNEL_TAIL,	/* runs after that copy, but still belongs to the step */
};

/* A kernel whose mangled name contains this text has this stage. A list ends with {}. */
struct kernel_rule {
	const char *text;
	enum kernel_stage stage;
};

/*
 * Tries every engine's own rules, and then those for the libraries that engines share. The first
 * match wins. If no rule matches a model's sampler, its steps are still found, by the copies to the
 * host, but they are not split into forward pass and sampling.
 */
enum kernel_stage kernel_stage_of(const char *name);
