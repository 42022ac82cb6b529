// Keeps the program's signal handlers from running while their thread is in Go.
// A handler that ran there could not call the library, exit or longjmp. So the
// signal is put off until the call returns, as it is for a system call.

#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "front.h"

// Go's stacks are small, so relay needs the alternate one.
#define RELAY_FLAGS (SA_SIGINFO | SA_ONSTACK)

static struct {
	void (*run)(int, siginfo_t *, void *);
	int flags;
} handlers[NSIG];

PER_THREAD volatile sig_atomic_t held, any_put_off;
PER_THREAD sigset_t put_off;

static int real_sigaction(int sig, const struct sigaction *action, struct sigaction *old)
{
	static int (*next)(int, const struct sigaction *, struct sigaction *);

	if (!next)
		next = dlsym(RTLD_NEXT, "sigaction");
	return next(sig, action, old);
}

// dlsym is not safe in a handler, where sigaction is.
__attribute__((constructor)) static void find_sigaction(void)
{
	real_sigaction(SIGINT, NULL, NULL);
}

static int is_fault(int sig)
{
	return sig == SIGSEGV || sig == SIGBUS || sig == SIGFPE || sig == SIGILL || sig == SIGTRAP || sig == SIGSYS ||
	       sig == SIGABRT;
}

// The engine's writes to a peer that has gone are no business of the program's.
static int is_our_pipe(int sig, const siginfo_t *info)
{
	return sig == SIGPIPE && held && info->si_code == SI_USER && info->si_pid == getpid();
}

// default_pipe stands in for the default action of SIGPIPE.
static void default_pipe(int sig, siginfo_t *info, void *context)
{
	(void)context;
	if (is_our_pipe(sig, info))
		return;
	real_sigaction(sig, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	raise(sig);
}

static void relay(int sig, siginfo_t *info, void *context)
{
	if (is_our_pipe(sig, info))
		return;
	if (!held || is_fault(sig)) {
		handlers[sig].run(sig, info, context);
		return;
	}
	int saved = errno;
	struct sigaction action;

	if (handlers[sig].flags & SA_RESETHAND && !real_sigaction(sig, NULL, &action)) {
		action.sa_sigaction = relay;
		real_sigaction(sig, &action, NULL);
	}
	sigaddset(&put_off, sig);
	any_put_off = 1;
	pthread_sigmask(SIG_BLOCK, &put_off, NULL);
	sigaddset(&((ucontext_t *)context)->uc_sigmask, sig);
	syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), sig, info);
	errno = saved;
}

void hold_signals(void)
{
	held = 1;
}

int signals_held(void)
{
	return held;
}

void release_signals(void)
{
	held = 0;
	if (!any_put_off)
		return;
	sigset_t due = put_off;
	sigemptyset(&put_off);
	any_put_off = 0;
	pthread_sigmask(SIG_UNBLOCK, &due, NULL);
}

EXPORT int sigaction(int sig, const struct sigaction *action, struct sigaction *old)
{
	if (sig <= 0 || sig >= NSIG)
		return fail(EINVAL);
	__typeof__(*handlers) before = handlers[sig];
	struct sigaction relayed;

	if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && action->sa_sigaction != relay) {
		handlers[sig].run = action->sa_sigaction;
		handlers[sig].flags = action->sa_flags;
		relayed = *action;
		relayed.sa_sigaction = relay;
		relayed.sa_flags |= RELAY_FLAGS;
		action = &relayed;
	} else if (action && action->sa_handler == SIG_DFL && sig == SIGPIPE) {
		relayed = (struct sigaction){ .sa_sigaction = default_pipe, .sa_flags = RELAY_FLAGS };
		action = &relayed;
	}
	if (real_sigaction(sig, action, old))
		return -1;
	if (old && old->sa_sigaction == relay) {
		old->sa_sigaction = before.run;
		old->sa_flags &= before.flags | ~RELAY_FLAGS;
	} else if (old && old->sa_sigaction == default_pipe) {
		*old = (struct sigaction){ .sa_handler = SIG_DFL };
	}
	return 0;
}

static sighandler_t set_handler(int sig, sighandler_t handler, int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags }, old;

	if (handler == SIG_ERR)
		errno = EINVAL;
	else if (!sigaction(sig, &action, &old))
		return old.sa_handler;
	return SIG_ERR;
}

EXPORT sighandler_t signal(int sig, sighandler_t handler)
{
	return set_handler(sig, handler, SA_RESTART);
}

// This is what signal means to a program built as strict ISO C.
EXPORT sighandler_t __sysv_signal(int sig, sighandler_t handler)
{
	return set_handler(sig, handler, SA_RESETHAND | SA_NODEFER);
}
