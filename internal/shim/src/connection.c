// The process's one connection to the daemon. No request waits for anything but the daemon itself,
// so threads simply take turns.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

const char stamp[] __attribute__((used)) = STAMP;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int connection = -1, wake = -1;
static atomic_int connected_pid;
static atomic_bool lost;

// The environment as it was at the start, since programs clear theirs.
static char home[sizeof(((struct sockaddr_un *)0)->sun_path) - sizeof "/control" + 1];
static bool verbose;

// Other libraries' constructors may come first, so this is not only one.
__attribute__((constructor)) static void read_environment(void)
{
	const char *value = getenv("VERBENA_HOME");

	if (!home[0] && value && strlen(value) < sizeof home) {
		verbose = getenv("VERBENA_VERBOSE");
		strcpy(home, value);
	}
}

// daemon_home returns NULL in a process that was not started under `verbena run`.
const char *daemon_home(void)
{
	if (!home[0])
		read_environment();
	return home[0] ? home : NULL;
}

void explain(const char *format, ...)
{
	char text[MAX_MESSAGE];
	va_list args;

	if (!verbose)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof text, format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "verbena: %s\n", text);
}

// discard closes a descriptor of the shim's own, without passing through the shim's close.
static void discard(int fd)
{
	if (fd >= 0)
		syscall(SYS_close, fd);
}

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

static bool send_request(struct call *call, int fd)
{
	struct iovec parts[] = { { &call->request, sizeof call->request }, { (void *)call->body, call->size } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
	union rights rights = { .room = { 0 } };

	call->request.version = PROTOCOL_VERSION;
	if (fd >= 0) {
		rights.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
		message.msg_control = &rights;
		message.msg_controllen = sizeof rights;
	}
	while (sendmsg(connection, &message, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return false;
	return true;
}

static bool receive_reply(struct call *call)
{
	struct iovec parts[] = { { &call->reply, sizeof call->reply }, { call->data, sizeof call->data } };
	union rights rights;
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof rights };
	ssize_t size;

	while ((size = recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
		;
	if ((size -= sizeof call->reply) < 0 || size < call->reply.length)
		return false;
	if (message.msg_flags & MSG_CTRUNC)
		call->reply.error = EMFILE;
	else if (CMSG_FIRSTHDR(&message))
		memcpy(&call->fd, CMSG_DATA(&rights.header), sizeof call->fd);
	if (size > call->reply.length)
		explain("%.*s", (int)(size - call->reply.length), call->data + call->reply.length);
	return true;
}

// exchange returns an errno.
static int exchange(struct call *call, int fd)
{
	call->fd = -1;
	if (send_request(call, fd) && receive_reply(call))
		return call->reply.error;
	if (!atomic_exchange(&lost, true))
		explain("the daemon has ended");
	return EIO;
}

// hello gives the daemon this process's memory. Yama wants the daemon named as a tracer for the
// fast way, but that replaces any tracer the program has named, so it is the second try.
static int hello(void)
{
	struct call call = { .request = { .op = OP_HELLO, .argument = (uintptr_t)stamp } };
	int memory = syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC);
	int error = exchange(&call, memory);
	struct ucred daemon;

	discard(memory);
	wake = call.fd;
	if (!error && !call.reply.value &&
	    !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){ sizeof daemon }) &&
	    !prctl(PR_SET_PTRACER, daemon.pid, 0, 0, 0))
		error = exchange(&call, -1);
	return error;
}

static void hang_up(void)
{
	discard(atomic_exchange(&connection, -1));
	discard(atomic_exchange(&wake, -1));
}

// A child has other memory, so it needs a connection of its own. What it inherits stays usable.
static void after_fork(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	hang_up();
}

static int dial(void)
{
	static bool registered;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int error;

	if (!registered)
		registered = !pthread_atfork(NULL, NULL, after_fork);
	snprintf(address.sun_path, sizeof address.sun_path, "%s/control", home);
	if ((connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) < 0)
		return errno;
	while ((error = connect(connection, (struct sockaddr *)&address, sizeof address) ? errno : 0) == EINTR)
		;
	if (error)
		explain("cannot reach the daemon at %s: %s", address.sun_path, strerror(error));
	if (error || (error = hello()))
		hang_up();
	else
		connected_pid = getpid();
	return error;
}

// daemon_call returns an errno. Without a call it only connects.
int daemon_call(struct call *call)
{
	int cancellation, error = 0;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	if (connection < 0)
		error = dial();
	if (!error && call)
		error = exchange(call, -1);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
	return error;
}

// daemon_connected is false in the child of a vfork, which must leave its parent's state alone.
bool daemon_connected(void)
{
	return connected_pid == getpid();
}

bool daemon_owns(int fd)
{
	return fd >= 0 && (fd == connection || fd == wake);
}

// daemon_wake returns an errno. It is no cancellation point: the provider may hold a spin lock.
int daemon_wake(void)
{
	int error = wake < 0 ? daemon_call(NULL) : 0;

	if (!error && syscall(SYS_write, wake, &(uint64_t){ 1 }, sizeof(uint64_t)) < 0)
		error = errno;
	return error;
}

// daemon_lost reports whether the daemon is known to have ended, and daemon_check finds out.
bool daemon_lost(void)
{
	return atomic_load_explicit(&lost, memory_order_relaxed);
}

bool daemon_check(void)
{
	struct pollfd peer = { .fd = connection };

	if (syscall(SYS_ppoll, &peer, 1, &(struct timespec){ 0 }, NULL, 0) > 0 && peer.revents & POLLHUP)
		lost = true;
	return lost;
}
