/*
 * A peer on Linux's own RDS sockets. It binds, runs the steps of its command line in turn, and
 * prints each step once it is done.
 *
 *	rdspeer rdma|tcp LOCAL PEER PORT STEP...
 *
 *	send:COUNT:SIZE,...	send numbered datagrams, going round the sizes; print "congested" if held back
 *	recv:COUNT:SIZE,...	receive such datagrams, and compare them
 *	ping			ping the peer
 *	quiet			fail if a datagram comes within 300 ms
 *	await:FILE		wait until FILE exists
 *	rcvbuf:BYTES, tos:N	set the option
 *	offer:SIZE		offer datagram 1 as a region, and expect to find datagram 2 there
 *	use:SIZE		take a cookie, READ datagram 1 from its region and WRITE datagram 2 to it
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/rds.h>

enum { MAX = 1 << 20, SHIFTS = 251 };

static int sock;
static struct addrinfo *peer, *peer_ping;
static uint8_t noise[MAX + SHIFTS], buffer[MAX + 1], region[MAX] __attribute__((aligned(4096)));
static uint32_t sent, received;

static struct addrinfo *resolve(const char *host, const char *port)
{
	struct addrinfo *found, hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	if (getaddrinfo(host, port, &hints, &found))
		errx(1, "bad address %s", host);
	return found;
}

static void set(int level, int name, int value)
{
	if (setsockopt(sock, level, name, &value, sizeof value))
		err(1, "option %d", name);
}

/* Datagram n is noise from an offset of its own, overwritten at its start with n. */
static void fill(uint8_t *to, uint32_t n, size_t size)
{
	memcpy(to, noise + n % SHIFTS, size);
	memcpy(to, &n, size < 4 ? size : 4);
}

static void compare(const uint8_t *got, uint32_t n, size_t size)
{
	static uint8_t want[MAX];
	fill(want, n, size);
	if (memcmp(got, want, size))
		errx(1, "datagram %u of %zu bytes differs; it starts %02x%02x", n, size, got[0], got[1]);
}

/* send_with sends size bytes of buffer, with a control message unless its type is 0. */
static void send_with(size_t size, int type, const void *data, size_t length)
{
	static int told;
	uint64_t control[32] = { 0 };
	struct iovec iov = { buffer, size };
	struct msghdr message = { peer->ai_addr, peer->ai_addrlen, &iov, 1, control, type ? CMSG_SPACE(length) : 0, 0 };
	if (type) {
		struct cmsghdr *c = CMSG_FIRSTHDR(&message);
		*c = (struct cmsghdr){ .cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_RDS, .cmsg_type = type };
		memcpy(CMSG_DATA(c), data, length);
	}
	if (sendmsg(sock, &message, MSG_DONTWAIT) >= 0)
		return;
	if (errno == ENOBUFS && !told++)
		puts("congested");
	if (sendmsg(sock, &message, 0) < 0)
		err(1, "sendmsg");
}

/* receive_with receives into buffer, and unless type is 0 demands such a control message. */
static size_t receive_with(int type, void *data, size_t length)
{
	uint64_t control[32];
	struct iovec iov = { buffer, sizeof buffer };
	struct msghdr message = { NULL, 0, &iov, 1, control, sizeof control, 0 };
	ssize_t size = recvmsg(sock, &message, 0);
	if (size < 0)
		err(1, "recvmsg");
	if (type) {
		struct cmsghdr *c = CMSG_FIRSTHDR(&message);
		if (!c || c->cmsg_type != type)
			errx(1, "no control message %d", type);
		memcpy(data, CMSG_DATA(c), length);
	}
	return size;
}

static void stream(int sending, char *arguments)
{
	char *sizes, *at;
	long count = strtol(arguments, &sizes, 10);
	for (at = sizes; count > 0; count--) {
		size_t got, size = strtoul((*at ? at : sizes) + 1, &at, 10);
		if (sending) {
			fill(buffer, sent++, size);
			send_with(size, 0, NULL, 0);
		} else if ((got = receive_with(0, NULL, 0)) != size) {
			errx(1, "datagram %u has %zu bytes, not %zu", received, got, size);
		} else {
			compare(buffer, received++, size);
		}
	}
}

