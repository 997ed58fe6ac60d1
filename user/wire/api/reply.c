/* Reads one value of a reply by the paths of its format. */
#include "wire/api/reply.h"

#include <string.h>

#define MAX_REASON_BYTES 32

/* The value at the first path that holds generated output, or an absent value. */
static struct json find_output(struct json value, paths_t paths)
{
	for (; paths && *paths; paths++) {
		struct json found = json_get(value, *paths), first = json_item(found, 0);

		/*
		 * Judge an array by its first item. An object may have been emptied, so it counts.
		 */
		if (first.token ? json_has_content(first) || json_is_object(first) ||
					  known(json_count(first)) :
				  json_has_content(found))
			return found;
	}
	return (struct json){};
}

static const char *find_string(struct json value, paths_t paths, char to[JSON_STRING_BYTES])
{
	for (; paths && *paths; paths++)
		if (json_string(json_get(value, *paths), to))
			return to;
	return NULL;
}

static int64_t find_count(struct json value, paths_t paths)
{
	int64_t count = UNKNOWN;

	for (; paths && *paths && !known(count); paths++)
		count = json_count(json_get(value, *paths));
	return count;
}

static void send_event(struct reply_reader *reader, const struct event *stamp, struct event event)
{
	reader->events_sent++;
	event.time_ns = stamp->time_ns;
	event.exchange = stamp->exchange;
	event_send(&reader->sink, &event);
}

static void read_identity(struct reply_reader *reader, struct json root,
			  const struct reply_format *format, const struct event *stamp)
{
	char id[JSON_STRING_BYTES], model[JSON_STRING_BYTES];
	struct event event = { EVENT_IDENTITY };

	event.identity.response_id = find_string(root, format->id, id);
	event.identity.model = find_string(root, format->model, model);
	reader->identified = event.identity.response_id || event.identity.model;
	if (reader->identified)
		send_event(reader, stamp, event);
}

static void send_chunk(struct reply_reader *reader, const struct event *stamp)
{
	send_event(reader, stamp,
		   (struct event){ EVENT_CHUNK,
				   .chunk = { reader->last_choice, reader->last_content } });
}

/* Returns the choice's output. */
static struct json read_choice(struct reply_reader *reader, struct json choice,
			       const struct reply_format *format, const struct typed_event *meaning,
			       const struct event *stamp)
{
	int64_t index = format->has_choices || format->has_index ?
				MAX(json_count(json_get(choice, "index")), 0) :
				0;
	struct json answer = find_output(choice, meaning->answer);
	struct json output = answer.token ? answer : find_output(choice, meaning->reasoning);
	char reason[JSON_STRING_BYTES];

	reader->last_choice = index;
	reader->last_content = answer.token ? CONTENT_ANSWER :
			       output.token ? CONTENT_REASONING :
					      CONTENT_NONE;
	send_chunk(reader, stamp);
	if (find_string(choice, format->finish_reason, reason) && strcmp(reason, "none") != 0) {
		reason[MAX_REASON_BYTES] = '\0';
		send_event(reader, stamp,
			   (struct event){ EVENT_FINISH, .finish = { index, reason } });
	}
	return output;
}

static void read_usage(struct reply_reader *reader, struct json root,
		       const struct reply_format *format, const struct event *stamp)
{
	int64_t prompt = find_count(root, format->prompt_tokens);
	int64_t cached = find_count(root, format->cached_tokens);
	int64_t output = find_count(root, format->output_tokens);

	if (format->cache_written_tokens && known(prompt))
		prompt += MAX(cached, 0) + MAX(find_count(root, format->cache_written_tokens), 0);

	/* An extension from llama.cpp, which adds it to the last event of most APIs. */
	struct json timings = json_get(root, "timings");
	int64_t computed = json_count(json_get(timings, "prompt_n"));

	if (!known(cached))
		cached = json_count(json_get(timings, "cache_n"));
	if (!known(prompt) && known(computed) && known(cached))
		prompt = computed + cached;
	if (!known(output))
		output = json_count(json_get(timings, "predicted_n"));
	if (known(prompt) || known(cached) || known(output))
		send_event(reader, stamp,
			   (struct event){ EVENT_USAGE,
					   .usage = { prompt, cached, output,
						      json_milliseconds(
							      json_get(timings, "prompt_ms")) } });
}

static struct typed_event meaning_of(const struct reply_format *format, const char *type)
{
	for (const struct typed_event *typed = format->types; typed && typed->type; typed++)
		if (!strcmp(typed->type, type))
			return *typed;
	return (struct typed_event){ type, format->reasoning, format->answer,
				     .is_error = !strcmp(type, "error") };
}

/* Returns the output of the value's last choice. */
static struct json read_value(struct reply_reader *reader, const struct body_value *value,
			      const struct event *stamp)
{
	const struct reply_format *format = reader->route->format ?: format_guess(value->json);
	struct json root = value->json, choices = json_get(root, "choices"), output = {};
	char type[JSON_STRING_BYTES], object[JSON_STRING_BYTES];

	/* A proxy that rewrites paths can put this format at another API's path. */
	if (choices.token && !format->has_choices)
		format = &format_choices;
	if (format->has_index && json_item(root, 0).token)
		choices = root;

	struct typed_event meaning =
		meaning_of(format, json_string(json_get(root, "type"), type) ?: value->sse_name);

	if (meaning.is_error || json_has_content(json_get(root, "error")) ||
	    (json_string(json_get(root, "object"), object) && !strcmp(object, "error"))) {
		send_event(reader, stamp, (struct event){ EVENT_ERROR });
		return output;
	}
	if (!reader->identified)
		read_identity(reader, root, format, stamp);
	for (int i = 0; json_item(choices, i).token; i++)
		output = read_choice(reader, json_item(choices, i), format, &meaning, stamp);
	if (root.token && !format->has_choices && !choices.token)
		output = read_choice(reader, root, format, &meaning, stamp);
	read_usage(reader, root, format, stamp);

	/* With an index, only that choice has ended, and other choices may follow. */
	int64_t ended = format->has_index ? json_count(json_get(root, "index")) : UNKNOWN;

	if (value->is_done || meaning.is_last ||
	    (format->is_last && json_flag(json_get(root, format->is_last[0])) == 1))
		send_event(reader, stamp, (struct event){ EVENT_FINISH, .finish = { ended } });
	return output;
}

struct json reply_read(struct reply_reader *reader, const struct body_value *value,
		       const struct event *stamp)
{
	if (value->matches_pattern) {
		send_chunk(reader, stamp);
		return (struct json){};
	}
	reader->events_sent = 0;

	struct json output = read_value(reader, value, stamp);

	return reader->events_sent == 1 && json_is_string(output) ? output : (struct json){};
}
