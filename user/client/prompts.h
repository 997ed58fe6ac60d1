/* What ttft bench says: random words, or the lines of a user's file. */
#pragma once

#include "base/buffer.h"
#include "client/documents.h"

struct prompt {
	struct json_object *content; /* a string, or a list of messages, prompts or token ids */
	struct json_object *members; /* an object with the rest of its line, or NULL */
};

/* Set the first four, and leave the rest zero. */
struct prompts {
	int64_t seed;
	bool takes_messages;
	bool takes_completion_limit; /* max_completion_tokens */
	const char *model;	     /* from --model, or NULL */
	size_t shared_words;	     /* with which every prompt begins */
	uint32_t made;
	struct buffer lines; /* struct prompt */
};

/* A new string each time, which one seed makes the same on every host. */
struct json_object *prompts_make(struct prompts *prompts, size_t words);
/* Fills in the lines, or logs why it cannot. */
int prompts_read(struct prompts *prompts, const char *path);
void prompts_free(struct prompts *prompts);

/* One of several streams of numbers from a seed, for erand48(). */
void seed_random(unsigned short random[3], int64_t seed, uint32_t stream);
