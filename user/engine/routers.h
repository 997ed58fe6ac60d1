/*
 * The routers and proxies that ttft knows by their command lines. They run no model, so ttft needs
 * only their names. A new one is one row in routers.c.
 */
#pragma once

#include "base/base.h"

#define MAX_ROUTER_COMMANDS 6

struct known_router {
	const char *name; /* in captures, and for people */
	/* The names of its programs, scripts and Python modules, and its process titles. */
	const char *commands[MAX_ROUTER_COMMANDS];
	/* It is a general proxy, which may well have no LLM server behind it. */
	bool is_general;
};

/* The router that a command line runs, or NULL. argv ends with NULL. */
const struct known_router *known_router_of(char *const *argv);
