/* The prompts that ttft bench sends: random words or token ids, or the lines of a user's file. */
#pragma once

#include "base/buffer.h"
#include "client/documents.h"
#include "client/replay/symbols.h"

struct prompt {
	struct json_object *content; /* a string, or a list of messages, prompts or token ids */
	struct json_object *members; /* an object with the line's other members, or NULL */
};

/* What made-up prompts consist of. A replay tries these from the last to the first. */
enum prompt_form {
	FORM_WORDS,
	FORM_FEW_IDS, /* token ids that even a vocabulary of single bytes has */
	FORM_IDS,     /* ordinary token ids of any real model */
};

/* Set the first four members, and leave the rest zero. */
struct prompts {
	int64_t seed;
	bool takes_messages;
	bool takes_completion_limit; /* the API has max_completion_tokens */
	const char *model;	     /* from --model, or NULL */
	size_t shared_words;	     /* how many words every prompt has in common */
	enum prompt_form form;
	uint32_t made_count;
	struct buffer lines; /* struct prompt */
};

/* Returns a different random prompt on each call. A seed gives the same prompts on every host. */
struct json_object *prompts_make(struct prompts *prompts, size_t words);
/* For symbols.h. The server counts overhead_tokens in a prompt, and word_tokens for each word. */
struct alphabet prompts_alphabet(const struct prompts *prompts, double overhead_tokens,
				 double word_tokens);
/* Returns the prompt that those symbols stand for. */
struct json_object *prompts_spell(const struct prompts *prompts, const struct buffer *symbols);
/* Reads a file into prompts->lines. Returns 0 or a logged error. */
int prompts_read(struct prompts *prompts, const char *path);
void prompts_free(struct prompts *prompts);

/* Seeds erand48(). Each stream number gives an independent sequence from the same seed. */
void seed_random(unsigned short random[3], int64_t seed, uint32_t stream);
