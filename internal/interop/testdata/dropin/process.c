// Cases for signals, threads, fork and exit.

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "pair.h"

static struct end a, b;
static volatile sig_atomic_t ticks;
static sigjmp_buf escape;

static void every(int microseconds, void (*handler)(int), int flags)
{
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, microseconds }, { 0, microseconds } }, NULL));
}

static void reap(pid_t child, int want)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == want);
}

// It needs more stack than Go gives, and makes a call of its own.
static void demanding(int sig)
{
	volatile char big[100000];
	struct ibv_port_attr attr;

	for (size_t i = 0; i < sizeof(big); i += 512)
		big[i] = sig;
	CHECK(gettid() == getpid());
	OK(ibv_query_port(a.id->verbs, 1, &attr));
	ticks++;
}

CASE(signals_during_calls)
{
	struct sigaction old;

	pair(&a, &b);
	every(500, demanding, 0);
	while (ticks < 200)
		ping(&a, &b);
	OK(sigaction(SIGALRM, NULL, &old));
	CHECK(old.sa_handler == demanding && !(old.sa_flags & (SA_SIGINFO | SA_ONSTACK)));
	CHECK(signal(SIGALRM, SIG_IGN) == demanding);
}

static void jump(int sig)
{
	siglongjmp(escape, sig);
}

CASE(jump_out_of_a_poll)
{
	struct itimerval once = { .it_value = { 0, 300 } };

	pair(&a, &b);
	for (ticks = 0; ticks < 100; ticks++) {
		OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = jump, .sa_flags = SA_RESETHAND | SA_NODEFER }, NULL));
		if (!sigsetjmp(escape, 1) && !setitimer(ITIMER_REAL, &once, NULL))
			completion(&a);
	}
	ping(&a, &b);
}

static void hang_up_late(int sig)
{
	if (++ticks == sig)
		OK(rdma_disconnect(a.id));
}

static void ignore(int sig)
{
	(void)sig;
}

CASE(signals_during_waits)
{
	struct rdma_cm_event *ev;
	struct ibv_cq *cq;
	void *context;

	pair(&a, &b);
	every(1000, ignore, 0);
	FAILS(ibv_get_cq_event(a.channel, &cq, &context), -1, EINTR);
	FAILS(rdma_get_cm_event(a.events, &ev), -1, EINTR);
	every(1000, hang_up_late, SA_RESTART);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
}

// A signal that the program blocks must stay pending, and not go to Go.
CASE(blocked_signals)
{
	int signals[] = { SIGCHLD, SIGPROF, SIGRTMIN, SIGURG, SIGINT, SIGPIPE };
	struct signalfd_siginfo info;
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		sigaddset(&set, signals[i]);
	OK(sigprocmask(SIG_BLOCK, &set, NULL));
	int fd = signalfd(-1, &set, 0);
	pair(&a, &b);
	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++) {
		OK(kill(getpid(), signals[i]));
		for (int round = 0; round < 100; round++)
			ping(&a, &b);
		CHECK(readable(fd, 0) == 1 && read(fd, &info, sizeof(info)) > 0 && (int)info.ssi_signo == signals[i]);
	}
}

CASE(process_is_left_alone)
{
	struct rlimit files;

	OK(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = 200;
	OK(setrlimit(RLIMIT_NOFILE, &files));
	signal(SIGPIPE, SIG_IGN);
	pair(&a, &b);
	CHECK(!getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur == 200);
	CHECK(signal(SIGPIPE, SIG_DFL) == SIG_IGN && signal(SIGURG, SIG_DFL) == SIG_DFL);
}

static pthread_barrier_t started;

static void *stuck(void *how)
{
	struct ibv_async_event async;
	struct rdma_cm_event *ev;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	pthread_barrier_wait(&started);
	switch ((intptr_t)how) {
	case 0:
		ibv_get_cq_event(a.channel, &cq, &context);
		break;
	case 1:
		rdma_get_cm_event(a.events, &ev);
		break;
	case 2:
		ibv_get_async_event(a.id->verbs, &async);
		break;
	default:
		pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
		while (!ibv_poll_cq(a.cq, 1, &wc))
			;
	}
	return NULL;
}

CASE(cancellation)
{
	pair(&a, &b);
	pthread_barrier_init(&started, NULL, 2);
	for (intptr_t round = 0; round < 40; round++) {
		pthread_t thread;
		void *result;

		OK(pthread_create(&thread, NULL, stuck, (void *)(round % 4)));
		pthread_barrier_wait(&started);
		usleep(50 * round); // to meet it at different points
		OK(pthread_cancel(thread));
		CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
		ping(&b, &a);
	}
}

static void *converse(void *rounds)
{
	struct end client = { 0 }, server = { 0 };

	pair(&client, &server);
	for (intptr_t i = 0; i != (intptr_t)rounds; i++) {
		ping(&client, &server);
		if (i == 0)
			pthread_barrier_wait(&started);
	}
	tear_down(&client);
	tear_down(&server);
	return NULL;
}

CASE(threads)
{
	pthread_t threads[6];

	pthread_barrier_init(&started, NULL, 6);
	for (int i = 0; i < 6; i++)
		OK(pthread_create(&threads[i], NULL, converse, (void *)100));
	for (int i = 0; i < 6; i++)
		OK(pthread_join(threads[i], NULL));
}

// The other thread fails the case if it sees a call go wrong.
CASE(exit_beside_a_busy_thread)
{
	pthread_t thread;

	pthread_barrier_init(&started, NULL, 2);
	OK(pthread_create(&thread, NULL, converse, (void *)-1));
	pthread_barrier_wait(&started);
}

static void leave_now(int sig)
{
	exit(sig);
}

// The child forks before first use, and exits without waiting for its sends.
static void send_and_exit(int from_handler)
{
	int port_pipe[2];
	__be16 port;

	OK(pipe(port_pipe));
	pid_t child = fork();
	if (!child) {
		CHECK(read(port_pipe[0], &port, sizeof(port)) == sizeof(port));
		dial(&a, port);
		expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
		for (int i = 0; i < DEPTH - 1; i++) {
			a.words[i] = i + 1;
			post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 8 * i, 8);
		}
		if (!from_handler)
			exit(SIGALRM);
		every(1000, leave_now, 0);
		for (;;)
			completion(&a);
	}
	struct rdma_cm_id *l = listener();
	port = rdma_get_src_port(l);
	CHECK(write(port_pipe[1], &port, sizeof(port)) == sizeof(port));
	answer(&b, l, DEPTH);
	reap(child, SIGALRM);
	for (uint64_t i = 0; i < DEPTH - 1; i++)
		CHECK(success(&b, IBV_WC_RECV).wr_id == i && b.words[i] == i + 1);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
}

CASE(sends_leave_before_exit)
{
	send_and_exit(0);
}

CASE(exit_from_a_handler)
{
	send_and_exit(1);
}

CASE(fork_after_use)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	pair(&a, &b);
	pid_t child = fork();
	if (!child) {
		FAILS(ibv_poll_cq(a.cq, 1, &(struct ibv_wc){ 0 }), -EINVAL, EINVAL);
		CHECK(ibv_open_device(list[0]));
		pair(&a, &b);
		ping(&a, &b);
		exit(0);
	}
	reap(child, 0);
	OK(system("exit 0"));
	ping(&a, &b);
}
