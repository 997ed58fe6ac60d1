/* Puts a function, its file and its line into one title. */
#include "output/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *short_path(const char *path)
{
	static const char folder_end[] =
		"-packages/"; /* site-packages, or Debian's dist-packages */
	const char *found = strstr(path, folder_end);

	return found ? found + strlen(folder_end) : path;
}

static char *title_of(char to[CALL_TITLE_BYTES], const char *function, const char *path,
		      int64_t line)
{
	if (!path)
		snprintf(to, CALL_TITLE_BYTES, "%s", function);
	else if (!known(line))
		snprintf(to, CALL_TITLE_BYTES, "%s (%s)", function, path);
	else
		snprintf(to, CALL_TITLE_BYTES, "%s (%s:%" PRId64 ")", function, path, line);
	return to;
}

char *call_title(char to[CALL_TITLE_BYTES], const struct name *name)
{
	return title_of(to, name->text, name->file ? short_path(name->file) : NULL, name->line);
}

char *call_brief_title(char to[CALL_TITLE_BYTES], const struct name *name)
{
	const char *dot = strrchr(name->text, '.');

	return name->file ?
		       title_of(to, dot ? dot + 1 : name->text, basename(name->file), name->line) :
		       call_title(to, name);
}
