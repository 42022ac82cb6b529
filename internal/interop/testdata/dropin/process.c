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

// It is far more than a socket holds.
CASE(large_send_leaves_before_exit)
{
	enum { SIZE = 64 << 20 };
	struct rdma_cm_id *l = listener();
	__be16 port = rdma_get_src_port(l);
	char *data = calloc(1, SIZE);
	pid_t child = fork();

	if (!child) {
		dial(&a, port);
		expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
		data[SIZE - 1] = 1;
		CHECK(a.mr = ibv_reg_mr(a.id->pd, data, SIZE, 0));
		OK(rdma_post_send(a.id, NULL, data, SIZE, a.mr, 0));
		exit(0);
	}
	OK(rdma_ack_cm_event(take_request(&b, l)));
	equip(&b);
	OK(rdma_post_recv(b.id, NULL, data, SIZE, rdma_reg_msgs(b.id, data, SIZE)));
	OK(rdma_accept(b.id, NULL));
	reap(child, 0);
	CHECK(success(&b, IBV_WC_RECV).byte_len == SIZE && data[SIZE - 1] == 1);
}

// It needs --recv-wait, with which the peer stops reading.
CASE(exit_gives_up_on_a_deaf_peer)
{
	enum { SIZE = 64 << 20 };
	char *data = calloc(1, SIZE);

	pair(&a, &b);
	OK(rdma_post_send(a.id, NULL, data, SIZE, rdma_reg_msgs(a.id, data, SIZE), 0));
}

// It needs a fault that holds the message up.
CASE(exit_gives_up_on_a_completed_send)
{
	struct rdma_cm_id *l = listener();
	__be16 port = rdma_get_src_port(l);

	if (!fork()) {
		close(STDERR_FILENO);
		dial(&a, port);
		expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
		expect(a.events, RDMA_CM_EVENT_DISCONNECTED);
		_exit(0);
	}
	answer(&b, l, 0);
	post(&b, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	success(&b, IBV_WC_SEND);
}

static void dies_of(int sig, void (*cause)(void))
{
	int status;
	pid_t child = fork();

	if (!child) {
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
		pair(&a, &b);
		cause();
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == sig);
}

static void write_to_nowhere(void)
{
	static int *volatile nowhere;

	*nowhere = 1;
}

static void write_to_nobody(void)
{
	int ends[2];

	CHECK(!pipe(ends) && !close(ends[0]) && write(ends[1], "", 1) < 0);
}

CASE(fatal_signals)
{
	dies_of(SIGSEGV, write_to_nowhere);
	dies_of(SIGABRT, abort);
	dies_of(SIGPIPE, write_to_nobody);
}

// A peer closes and then resets, so that writing the Reply raises SIGPIPE.
static void accept_too_late(void)
{
	static const char request[20] = "MPA ID Req Frame\0\1";
	struct rdma_cm_id *l = listener();
	int peer = socket(AF_INET, SOCK_STREAM, 0);

	OK(connect(peer, rdma_get_local_addr(l), sizeof(struct sockaddr_in)));
	CHECK(write(peer, request, sizeof(request)) == sizeof(request));
	OK(rdma_ack_cm_event(take_request(&b, l)));
	equip(&b);
	OK(shutdown(peer, SHUT_WR));
	OK(setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger)));
	OK(close(peer));
	if (!rdma_accept(b.id, NULL)) { // loopback has put off the reset
		expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
		expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	}
}

CASE(no_sigpipe)
{
	accept_too_late();
	signal(SIGPIPE, leave_now);
	accept_too_late();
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
