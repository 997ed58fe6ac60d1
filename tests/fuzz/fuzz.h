/* What the libFuzzer targets share. scripts/fuzz.py seeds and runs them. */
#pragma once

#include "capture/event.h"
#include "tests/fuzz/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the next step off the input. The caller frees the copy of its data. */
bool fuzz_next_step(struct bytes *input, struct step_head *head, struct bytes *copy);
/* The path of a file that holds those bytes, until the call after the next. */
char *fuzz_file(const void *data, size_t size);

/* Starts a merger and a timeline, which abort if a record's times are negative or do not add up. */
struct event_sink fuzz_start_timeline(void);
void fuzz_finish_timeline(void);