static void ping(void)
{
	struct sockaddr_storage from;
	socklen_t length = sizeof from;
	if (sendto(sock, "", 0, 0, peer_ping->ai_addr, peer_ping->ai_addrlen) < 0)
		err(1, "ping");
	if (recvfrom(sock, buffer, 1, 0, (struct sockaddr *)&from, &length) != 0 ||
	    memcmp(&from, peer_ping->ai_addr, peer_ping->ai_addrlen))
		errx(1, "the answer is no pong");
}

static void offer(size_t size)
{
	/* The offset makes the high half of the cookie count. */
	uint8_t *start = region + (size < MAX / 2 ? 100 : 0);
	struct rds_get_mr_args map = { .vec = { (uintptr_t)start, size }, .flags = RDS_RDMA_READWRITE };
	fill(start, 1, size);
	send_with(0, RDS_CMSG_RDMA_MAP, &map, sizeof map);
	receive_with(0, NULL, 0);
	receive_with(0, NULL, 0);
	compare(start, 2, size);
}

static void transfer(rds_rdma_cookie_t cookie, size_t size, uint64_t flags)
{
	struct rds_rdma_notify outcome;
	struct rds_iovec local = { (uintptr_t)region, size };
	struct rds_rdma_args args = {
		.cookie = cookie, .remote_vec = { 0, size }, .local_vec_addr = (uintptr_t)&local, .nr_local = 1,
		.flags = flags | RDS_RDMA_NOTIFY_ME, .user_token = 7,
	};
	send_with(1, RDS_CMSG_RDMA_ARGS, &args, sizeof args);
	receive_with(RDS_CMSG_RDMA_STATUS, &outcome, sizeof outcome);
	if (outcome.status != RDS_RDMA_SUCCESS || outcome.user_token != 7)
		errx(1, "the transfer ended with status %d", outcome.status);
}

static void use(size_t size)
{
	rds_rdma_cookie_t cookie;
	receive_with(RDS_CMSG_RDMA_DEST, &cookie, sizeof cookie);
	transfer(cookie, size, RDS_RDMA_FENCE);
	compare(region, 1, size);
	fill(region, 2, size);
	transfer(cookie, size, RDS_RDMA_READWRITE);
}

static void run(char *step)
{
	char *argument = strchrnul(step, ':');
#define IS(name) (!strncmp(step, name, argument - step))
	if (IS("send") || IS("recv")) {
		stream(IS("send"), argument + 1);
	} else if (IS("ping")) {
		ping();
	} else if (IS("quiet")) {
		usleep(300000);
		if (recv(sock, buffer, sizeof buffer, MSG_DONTWAIT) >= 0)
			errx(1, "a datagram too many");
	} else if (IS("await")) {
		while (access(argument + 1, F_OK))
			usleep(20000);
	} else if (IS("rcvbuf")) {
		set(SOL_SOCKET, SO_RCVBUF, atoi(argument + 1));
	} else if (IS("tos")) {
		rds_tos_t tos = atoi(argument + 1);
		if (ioctl(sock, SIOCRDSSETTOS, &tos))
			err(1, "tos");
	} else if (IS("offer")) {
		offer(atoi(argument + 1));
	} else if (IS("use")) {
		use(atoi(argument + 1));
	} else {
		errx(1, "unknown step %s", step);
	}
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(1, "usage: rdspeer rdma|tcp LOCAL PEER PORT STEP...");
	setlinebuf(stdout);
	uint32_t state = 1;
	for (size_t i = 0; i < sizeof noise; i++)
		noise[i] = (state = state * 1664525 + 1013904223) >> 24;

	struct addrinfo *local = resolve(argv[2], argv[4]);
	peer = resolve(argv[3], argv[4]);
	peer_ping = resolve(argv[3], "0");
	if ((sock = socket(AF_RDS, SOCK_SEQPACKET, 0)) < 0)
		err(1, "socket");
	set(SOL_RDS, SO_RDS_TRANSPORT, strcmp(argv[1], "tcp") ? RDS_TRANS_IB : RDS_TRANS_TCP);
	set(SOL_SOCKET, SO_SNDBUF, 64 * MAX); /* net.core.wmem_max has the last word. */
	if (bind(sock, local->ai_addr, local->ai_addrlen))
		err(1, "bind");
	puts("bound");
	for (int i = 5; i < argc; i++) {
		run(argv[i]);
		printf("done %s\n", argv[i]);
	}
	return 0;
}
