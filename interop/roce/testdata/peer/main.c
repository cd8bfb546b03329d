// Usage: peer ADDRESS. Prints the port that it listens on and goes into the background, where it
// stays until the first connection, which carries no commands, is closed.
#include "peer.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

struct session session;

static int listen_on(const char *host)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host)};
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
	    bind(listener, (struct sockaddr *)&address, size) || listen(listener, 8) ||
	    getsockname(listener, (struct sockaddr *)&address, &size))
		err(1, "listening on %s", host);
	printf("%d", ntohs(address.sin_port));
	fflush(stdout);
	return listener;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: peer ADDRESS");
	struct ibv_device **devices = ibv_get_device_list(NULL);
	if (!devices || !devices[0])
		errx(1, "no RDMA device");
	session.device = devices[0];

	int listener = listen_on(argv[1]);
	if (daemon(0, 0))
		err(1, "daemon");
	signal(SIGCHLD, SIG_IGN);
	struct pollfd watched[] = {{listener, POLLIN, 0}, {accept(listener, NULL, NULL), POLLIN, 0}};
	while (poll(watched, 2, -1) > 0 && !watched[1].revents) {
		int connection = accept(listener, NULL, NULL);
		if (fork() == 0)
			serve(connection);
		close(connection);
	}
	return 0;
}
