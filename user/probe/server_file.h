/*
 * The only way to open a file whose path or contents a server controls. ttft has more privilege
 * than the server, so a path must not escape the server's root. Only regular files are opened,
 * because opening a FIFO would block and opening a device can have side effects.
 */
#pragma once

#include "base/buffer.h"

/* Resolves the path as the process would. Returns a read-only descriptor, or -1. */
int server_file_open(int pid, const char *path);
/* The same for the file behind one of the kernel's links in /proc/PID, such as "map_files/A-B". */
int server_file_open_link(int pid, const char *link);
/* Opens the process's descriptor fd for reading and writing if it is a memfd, or returns -1. */
int server_file_open_memfd(int pid, int fd);
/* Appends the whole file. False if it cannot be opened or read, or is over max_bytes. */
bool server_file_read(int pid, const char *path, size_t max_bytes, struct buffer *bytes);
/* Whether anything exists at the path. The file is not opened. */
bool server_file_exists(int pid, const char *path);
/* Appends each name in the folder that starts with the prefix, and a NUL after each. */
void server_folder_list(int pid, const char *path, const char *prefix, struct buffer *names);
