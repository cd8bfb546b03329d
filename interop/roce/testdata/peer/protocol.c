// Reads commands and writes their answers.
#include "peer.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
	const char *name;
	void (*run)(void);
} commands[] = {
	{"open", open_device},
	{"store", store},
	{"load", load},
	{"register", register_region},
	{"window", alloc_window},
	{"qp", create_qp},
	{"modify", modify_qp},
	{"state", query_state},
	{"attach", attach},
	{"detach", detach},
	{"limit", set_limit},
	{"send", post_send},
	{"receive", post_receive},
	{"receive-shared", post_shared},
	{"atomic-write", post_atomic_write},
	{"bind", post_bind},
	{"completion", next_completion},
	{"arm", arm_solicited},
	{"notification", await_notification},
	{"event", next_event},
	{"resize", resize_cq},
	{NULL, NULL},
};

static char *arguments;
static char numbers[512];

// libibverbs leaves the cause of a failure in errno.
void require(int condition, const char *what)
{
	if (condition)
		return;
	fprintf(session.out, "error %s: %s\n", what, strerror(errno));
	exit(1);
}

uint64_t next_number(void)
{
	char *start = arguments;
	uint64_t number = strtoull(start, &arguments, 10);
	require(arguments != start, "a number is missing");
	return number;
}

// A GID travels as two numbers, the high half first.
union ibv_gid next_gid(void)
{
	union ibv_gid gid;
	gid.global.subnet_prefix = htobe64(next_number());
	gid.global.interface_id = htobe64(next_number());
	return gid;
}

void answer(uint64_t number)
{
	size_t used = strlen(numbers);
	snprintf(numbers + used, sizeof numbers - used, " %" PRIu64, number);
}

void serve(int connection)
{
	session.in = fdopen(connection, "r");
	session.out = fdopen(connection, "w");
	char line[1024];
	while (fgets(line, sizeof line, session.in)) {
		const char *name = strtok_r(line, " \n", &arguments);
		const struct command *command = commands;
		while (name && command->name && strcmp(command->name, name))
			command++;
		errno = 0;
		require(name && command->name, "unknown command");
		numbers[0] = '\0';
		command->run();
		fprintf(session.out, "ok%s\n", numbers);
		fflush(session.out);
	}
	// The tests take the end of the connection to mean that the queue pairs are gone.
	if (session.context)
		ibv_close_device(session.context);
	exit(0);
}
