// Loads the Go engine, and makes it safe to enter from any thread of a program
// that knows nothing of it.

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "front.h"

// The program's handlers run on this stack, and Go's own has only 32 KiB.
#define SIGNAL_STACK (1 << 20)

#define REMEDY "take both from one archive, or run \"iwarp exec --build\"\n"

// Old versions of glibc have no memfd_create.
#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1
#endif

const struct iwarp_engine *engine;

static char engine_path[PATH_MAX + 32];
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t stack_key;
static int tried, inherited, exiting;
static pid_t engine_pid;

PER_THREAD int ready, cancel_state, cancel_type, is_exiting_thread;

// A Go runtime does not survive fork, and dlopen would hand the child that same
// dead runtime. So the child loads a copy under another name. The descriptor
// stays open to keep the name unique.
static void *open_copy(void)
{
	int from = open(engine_path, O_RDONLY | O_CLOEXEC), to = syscall(SYS_memfd_create, "libiwarp-engine", MFD_CLOEXEC);
	char path[64];

	while (sendfile(to, from, NULL, 1 << 30) > 0)
		;
	close(from);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), to);
	return dlopen(path, RTLD_NOW);
}

// matching gives the engine's calls, if it was built along with this half.
static const struct iwarp_engine *matching(void *library)
{
	const struct iwarp_engine *table = dlsym(library, "iwarp_engine_calls");

	if (table && !strcmp(table->build, IWARP_BUILD) && table->context_size == sizeof(struct verbs_context))
		return table;
	if (table && !strcmp(table->build, IWARP_BUILD))
		fprintf(stderr, "iwarp: libiwarp.so and %s were built for different versions of rdma-core; " REMEDY, engine_path);
	else
		fprintf(stderr, "iwarp: the versions do not match: libiwarp.so is %s, but %s is %s; " REMEDY, IWARP_BUILD,
			engine_path, table ? table->build : "older");
	return NULL;
}

static void load(void)
{
	struct sigaction on_pipe, on_urgent;
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	sigaction(SIGPIPE, NULL, &on_pipe);
	sigaction(SIGURG, NULL, &on_urgent);
	void *library = inherited ? open_copy() : dlopen(engine_path, RTLD_NOW);
	if (!library) {
		fprintf(stderr, "iwarp: cannot load the emulator (\"iwarp exec --build\" makes it): %s\n", dlerror());
		return;
	}
	inherited = 1;
	const struct iwarp_engine *table = matching(library);
	if (table && !table->goStart(&context_template)) {
		engine = table;
		engine_pid = getpid();
	}
	// Go took these signals, and raised the limit past what select can handle.
	sigaction(SIGPIPE, &on_pipe, NULL);
	sigaction(SIGURG, &on_urgent, NULL);
	setrlimit(RLIMIT_NOFILE, &files);
}

static void free_signal_stack(void *stack)
{
	sigaltstack(&(stack_t){ .ss_flags = SS_DISABLE }, NULL);
	munmap(stack, SIGNAL_STACK);
}

static void make_signal_stack(void)
{
	stack_t stack;

	if (sigaltstack(NULL, &stack) || !(stack.ss_flags & SS_DISABLE))
		return;
	stack = (stack_t){ .ss_size = SIGNAL_STACK };
	stack.ss_sp = mmap(NULL, SIGNAL_STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack.ss_sp != MAP_FAILED && !sigaltstack(&stack, NULL))
		pthread_setspecific(stack_key, stack.ss_sp);
}

static void find_engine(void)
{
	Dl_info self;

	if (!*engine_path && dladdr(&engine, &self) && realpath(self.dli_fname, engine_path))
		strcpy(strrchr(engine_path, '/'), "/libiwarp-engine.so");
}

int engine_is_callable(void)
{
	return engine && engine_pid == getpid() && !signals_held();
}

void forget_engine(void)
{
	loading = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	engine = NULL;
	tried = ready = exiting = 0;
}

static void at_exit(int status, void *unused)
{
	(void)unused;
	if (!engine_is_callable())
		return;
	is_exiting_thread = 1;
	__atomic_store_n(&exiting, 1, __ATOMIC_SEQ_CST);
	if (TRY(goExit) && !status) {
		fflush(NULL);
		_exit(EXIT_FAILURE);
	}
}

static void set_up(void)
{
	find_engine();
	pthread_key_create(&stack_key, free_signal_stack);
	watch_forks();
	// Registered before main, and not tied to this library as with atexit, it runs
	// after every destructor. Those may still make calls.
	on_exit(at_exit, NULL);
}

// Another library's constructor may make a call before this one has run.
__attribute__((constructor)) static void set_up_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_up);
}

static int first_entry(void)
{
	sigset_t mask;

	set_up_once();
	make_signal_stack();
	// Go unblocks some signals on a thread's first call.
	pthread_sigmask(SIG_SETMASK, NULL, &mask);
	pthread_mutex_lock(&loading);
	if (!tried++)
		load();
	else if (engine)
		engine->goStart(&context_template);
	ready = engine != NULL;
	pthread_mutex_unlock(&loading);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	return ready ? 0 : ENODEV;
}

// glibc cancels an asynchronous thread with a signal of its own. One that is on its
// way when cancellation is disabled still acts, and would do so on Go's stack.
static void mask_cancellation(int how)
{
	uint64_t signal = 1ULL << (__SIGRTMIN - 1); // which pthread_sigmask leaves out

	if (cancel_type == PTHREAD_CANCEL_ASYNCHRONOUS)
		syscall(SYS_rt_sigprocmask, how, &signal, NULL, sizeof(signal));
}

int enter(void)
{
	hold_signals();
	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &cancel_type);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	int err = ready ? 0 : first_entry();
	mask_cancellation(SIG_BLOCK);
	return err;
}

void leave(void)
{
	// The other threads must not see their objects vanish as the process ends.
	while (__atomic_load_n(&exiting, __ATOMIC_RELAXED) && !is_exiting_thread)
		pause();
	int state = cancel_state, type = cancel_type;
	mask_cancellation(SIG_UNBLOCK);
	release_signals();
	pthread_setcancelstate(state, NULL);
	pthread_setcanceltype(type, NULL);
}

int sysfs_root(char *path, size_t size)
{
	return SYSCALL(goSysfsRoot, path, size);
}

int await(const int *fd)
{
	uint64_t count;

	if (read(__atomic_load_n(fd, __ATOMIC_RELAXED), &count, sizeof(count)) >= 0)
		return 0;
	// A wait outlives its channel, as a read outlives a close. Programs such as
	// rping destroy theirs while a thread is on its way to wait on it.
	while (errno == EBADF && __atomic_load_n(fd, __ATOMIC_RELAXED) == IWARP_CLOSED) {
		pause();
		errno = EBADF;
	}
	return errno;
}

void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
}
