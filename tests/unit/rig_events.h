/* Requests and engine events made by hand, on the rig. */
#pragma once

#include "tests/unit/rig.h"

/* How far the engine's clock is ahead. */
extern int64_t skew_ns;

void start(int64_t scheduling);
void request(double ms, const char *headers);
void submit(double ms, const char *id);
void step(double ms, int outputs, int running);
void mark(double seen_ms, const char *id, enum mark_type type, double ms);
void output(double ms, const char *id);
void first_output(double ms, const char *id, double scheduled_ms);
void write_choice(double ms, const char *id, int choice, const char *text);
void answer(double ms, const char *id);
void leave(double ms);
void abort_job(double ms, const char *id);
