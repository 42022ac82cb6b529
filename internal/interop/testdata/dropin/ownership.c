// Which process has a socket, and which device a QP number.

#include <arpa/inet.h>
#include <sys/wait.h>

#include "pair.h"

static struct end a, b;

// idle_child forks a child that lives until this process ends.
static void idle_child(void)
{
	int ends[2];

	OK(pipe(ends));
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		close(ends[1]);
		_exit(read(ends[0], &(char){ 0 }, 1));
	}
}

CASE(fork_frees_ports)
{
	for (int i = 0; i < 20; i++) {
		struct rdma_cm_id *listening = listener(), *bound, *id;

		OK(rdma_create_id(NULL, &bound, NULL, RDMA_PS_TCP));
		OK(rdma_bind_addr(bound, address(0)));
		__be16 ports[] = { rdma_get_src_port(listening), rdma_get_src_port(bound) };
		idle_child();
		OK(rdma_destroy_id(listening));
		OK(rdma_destroy_id(bound));
		for (int k = 0; k < 2; k++) {
			OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
			OK(rdma_bind_addr(id, address(ports[k])));
			OK(rdma_listen(id, 1));
		}
	}
}

static int count_sockets(void)
{
	int count = 0, family;

	for (int fd = 3; fd < 1024; fd++)
		count += !getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) }) &&
			 (family == AF_INET || family == AF_INET6);
	return count;
}

static void *keep_connecting(void *done)
{
	for (int i = 0; i < 50; i++) {
		struct end client = { 0 }, server = { 0 };

		pair(&client, &server);
		tear_down(&client);
		tear_down(&server);
	}
	__atomic_store_n((int *)done, 1, __ATOMIC_RELEASE);
	return NULL;
}

// The child keeps the program's own socket, and neither end of a connection.
CASE(fork_drops_connections)
{
	int own = socket(AF_INET, SOCK_STREAM, 0), status;

	OK(setsockopt(own, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 5 }, sizeof(struct timeval)));
	pair(&a, &b);
	CHECK(count_sockets() >= 3);
	pid_t child = fork();
	if (!child)
		_exit(count_sockets() != 1 || fcntl(own, F_GETFD) < 0);
	CHECK(waitpid(child, &status, 0) == child && !status);
	ping(&a, &b);
}

static int count_streams(void)
{
	int count = 0, protocol;

	for (int fd = 3; fd < 256; fd++)
		count += !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) }) && protocol == IPPROTO_TCP;
	return count;
}

CASE(fork_while_connecting)
{
	pthread_t thread;
	int done = 0, status;

	pair(&a, &b);
	OK(pthread_create(&thread, NULL, keep_connecting, &done));
	while (!__atomic_load_n(&done, __ATOMIC_ACQUIRE)) {
		pid_t child = fork();
		if (!child)
			_exit(count_streams());
		CHECK(waitpid(child, &status, 0) == child && !status);
	}
	OK(pthread_join(thread, NULL));
}

// Run with a device for each of 127.0.0.1 and 127.0.0.2.
CASE(a_qp_on_each_of_two_devices)
{
	static struct end clients[2], servers[2];
	struct rdma_cm_id *l = listener();

	for (int i = 0; i < 2; i++) {
		struct end *e = &clients[i];
		struct sockaddr_in source = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK + i) };

		CHECK(e->events = rdma_create_event_channel());
		OK(rdma_create_id(e->events, &e->id, e, RDMA_PS_TCP));
		OK(rdma_resolve_addr(e->id, (void *)&source, address(rdma_get_src_port(l)), 2000));
		expect(e->events, RDMA_CM_EVENT_ADDR_RESOLVED);
		OK(rdma_resolve_route(e->id, 2000));
		expect(e->events, RDMA_CM_EVENT_ROUTE_RESOLVED);
		struct ibv_qp_init_attr attr = equip_but_qp(e);
		CHECK(e->qp = ibv_create_qp(e->id->pd, &attr));
	}
	CHECK(clients[0].id->verbs != clients[1].id->verbs && clients[0].qp->qp_num != clients[1].qp->qp_num);
	for (int i = 0; i < 2; i++) {
		OK(rdma_connect(clients[i].id, &(struct rdma_conn_param){ .qp_num = clients[i].qp->qp_num }));
		answer(&servers[i], l, 0);
		expect(clients[i].events, RDMA_CM_EVENT_CONNECT_RESPONSE);
		ping(&clients[i], &servers[i]);
	}
}

// Strict mode fails the server's Send if there is no RTR. Otherwise it arrives.
CASE(server_sends_first)
{
	pair(&a, &b);
	post_recv(&a, 0, 0, 8);
	post(&b, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	CHECK((completion(&b).status == IBV_WC_SUCCESS) == !getenv("IWARP_STRICT"));
}
