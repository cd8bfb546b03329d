// Waiting for an event of rdma_cm. Functions return an errno unless they say otherwise.
//
// A program may close a channel and exit while one of its threads still fetches events, as rping does.
// In the kernel a call that is under way waits on, and the process is gone before another can start.
// Here a call has several steps and a close waits for the daemon, so the two overlap far more often.
// A call that overlaps the close therefore counts as having come first.
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

// How many threads are closing a channel whose calls block.
static atomic_int closers;

static bool blocks(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags >= 0 && !(flags & O_NONBLOCK);
}

// wait_on is the rest of a call on a channel that has been closed, where no event can come.
static int wait_on(void)
{
	pause();
	return EINTR;
}

// begin_closing reports whether end_closing must follow the close of the channel fd.
bool begin_closing(int fd)
{
	if (!blocks(fd))
		return false;
	closers++;
	return true;
}

void end_closing(void)
{
	closers--;
}

// write_to_closed is the outcome of a write to a descriptor that is not open.
int write_to_closed(const void *data, size_t size)
{
	struct rdma_ucm_cmd_hdr header;

	if (!closers || size != sizeof header + sizeof(struct rdma_ucm_get_event))
		return EBADF;
	memcpy(&header, data, sizeof header);
	return header.cmd == RDMA_USER_CM_CMD_GET_EVENT && header.in == sizeof(struct rdma_ucm_get_event) ? wait_on() : EBADF;
}

// get_event reads the byte that stands for an event, and so blocks, restarts after signals and is
// cancelled just as the kernel's command is. Another thread may destroy the event's ID meanwhile.
int get_event(uint64_t token, int fd, const void *command, size_t size)
{
	bool blocking = blocks(fd);
	struct file *channel;

	while ((channel = file_of(fd)) && channel->token == token) {
		struct call call = { 0 };
		ssize_t got = read(fd, &(char){ 0 }, 1);
		int error = got > 0 ? forward(&call, token, command, size) : got ? errno : ENODEV;

		if (error != EBADF && (error != EAGAIN || got < 0))
			return error;
	}
	return blocking ? wait_on() : write_to_closed(command, size);
}
