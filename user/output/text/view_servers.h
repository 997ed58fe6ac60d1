/* The live view's lines on what each server has in hand now. Each fits 80 columns. */
#pragma once

#include "base/buffer.h"

/* One server needs this many at most. */
#define LEAST_SERVER_LINES 4
#define MOST_SERVER_LINES 12

struct server_lines {
	size_t count;
	struct server_line {
		char text[80];
		bool is_alarming;
	} all[MOST_SERVER_LINES];
};

/* Sorts a buffer of struct server_now: the server with the longest wait or gap comes first. */
void server_lines_write(struct server_lines *lines, const struct buffer *servers);
