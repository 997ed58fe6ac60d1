/* Creates, names and copies the files that ttft writes and reads for its user. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/* What to do about a file that is already there. */
enum if_exists {
	IF_EXISTS_OVERWRITE, /* the file keeps its contents until the caller truncates it */
	/* Rename the file to PATH.old, unless it is empty. The new file is sure to get the mode. */
	IF_EXISTS_KEEP_OLD,
	IF_EXISTS_FAIL, /* for a name that ttft chose, where another user could plant a symlink */
};

/*
 * Opens path for writing; "-" is standard output. Returns a descriptor, or a negative errno after
 * logging the error. A new file belongs to the user who ran sudo.
 */
int file_create(const char *path, mode_t mode, enum if_exists if_exists);
/* A file that does not exist is not an error. Errors are logged. */
int file_delete(const char *path);
/* Returns 0 or a negative errno. */
int file_write_all(int fd, const void *data, size_t size);
/* Writes path with the suffix before its extension, and returns `to`. */
char *file_add_to_name(char *to, size_t capacity, const char *path, const char *suffix);
/* If path is model with dates and numbers added to its name, where those begin; or else NULL. */
const char *file_numbering(const char *path, const char *model);
/* Lets this process have as many open files as it may. Returns that number. */
size_t file_raise_limit(void);
/* True if both paths are the same name or the same regular file. */
bool file_is_same(const char *a, const char *b);

/* Returns 0 if execvp() would find that program and may run it, or else a negative errno. */
int file_check_program(const char *name);

#define FILE_COPY_NAME_BYTES 32
/*
 * Copies a file into memory that lasts until exit, and returns a path to the copy. Returns NULL
 * after logging an error.
 */
const char *file_copy(const char *path, char copy_name[FILE_COPY_NAME_BYTES]);
/* Returns a path that can be read twice: that of a copy for a pipe or "-", and otherwise path. */
const char *file_to_reread(const char *path, char copy_name[FILE_COPY_NAME_BYTES]);

/*
 * For a process that has dropped its privileges: file_create() with IF_EXISTS_FAIL, and
 * file_delete(), call these instead of acting themselves.
 */
struct file_proxy {
	int (*create)(void *context, const char *path);
	int (*remove)(void *context, const char *path);
	void *context;
};

void file_set_proxy(const struct file_proxy *new);
