// Cases for librdmacm.

#include <arpa/inet.h>
#include <dirent.h>
#include <netdb.h>
#include <pthread.h>

#include "pair.h"

static struct end a, b;

static void check_terms(struct rdma_cm_event *ev, const char *data, int responder_resources, int initiator_depth)
{
	struct rdma_conn_param *got = &ev->param.conn;

	CHECK(got->private_data_len == strlen(data) + 1 && !strcmp(got->private_data, data));
	CHECK(got->responder_resources == responder_resources && got->initiator_depth == initiator_depth);
	OK(rdma_ack_cm_event(ev));
}

static int same_address(struct sockaddr *x, struct sockaddr *y)
{
	return !memcmp(x, y, x->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
}

CASE(life_cycle)
{
	struct rdma_cm_id *l = listener();
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	resolve(&a, rdma_get_src_port(l));
	equip(&a);
	OK(rdma_set_option(a.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0x10 }, 1));
	FAILS(rdma_connect(a.id, &(struct rdma_conn_param){ .responder_resources = 200 }), -1, EINVAL);
	OK(rdma_connect(a.id, &(struct rdma_conn_param){ "hello", 6, .responder_resources = 4, .initiator_depth = 8 }));
	check_terms(take_request(&b, l), "hello", 8, 4);
	equip(&b);
	OK(rdma_accept(b.id, &(struct rdma_conn_param){ "hi", 3, .responder_resources = 8, .initiator_depth = 2 }));
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
	check_terms(event(a.events, RDMA_CM_EVENT_ESTABLISHED), "hi", 2, 8);

	CHECK(same_address(rdma_get_peer_addr(a.id), address(rdma_get_src_port(l))));
	CHECK(same_address(rdma_get_peer_addr(a.id), rdma_get_local_addr(b.id)));
	CHECK(same_address(rdma_get_peer_addr(b.id), rdma_get_local_addr(a.id)));
	OK(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init));
	CHECK(attr.qp_state == IBV_QPS_RTS && attr.max_rd_atomic == 8 && init.cap.max_inline_data >= 64);
	ping(&a, &b);
	ping(&b, &a);

	post_recv(&b, 3, 0, 8);
	OK(rdma_disconnect(a.id));
	expect(a.events, RDMA_CM_EVENT_DISCONNECTED);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(b.id));
	CHECK(completion(&b).status == IBV_WC_WR_FLUSH_ERR);
	tear_down(&a);
	tear_down(&b);
	OK(rdma_destroy_id(l));
}

CASE(rejection)
{
	struct rdma_cm_id *l = listener();

	dial(&a, rdma_get_src_port(l));
	struct rdma_cm_event *ev = take_request(&b, l);
	OK(rdma_reject(b.id, "busy", 5));
	OK(rdma_destroy_id(b.id)); // the request is the listener's event
	OK(rdma_ack_cm_event(ev));
	ev = event(a.events, RDMA_CM_EVENT_REJECTED);
	CHECK(ev->status == -ECONNREFUSED && !strcmp(ev->param.conn.private_data, "busy"));

	// So is one that nobody took.
	dial(&b, rdma_get_src_port(l));
	struct rdma_event_channel *channel = l->channel;
	CHECK(readable(channel->fd, -1) == 1);
	OK(rdma_destroy_id(l));
	CHECK(!readable(channel->fd, 0));
	expect(b.events, RDMA_CM_EVENT_REJECTED);
}

CASE(nobody_listens)
{
	struct rdma_cm_id *holder, *second;

	OK(rdma_create_id(NULL, &holder, NULL, RDMA_PS_TCP));
	OK(rdma_create_id(NULL, &second, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(holder, address(0)));
	CHECK(holder->verbs && rdma_get_src_port(holder));
	FAILS(rdma_bind_addr(second, rdma_get_local_addr(holder)), -1, EADDRINUSE);

	dial(&a, rdma_get_src_port(holder));
	struct rdma_cm_event *ev = event(a.events, RDMA_CM_EVENT_REJECTED);
	CHECK(ev->status == -ECONNREFUSED && !ev->param.conn.private_data);
}

static struct rdma_cm_id *listen_at(struct sockaddr *addr)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(id, addr));
	OK(rdma_listen(id, 1));
	return id;
}

// vacated gives a port that the program chose, listened on, and has left.
static __be16 vacated(void)
{
	struct rdma_cm_id *l = listener();
	__be16 port = rdma_get_src_port(l);

	OK(rdma_destroy_id(l));
	OK(rdma_destroy_id(listen_at(address(port))));
	return port;
}

// A client that never retries comes between two listeners, as with perftest. It
// needs a long --refused-wait.
CASE(listening_again)
{
	static const char request[20] = "MPA ID Req Frame\0\1";
	struct sockaddr *addr = address(vacated());
	int peer = socket(AF_INET, SOCK_STREAM, 0);

	OK(connect(peer, addr, sizeof(struct sockaddr_in)));
	CHECK(write(peer, request, sizeof(request)) == sizeof(request));
	take_request(&b, listen_at(addr));
}

CASE(not_listening_again)
{
	dial(&a, vacated());
	CHECK(event(a.events, RDMA_CM_EVENT_REJECTED)->param.conn.private_data == NULL);
}

// It needs --no-loopback.
CASE(deviceless_loopback)
{
	CHECK(!listener()->verbs);
	pair(&a, &b);
	ping(&a, &b);
}

