// Cases for the connections of librdmacm on RoCE and InfiniBand. Soft-RoCE passes them too.

#include "../dropin/pair.h"

static struct end a, b;

static void check_padded(const void *got, int length, const char *data, int room)
{
	char want[256] = { 0 };

	CHECK(length == room && !memcmp(got, strcpy(want, data), room));
}

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_DEST_QPN, &init));
	return attr;
}

// carry is ping, but Soft-RoCE flags a route header on every receive.
static void carry(struct end *from, struct end *to)
{
	from->words[0] = ~to->words[0];
	post_recv(to, 1, 0, 8);
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	success(from, IBV_WC_SEND);
	CHECK(success(to, IBV_WC_RECV).byte_len == 8 && to->words[0] == from->words[0]);
}

static void check_route(struct rdma_cm_id *id)
{
	struct rdma_ib_addr *addr = &id->route.addr.addr.ibaddr;
	struct ibv_sa_path_rec *path = id->route.path_rec;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int i = 0;

	do
		OK(ibv_query_gid(id->verbs, id->port_num, i++, &gid));
	while (memcmp(&gid, &addr->sgid, sizeof(gid)));
	CHECK(gid.global.interface_id && !memcmp(&gid, &addr->dgid, sizeof(gid)));
	CHECK(id->route.num_paths == 1 && !memcmp(&gid, &path->sgid, sizeof(gid)) && !memcmp(&gid, &path->dgid, sizeof(gid)));
	OK(ibv_query_port(id->verbs, id->port_num, &port));
	CHECK(path->pkey == 0xffff && path->mtu == port.active_mtu && path->reversible);
	CHECK(port.link_layer == IBV_LINK_LAYER_ETHERNET || (be16toh(path->slid) == port.lid && path->dlid == path->slid));
}

CASE(terms)
{
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	check_route(a.id);
	equip(&a);
	OK(rdma_set_option(a.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 12 }, 1));
	OK(rdma_connect(a.id, &(struct rdma_conn_param){ "hello", 5, 4, 8, .retry_count = 3, .rnr_retry_count = 200 }));

	struct rdma_cm_event *ev = take_request(&b, l);
	struct rdma_conn_param *got = &ev->param.conn;
	check_padded(got->private_data, got->private_data_len, "hello", 56);
	CHECK(got->responder_resources == 8 && got->initiator_depth == 4 && got->qp_num == a.qp->qp_num);
	CHECK(got->retry_count == 3 && got->rnr_retry_count == 7);
	check_route(b.id);
	equip(&b);
	OK(rdma_accept(b.id, &(struct rdma_conn_param){ "hi", 2, 6, 2, .retry_count = 5, .rnr_retry_count = 6 }));

	got = &event(a.events, RDMA_CM_EVENT_ESTABLISHED)->param.conn;
	check_padded(got->private_data, got->private_data_len, "hi", 196);
	CHECK(got->responder_resources == 2 && got->initiator_depth == 6 && got->qp_num == b.qp->qp_num && got->rnr_retry_count == 6);
	CHECK(!event(b.events, RDMA_CM_EVENT_ESTABLISHED)->param.conn.private_data);
	FAILS(rdma_notify(b.id, IBV_EVENT_COMM_EST), -1, EISCONN);

	struct ibv_qp_attr x = query(a.qp), y = query(b.qp);
	CHECK(x.qp_state == IBV_QPS_RTS && x.dest_qp_num == b.qp->qp_num && x.timeout == 12 && x.retry_cnt == 3 && x.rnr_retry == 6);
	CHECK(y.qp_state == IBV_QPS_RTS && y.dest_qp_num == a.qp->qp_num && y.timeout == 17 && y.retry_cnt == 3 && y.rnr_retry == 7);
	carry(&a, &b);
}

// connect_ends is pair, but in Linux the server hears nothing until the client has taken its event.
static void connect_ends(struct rdma_conn_param *clients, struct rdma_conn_param *servers, uint8_t servers_timeout)
{
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	equip(&a);
	OK(rdma_connect(a.id, clients));
	take_request(&b, l);
	equip(&b);
	OK(rdma_set_option(b.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &servers_timeout, 1));
	OK(rdma_accept(b.id, servers));
	expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
}

// The server allows no retry, and the client, which gave no parameters, any number.
CASE(rnr_retries)
{
	connect_ends(NULL, &(struct rdma_conn_param){ 0 }, 17);
	CHECK(query(a.qp).rnr_retry == 0 && query(b.qp).rnr_retry == 7 && query(b.qp).retry_cnt == 7);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	CHECK(completion(&a).status == IBV_WC_RNR_RETRY_EXC_ERR);
}

