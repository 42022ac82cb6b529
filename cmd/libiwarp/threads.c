//go:build libiwarp && linux

// Keeps the program's signals away from Go's threads, where they would be lost
// to sigwait and signalfd, and would interrupt no call of the program's.
//
// Starting a thread with every signal blocked is not enough, because Go then
// unblocks SIGCHLD, SIGPROF and SIGRTMIN. It unblocks SIGSTKFLT too, which Linux
// never sends. So each thread starts with that one pending, and its handler
// blocks the others again.

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

struct start {
	void *(*run)(void *);
	void *arg;
};

static void block_again(int sig, siginfo_t *info, void *context)
{
	sigset_t *mask = &((ucontext_t *)context)->uc_sigmask;

	(void)sig, (void)info;
	sigaddset(mask, SIGCHLD);
	sigaddset(mask, SIGPROF);
	sigaddset(mask, SIGRTMIN);
}

static void install(void)
{
	struct sigaction action = { .sa_sigaction = block_again, .sa_flags = SA_SIGINFO | SA_ONSTACK };

	sigfillset(&action.sa_mask);
	sigaction(SIGSTKFLT, &action, NULL);
}

static void *begin(void *arg)
{
	struct start start = *(struct start *)arg;

	free(arg);
	pthread_kill(pthread_self(), SIGSTKFLT);
	return start.run(start.arg);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *arg)
{
	struct start *start = malloc(sizeof(*start));
	sigset_t all, old;

	if (!start)
		return EAGAIN;
	*start = (struct start){ run, arg };
	install(); // each time, since some programs reset every signal
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int err = __real_pthread_create(thread, attr, begin, start);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (err)
		free(start);
	return err;
}