CASE(abandoned_connect)
{
	struct rdma_cm_id *l = listener();

	dial(&a, rdma_get_src_port(l));
	post_recv(&a, 1, 0, 8);
	CHECK(readable(l->channel->fd, -1) == 1);
	OK(rdma_destroy_id(a.id));
	CHECK(completion(&a).status == IBV_WC_WR_FLUSH_ERR && !readable(a.events->fd, 0));
	OK(ibv_destroy_qp(a.qp));
}

static struct rdma_conn_param own_qp(struct end *e)
{
	struct ibv_qp_init_attr init = equip_but_qp(e);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;

	CHECK(e->qp = ibv_create_qp(e->id->pd, &init));
	OK(rdma_init_qp_attr(e->id, &attr, &mask));
	OK(ibv_modify_qp(e->qp, &attr, mask));
	return (struct rdma_conn_param){ .qp_num = e->qp->qp_num };
}

CASE(own_qps)
{
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	FAILS(rdma_connect(a.id, NULL), -1, EINVAL);
	struct rdma_conn_param param = own_qp(&a);
	CHECK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE | IBV_QP_AV) == EOPNOTSUPP);
	OK(rdma_connect(a.id, &param));
	OK(rdma_ack_cm_event(take_request(&b, l)));
	param = own_qp(&b);
	OK(rdma_accept(b.id, &param));
	expect(a.events, RDMA_CM_EVENT_CONNECT_RESPONSE);
	OK(rdma_establish(a.id));
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
	ping(&a, &b);
}

CASE(addresses)
{
	struct sockaddr *far = address(htons(7));
	struct rdma_addrinfo *info, hints = { .ai_flags = RAI_PASSIVE, .ai_dst_addr = far, .ai_dst_len = sizeof(*far) };

	OK(rdma_getaddrinfo(host, "7", &hints, &info));
	CHECK(same_address(info->ai_src_addr, far) && !info->ai_dst_len);
	CHECK(info->ai_qp_type == IBV_QPT_RC && info->ai_port_space == RDMA_PS_TCP && !info->ai_next);
	rdma_freeaddrinfo(info);
	OK(rdma_getaddrinfo(host, "7", NULL, &info));
	CHECK(same_address(info->ai_dst_addr, far) && info->ai_family == far->sa_family);

	// The CQs that librdmacm makes come back in the attributes.
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 } };
	OK(rdma_create_ep(&a.id, info, NULL, &attr));
	CHECK(attr.send_cq && attr.send_cq == a.id->send_cq && attr.recv_cq == a.id->recv_cq);
	OK(rdma_notify(a.id, IBV_EVENT_COMM_EST));
	rdma_destroy_ep(a.id);

	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &info), -1, EINVAL);
	CHECK(rdma_getaddrinfo("no-number", "7", &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST }, &info) == EAI_NONAME);
	CHECK(rdma_getaddrinfo(host, "7", &(struct rdma_addrinfo){ .ai_flags = 1 << 20 }, &info) == EAI_BADFLAGS);
	hints = (struct rdma_addrinfo){ .ai_qp_type = IBV_QPT_UD, .ai_port_space = RDMA_PS_TCP };
	CHECK(rdma_getaddrinfo(host, "7", &hints, &info) == EAI_SOCKTYPE);
}

CASE(migration)
{
	struct rdma_event_channel *first = rdma_create_event_channel(), *second = rdma_create_event_channel();
	struct rdma_cm_id *id;

	OK(rdma_create_id(first, &id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(id, NULL, address(htons(1)), 2000));
	CHECK(readable(first->fd, -1) == 1);
	OK(rdma_migrate_id(id, second));
	CHECK(id->channel == second && !readable(first->fd, 0));
	expect(second, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_migrate_id(id, NULL));
	OK(rdma_resolve_route(id, 2000));
	CHECK(id->event->event == RDMA_CM_EVENT_ROUTE_RESOLVED);
	OK(rdma_destroy_id(id));
}

static int acked;

// The pause only gives a destroy that does not wait the time to show it.
static void *ack_later(void *ev)
{
	usleep(50000);
	__atomic_store_n(&acked, 1, __ATOMIC_SEQ_CST);
	OK(rdma_ack_cm_event(ev));
	return NULL;
}

CASE(destroy_waits_for_ack)
{
	pthread_t thread;

	pair(&a, &b);
	OK(rdma_disconnect(a.id));
	OK(pthread_create(&thread, NULL, ack_later, event(a.events, RDMA_CM_EVENT_DISCONNECTED)));
	tear_down(&a);
	CHECK(__atomic_load_n(&acked, __ATOMIC_SEQ_CST));
}

static void *destroy_id(void *id)
{
	OK(rdma_destroy_id(id));
	return NULL;
}

// This thread has read the channel so far, and has seen that it has an event. The pause
// only gives a destroy that withdraws the event the time to show it.
CASE(destroy_lets_the_reader_have_its_event)
{
	pthread_t thread;

	pair(&a, &b);
	OK(rdma_disconnect(a.id));
	CHECK(readable(a.events->fd, -1));
	rdma_destroy_qp(a.id);
	OK(pthread_create(&thread, NULL, destroy_id, a.id));
	usleep(20000);
	CHECK(readable(a.events->fd, 0));
	expect(a.events, RDMA_CM_EVENT_DISCONNECTED);
	OK(pthread_join(thread, NULL));
}

static int descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int n = 0;

	while (readdir(dir))
		n++;
	closedir(dir);
	return n;
}

CASE(no_descriptor_leaks)
{
	int before = 0;

	for (int round = 0; round <= 50; round++) {
		pair(&a, &b);
		ping(&a, &b);
		tear_down(&a);
		tear_down(&b);
		if (!round)
			before = descriptors();
	}
	while (descriptors() > before) // sockets linger until the peer has closed too
		usleep(1000);
}
