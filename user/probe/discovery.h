/* Finds the server to trace. Errors are logged here. */
#pragma once

/* Gives the root of the server that has that process, else that port, else of the only one. */
int discover_server(int pid, int port);
