/* Narrows a list of listening ports by flags and by well-known defaults. */
#include "probe/discover/ports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "engine/options.h"

static size_t index_of(const struct port_list *list, int64_t port)
{
	size_t index = 0;

	while (index < list->count && list->ports[index] != port)
		index++;
	return index;
}

bool ports_have(const struct port_list *list, int64_t port)
{
	return index_of(list, port) < list->count;
}

void ports_add(struct port_list *list, int port)
{
	if (ports_have(list, port))
		return;
	if (list->count < MAX_LISTED_PORTS)
		list->ports[list->count++] = port;
	else
		list->has_more = true;
}

void ports_keep_only(struct port_list *list, int64_t port)
{
	if (ports_have(list, port))
		*list = (struct port_list){ 1, { (int)port } };
}

static void drop(struct port_list *list, int64_t port)
{
	size_t index = index_of(list, port);

	if (index == list->count || list->count == 1)
		return;
	list->count--;
	memmove(&list->ports[index], &list->ports[index + 1], (list->count - index) * sizeof(int));
}

/* Parses PORT or HOST:PORT. */
static int64_t port_in(const char *value)
{
	const char *colon = strrchr(value, ':');

	return strtol(colon ? colon + 1 : value, NULL, 10);
}

/* Matches flags such as --prometheus-port, --metrics-bind-address and --grpc-health-port. */
static bool names_side_port(const char *flag)
{
	static const char *const words[] = { "metric", "prometheus", "health",	  "admin",
					     "debug",  "pprof",	     "management" };

	for (size_t i = 0; *flag == '-' && i < ARRAY_SIZE(words); i++)
		if (memmem(flag, strcspn(flag, "="), words[i], strlen(words[i])))
			return true;
	return false;
}

void ports_narrow_by_flags(struct port_list *list, char *const *argv)
{
	char *const *flag = find_flag(argv, FLAGS("--port", "--http-port", "--bind", "--listen"));

	if (flag)
		ports_keep_only(list, port_in(value_of_flag(flag)));
	for (flag = argv; *flag; flag++)
		if (names_side_port(*flag))
			drop(list, port_in(value_of_flag(flag)));
}

void ports_narrow_by_defaults(struct port_list *list)
{
	static const int metrics_ports[] = { 9090 /* Prometheus */, 9464 /* OpenTelemetry */ };

	for (const struct engine *const *engine = engines; *engine; engine++)
		if ((*engine)->router_metrics_port)
			drop(list, (*engine)->router_metrics_port);
	for (size_t i = 0; i < ARRAY_SIZE(metrics_ports); i++)
		drop(list, metrics_ports[i]);
}

char *ports_text(char to[PORTS_TEXT_BYTES], const struct port_list *list)
{
	int used = snprintf(to, PORTS_TEXT_BYTES, list->count == 1 ? "port" : "ports");

	for (size_t i = 0; i < list->count; i++) {
		bool is_last = i + 1 == list->count && !list->has_more;

		used += snprintf(to + used, PORTS_TEXT_BYTES - used, "%s %d",
				 !i	 ? "" :
				 is_last ? " and" :
					   ",",
				 list->ports[i]);
	}
	if (list->has_more)
		snprintf(to + used, PORTS_TEXT_BYTES - used, " and more");
	return to;
}