CASE(time_wait)
{
	connect_ends(NULL, NULL, 17);
	post_recv(&b, 1, 0, 8);
	OK(rdma_disconnect(a.id));
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(query(b.qp).qp_state == IBV_QPS_RTS);
	OK(rdma_disconnect(b.id));
	CHECK(completion(&b).status == IBV_WC_WR_FLUSH_ERR);
	expect(a.events, RDMA_CM_EVENT_DISCONNECTED);
	expect(a.events, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	expect(b.events, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	tear_down(&a);
	tear_down(&b);
}

CASE(send_after_the_end)
{
	connect_ends(&(struct rdma_conn_param){ .retry_count = 3 }, NULL, 12); // to Soft-RoCE, 7 is for ever
	tear_down(&a);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	post(&b, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	CHECK(completion(&b).status == IBV_WC_RETRY_EXC_ERR);
}

// With a timeout of 0 the request never ends, and the exit must not wait for it.
CASE(exit_after_the_end)
{
	connect_ends(NULL, NULL, 0);
	tear_down(&a);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	post(&b, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
}

// It is an ordinary disconnect, and draws no line.
CASE(peer_exits)
{
	struct rdma_cm_id *l = listener();
	__be16 port = rdma_get_src_port(l);

	if (!fork()) {
		dial(&a, port);
		expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
		_exit(0);
	}
	answer(&b, l, 0);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(query(b.qp).qp_state == IBV_QPS_RTS);
}

static void check_rejected(struct end *e, int reason, const char *data)
{
	struct rdma_cm_event *ev = event(e->events, RDMA_CM_EVENT_REJECTED);

	CHECK(ev->status == reason);
	check_padded(ev->param.conn.private_data, ev->param.conn.private_data_len, data, 148);
}

CASE(rejections)
{
	struct rdma_cm_id *l = listener(), *other;

	dial(&a, rdma_get_src_port(l));
	take_request(&b, l);
	OK(rdma_reject(b.id, "busy", 4));
	check_rejected(&a, 28, "busy");
	CHECK(query(a.qp).qp_state == IBV_QPS_ERR);

	OK(rdma_create_id(NULL, &other, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(other, address(0)));
	dial(&a, rdma_get_src_port(other));
	check_rejected(&a, 8, "");

	OK(rdma_create_id(NULL, &other, NULL, RDMA_PS_UDP));
	OK(rdma_bind_addr(other, address(0)));
	OK(rdma_listen(other, 1));
	dial(&a, rdma_get_src_port(other));
	check_rejected(&a, 8, "");
}

static void step(struct end *e, enum ibv_qp_state state, int want_mask)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	OK(rdma_init_qp_attr(e->id, &attr, &mask));
	CHECK(mask == want_mask);
	OK(ibv_modify_qp(e->qp, &attr, mask));
}

static void make_ready(struct end *e)
{
	step(e, IBV_QPS_INIT, 0x39);
	step(e, IBV_QPS_RTR, 0x129181);
	step(e, IBV_QPS_RTS, 0x12e01);
}

static struct rdma_conn_param own_qp(struct end *e)
{
	if (!e->qp) {
		struct ibv_qp_init_attr init = equip_but_qp(e);

		CHECK(e->qp = ibv_create_qp(e->id->pd, &init));
	}
	return (struct rdma_conn_param){ .qp_num = e->qp->qp_num, .responder_resources = 1, .initiator_depth = 1, .retry_count = 7 };
}

// respond takes a and b, with QPs of their own, as far as the client's CONNECT_RESPONSE.
static void respond(void)
{
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	struct rdma_conn_param param = own_qp(&a);
	step(&a, IBV_QPS_INIT, 0x39);
	OK(rdma_connect(a.id, &param));
	OK(rdma_ack_cm_event(take_request(&b, l)));
	param = own_qp(&b);
	make_ready(&b);
	OK(rdma_accept(b.id, &param));
	expect(a.events, RDMA_CM_EVENT_CONNECT_RESPONSE);
	CHECK(query(a.qp).qp_state == IBV_QPS_INIT && !readable(b.events->fd, 0));
}

CASE(own_qps_twice)
{
	for (int round = 1; round <= 2; round++) {
		respond();
		make_ready(&a);
		OK(rdma_establish(a.id));
		expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
		carry(&b, &a);
		a.words[0] = round;
		post(&b, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { (uintptr_t)a.bytes, a.mr->rkey } }, 0, 8);
		success(&b, IBV_WC_RDMA_READ);
		CHECK(b.words[0] == (uint64_t)round);

		OK(rdma_disconnect(a.id));
		expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
		for (struct end *e = &a; e; e = e == &a ? &b : NULL) {
			OK(ibv_modify_qp(e->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
			OK(rdma_destroy_id(e->id));
		}
	}
}

CASE(notified)
{
	respond();
	FAILS(rdma_notify(b.id, IBV_EVENT_QP_FATAL), -1, EINVAL);
	OK(rdma_notify(b.id, IBV_EVENT_COMM_EST));
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
}

CASE(response_rejected)
{
	respond();
	OK(rdma_reject(a.id, NULL, 0));
	check_rejected(&b, 28, "");
}

// UCX uses rdma_cm only to swap addresses, and gives the number of no connected QP.
CASE(numbers_only)
{
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	OK(rdma_connect(a.id, &(struct rdma_conn_param){ .qp_num = 12345 }));
	CHECK(take_request(&b, l)->param.conn.qp_num == 12345);
	OK(rdma_accept(b.id, &(struct rdma_conn_param){ .qp_num = 777 }));
	struct rdma_cm_event *ev = event(a.events, RDMA_CM_EVENT_CONNECT_RESPONSE);
	CHECK(ev->param.conn.qp_num == 777);
	OK(rdma_ack_cm_event(ev));
	OK(rdma_establish(a.id));
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_destroy_id(a.id));
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
}
