// Waiting for the events of rdma_cm.
#include "checks.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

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

static double seconds(void)
{
	struct timespec now;

	CHECK(!clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec + now.tv_nsec / 1e9;
}

// The event thread of rping may come back for more after the close, and the program must have the
// time to exit before it hears of that. The channel is freed by then, so its number can be any.
void check_fetching_after_a_close(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;

	CHECK(channel && !close(channel->fd));
	CHECK(write(channel->fd, "not a command", 13) < 0 && errno == EBADF);
	for (int i = 0; i < 2; i++, channel->fd = -12345) {
		double start = seconds();

		CHECK(rdma_get_cm_event(channel, &event) && errno == EBADF && seconds() - start >= 1);
	}
}

static void *close_channel(void *channel)
{
	CHECK(!close(((struct rdma_event_channel *)channel)->fd));
	return NULL;
}

static void await_unread(struct rdma_event_channel *channel, int events)
{
	for (int unread; CHECK(!ioctl(channel->fd, FIONREAD, &unread)), unread != events;)
		usleep(20);
}

// wake_in_vain returns once a waiter has taken a byte that stands for no event, as it does if the
// event's ID is being destroyed.
static void wake_in_vain(struct rdma_event_channel *channel)
{
	char path[40];
	int writer;

	snprintf(path, sizeof path, "/proc/self/fd/%d", channel->fd);
	CHECK((writer = open(path, O_WRONLY)) >= 0);
	CHECK(syscall(SYS_write, writer, "", 1) == 1 && !syscall(SYS_close, writer)); // The shim would take it for the channel.
	await_unread(channel, 0);
}

// A call that is under way outlasts the close. The stopped daemon holds it between two of its steps.
void check_waiting_through_a_close(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pthread_t closer, waiter;
	void *result;

	CHECK(channel);
	stop_daemon();
	CHECK(!pthread_create(&waiter, NULL, wait_for_event, channel));
	wake_in_vain(channel);
	CHECK(!pthread_create(&closer, NULL, close_channel, channel));
	while (fcntl(channel->fd, F_GETFD) >= 0)
		usleep(100);
	CHECK(!kill(daemon_pid, SIGCONT) && !pthread_join(closer, NULL));
	usleep(1200000); // Longer than a call takes to fail.
	CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
}

static void *destroy_ids(void *channel)
{
	for (int i = 0; i < 2000; i++) {
		struct rdma_cm_id *id;

		CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		resolve(id);
		await_unread(channel, 2);
		CHECK(!rdma_destroy_id(id));
	}
	return NULL;
}

// Withdrawing the events of some IDs never hides that of another.
void check_events_stay_visible(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	pthread_t thread;

	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	resolve(id);

	struct pollfd readable = { .fd = channel->fd, .events = POLLIN };

	CHECK(poll(&readable, 1, -1) == 1 && !pthread_create(&thread, NULL, destroy_ids, channel));
	while (pthread_tryjoin_np(thread, NULL))
		CHECK(poll(&readable, 1, 0) == 1);
}
