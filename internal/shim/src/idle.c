// What a thread does when it has polled and found nothing. The daemon may need this very processor
// to fill the queue.
//
// Yielding is the quickest way to let it. But Linux honours that only within one scheduling group,
// and two terminals or containers are two groups. So a thread that does nothing but poll, while the
// device is at work and processors are scarce, goes to sleep until the daemon has news.
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

// In nanoseconds.
enum {
	// Polls this close together have no work of the program's between them.
	TIGHT = 3000,
	// So long a thread polls before it sleeps, and so long it sleeps at most: it may be waiting for
	// something else as well.
	PATIENCE = 30000,
	NAP = 250000,
	// So often a thread looks at whether others want its processor, and so long it then believes it.
	CROWD_CHECK = 10000000,
	CROWD_MEMORY = 200000000,
	// So often it looks at whether the daemon is still there.
	DAEMON_CHECK = 10000000,
};

static THREAD_LOCAL struct {
	int64_t streak_start, last_poll;
	int64_t crowd_checked, crowded_until, daemon_checked;
	long preemptions;
} self;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

// An odd preemption is the kernel's own housekeeping.
static bool crowded(int64_t time)
{
	int64_t elapsed = time - self.crowd_checked;
	struct rusage usage;

	if (elapsed >= CROWD_CHECK && !getrusage(RUSAGE_THREAD, &usage)) {
		if (usage.ru_nivcsw - self.preemptions > elapsed / CROWD_CHECK)
			self.crowded_until = time + CROWD_MEMORY;
		self.preemptions = usage.ru_nivcsw;
		self.crowd_checked = time;
	}
	return time < self.crowded_until;
}

static bool at_work(struct shared *shared)
{
	return !shared->doorbells[WORD_ASLEEP] || shared->sending;
}

// idle reports whether the daemon has ended, so that no completion will ever come.
bool idle(struct shared *shared)
{
	int64_t time = now();
	int saved = errno;

	// Any news since the streak began has cleared the word, whichever queue it was for.
	if (shared->pollers == POLLERS_INFORMED) {
		atomic_compare_exchange_strong(&shared->pollers, &(uint32_t){ POLLERS_INFORMED }, POLLERS_WATCHING);
		self.streak_start = time;
	} else if (time - self.last_poll > TIGHT) {
		self.streak_start = time;
	}
	if (time - self.streak_start > PATIENCE && at_work(shared) && crowded(time)) {
		atomic_compare_exchange_strong(&shared->pollers, &(uint32_t){ POLLERS_WATCHING }, POLLERS_ASLEEP);
		syscall(SYS_futex, &shared->pollers, FUTEX_WAIT, POLLERS_ASLEEP, &(struct timespec){ .tv_nsec = NAP });
	} else {
		sched_yield();
	}
	if (time - self.daemon_checked >= DAEMON_CHECK) {
		self.daemon_checked = time;
		daemon_check();
	}
	self.last_poll = now();
	errno = saved;
	return daemon_lost();
}
