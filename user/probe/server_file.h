/*
 * The one way to open a file whose path or contents a server controls. ttft has more privilege than
 * the server, so a path cannot leave the server's root, and only a regular file is ever opened:
 * opening a FIFO would block, and opening a device can act on it.
 */
#pragma once

#include "base/buffer.h"

/* Resolves the path as that process would. Gives a descriptor to read from, or -1. */
int server_file_open(int pid, const char *path);
/* The same for the file behind one of the kernel's links in /proc/PID, such as "map_files/A-B". */
int server_file_open_link(int pid, const char *link);
/* Opens that descriptor of the process to read and write, if it is a memfd. Else gives -1. */
int server_file_open_memfd(int pid, int fd);
/* Appends the whole file. False if it cannot be opened or read, or is over most_bytes. */
bool server_file_read(int pid, const char *path, size_t most_bytes, struct buffer *bytes);
/* Whether anything is at that path. It is not opened. */
bool server_file_exists(int pid, const char *path);
/* Appends each name in the folder that starts with the prefix, and a NUL after each. */
void server_folder_list(int pid, const char *path, const char *prefix, struct buffer *names);
