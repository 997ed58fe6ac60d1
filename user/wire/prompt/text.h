/*
 * Takes the prompt out of a request's JSON body as it streams by, for engines that show no token
 * ids.
 *
 * The text is the JSON of the members that a chat template or a tokenizer reads, without white
 * space between values. They are put in the order in which most templates have them: the system
 * prompt, the tools, and then the conversation. So neither the order of a body's members nor its
 * other members matter. The text is kept only until the body ends.
 */
#pragma once

#include "wire/budget.h"
#include "wire/prompt/index.h"

struct prompt_text;

struct prompt_text *prompt_text_new(struct share *share);
void prompt_text_free(struct prompt_text *text);
void prompt_text_feed(struct prompt_text *text, const char *data, size_t size);
/*
 * Call this at the body's end. False if the body was not one JSON object with a prompt, or if the
 * prompt is too long. The prompt's content lasts as long as `text`.
 */
bool prompt_text_finish(struct prompt_text *text, struct seen_prompt *prompt);
