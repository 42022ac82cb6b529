// A forked child cannot use its parent's engine. If it kept the engine's sockets,
// their ports would stay taken, and their peers would not see the parent end.

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "front.h"

// A debugger may hold the child at its start.
#define CHILD_PATIENCE_MS 5000

// paused is set while this thread forks a process that has an engine. The child
// closes its end of the pipe when it has closed the sockets.
PER_THREAD int paused, closed_pipe[2];

static void close_if_ours(int fd)
{
	struct timeval timeout;
	socklen_t size = sizeof(timeout);

	if (!getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, &size) && timeout.tv_sec == IWARP_SOCKET_MARK)
		close(fd);
}

// Not with readdir, since the allocator's own fork handler may have yet to run.
static void close_sockets(void)
{
	_Alignas(struct dirent64) char entries[2048];
	int dir = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	long size;

	if (dir < 0) {
		for (long fd = sysconf(_SC_OPEN_MAX); fd-- > 0;)
			close_if_ours(fd);
		return;
	}
	while ((size = syscall(SYS_getdents64, dir, entries, sizeof(entries))) > 0) {
		for (char *at = entries; at < entries + size; at += ((struct dirent64 *)at)->d_reclen) {
			const char *name = at + offsetof(struct dirent64, d_name);

			if (*name != '.')
				close_if_ours(atoi(name));
		}
	}
	close(dir);
}

// The thread stays entered until the fork is over, so that no handler makes a call
// while the engine is paused.
static void before(void)
{
	paused = engine_is_callable();
	if (!paused)
		return;
	enter();
	engine->goBeforeFork();
	if (pipe2(closed_pipe, O_CLOEXEC))
		closed_pipe[0] = closed_pipe[1] = -1;
}

// The parent may want one of the ports as soon as fork returns.
static void in_parent(void)
{
	int saved = errno;

	if (!paused)
		return;
	if (closed_pipe[0] >= 0) {
		close(closed_pipe[1]);
		while (poll(&(struct pollfd){ .fd = closed_pipe[0] }, 1, CHILD_PATIENCE_MS) < 0 && errno == EINTR)
			;
		close(closed_pipe[0]);
	}
	engine->goAfterFork();
	leave();
	errno = saved;
}

static void in_child(void)
{
	if (engine)
		close_sockets();
	forget_engine();
	if (!paused)
		return;
	close(closed_pipe[0]);
	close(closed_pipe[1]);
	leave();
}

void watch_forks(void)
{
	pthread_atfork(before, in_parent, in_child);
}
