/* Files that ttft makes for its user. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/*
 * Opens path ("-" is standard output) for writing, and returns a descriptor or a logged error.
 * A new file belongs to the user who ran sudo. With keep_old, a file already there that holds
 * something is renamed to PATH.old, and the new one is sure to have the given mode.
 */
int file_create(const char *path, mode_t mode, bool keep_old);
/* Returns 0 or a negative errno. */
int file_write_all(int fd, const void *data, size_t size);
/* Puts the suffix before the path's extension. Returns to. */
char *file_add_to_name(char *to, size_t capacity, const char *path, const char *suffix);
/* True if both paths are the same name or the same regular file. */
bool file_is_same(const char *a, const char *b);

#define FILE_COPY_NAME_BYTES 32
/* For a pipe or "-", keeps all that it gives until exit, and returns a name for that. Else path.
 * NULL after a logged error. */
const char *file_to_reread(const char *path, char copy_name[FILE_COPY_NAME_BYTES]);
