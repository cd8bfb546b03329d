// Waiting for the events of rdma_cm.
#include "checks.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/time.h>

static void *wait_for_event(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

static void resolve(struct rdma_cm_id *id)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&self, 1000));
}

static void ignore(int signal)
{
	(void)signal;
}

void check_waiting_for_events(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	pthread_t thread;
	void *result;

	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	CHECK(!pthread_create(&thread, NULL, wait_for_event, channel));
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);

	// The signals go on, and must not disturb any other call.
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL));
	CHECK(rdma_get_cm_event(channel, &event) && errno == EINTR);
	for (int i = 0; i < 200; i++)
		CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 32 }, 1));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));

	struct pollfd readable = { .fd = channel->fd, .events = POLLIN };

	CHECK(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	CHECK(rdma_get_cm_event(channel, &event) && errno == EAGAIN && poll(&readable, 1, 0) == 0);
	resolve(id);
	CHECK(poll(&readable, 1, -1) == 1 && !rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_ack_cm_event(event) && poll(&readable, 1, 0) == 0);
	CHECK(!rdma_resolve_route(id, 1000) && poll(&readable, 1, -1) == 1);
	CHECK(!rdma_destroy_id(id) && poll(&readable, 1, 0) == 0);
}

static void *fetch_events(void *channel)
{
	struct rdma_event_channel own = *(struct rdma_event_channel *)channel;
	struct rdma_cm_event *event;

	// A call that starts after the close fails, as on Linux. No other does.
	while (!rdma_get_cm_event(&own, &event))
		rdma_ack_cm_event(event);
	CHECK(errno == EBADF);
	return NULL;
}

// The thread is woken for an event whose ID and channel are going away.
void check_closing_under_a_waiter(void)
{
	for (int i = 0; i < 200; i++) {
		struct rdma_event_channel *channel = rdma_create_event_channel();
		struct rdma_cm_id *id;
		pthread_t thread;

		CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		CHECK(!pthread_create(&thread, NULL, fetch_events, channel));
		resolve(id);
		CHECK(!rdma_destroy_id(id) && !close(channel->fd));
		usleep(200);
		pthread_cancel(thread);
		CHECK(!pthread_join(thread, NULL));
	}
}

static void *close_channel(void *channel)
{
	CHECK(!close(((struct rdma_event_channel *)channel)->fd));
	return NULL;
}

// start_closing returns once the descriptor is gone. The close goes on for as long as the daemon is
// stopped.
static pthread_t start_closing(struct rdma_event_channel *channel)
{
	pthread_t closer;

	CHECK(!pthread_create(&closer, NULL, close_channel, channel));
	while (fcntl(channel->fd, F_GETFD) >= 0)
		usleep(100);
	return closer;
}

static void stop_daemon(void)
{
	char command[80];

	snprintf(command, sizeof command, "while grep -h ^State /proc/%d/task/*/status | grep -qv stop; do :; done", daemon_pid);
	CHECK(!kill(daemon_pid, SIGSTOP) && !system(command));
}

// The event thread of rping may come back for more while the program closes the channel, and turns
// an error into the program's exit status.
void check_waiting_during_a_close(void)
{
	struct rdma_event_channel *blocking = rdma_create_event_channel(), *polled = rdma_create_event_channel();
	struct rdma_cm_event *event;
	pthread_t closer, waiter;
	void *result;

	CHECK(blocking && polled && !fcntl(polled->fd, F_SETFL, O_NONBLOCK));
	stop_daemon();
	closer = start_closing(blocking);
	CHECK(write(blocking->fd, "not a command", 13) < 0 && errno == EBADF);
	CHECK(!pthread_create(&waiter, NULL, wait_for_event, blocking));
	usleep(100000);
	CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result));
	CHECK(!kill(daemon_pid, SIGCONT) && !pthread_join(closer, NULL));
	CHECK(result == PTHREAD_CANCELED);
	CHECK(rdma_get_cm_event(blocking, &event) && errno == EBADF);

	stop_daemon();
	closer = start_closing(polled);
	CHECK(rdma_get_cm_event(polled, &event) && errno == EBADF);
	CHECK(!kill(daemon_pid, SIGCONT) && !pthread_join(closer, NULL));
}
