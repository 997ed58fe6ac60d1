/* Maps a request's path to an OpenTelemetry operation. */
#include "output/export/conventions.h"

#include "base/text.h"

const char *operation_of(const struct record *record)
{
	static const char *const chats[] = { "/chat/completions", "/responses", "/messages",
					     "/api/chat" };

	for (size_t i = 0; i < ARRAY_SIZE(chats); i++)
		if (ends_with(record->text[F_PATH] ?: "", chats[i]))
			return "chat";
	return "text_completion";
}
