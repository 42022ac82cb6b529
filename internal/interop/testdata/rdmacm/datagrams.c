// Cases for RDMA_PS_UDP. Soft-RoCE passes them too.

#include <arpa/inet.h>

#include "../dropin/pair.h"

#define GRH 40

static struct end a, b, c;

static void make_id(struct end *e)
{
	CHECK(e->events = rdma_create_event_channel());
	OK(rdma_create_id(e->events, &e->id, NULL, RDMA_PS_UDP));
	CHECK(e->id->qp_type == IBV_QPT_UD);
}

static void bind_with_qp(struct end *e)
{
	make_id(e);
	OK(rdma_bind_addr(e->id, address(0)));
	struct ibv_qp_init_attr attr = equip_but_qp(e);
	attr.qp_type = IBV_QPT_UD;
	OK(rdma_create_qp(e->id, NULL, &attr));
	e->qp = e->id->qp;
}

// ask starts a request for an address, from an id that has no QP.
static void ask(struct end *e, __be16 port, struct rdma_conn_param *param)
{
	make_id(e);
	OK(rdma_resolve_addr(e->id, NULL, address(port), 2000));
	expect(e->events, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(e->id, 2000));
	expect(e->events, RDMA_CM_EVENT_ROUTE_RESOLVED);
	OK(rdma_connect(e->id, param));
}

static void deliver(struct end *from, struct rdma_ud_param *where, struct end *to)
{
	struct ibv_ah *ah = ibv_create_ah(from->id->pd, &where->ah_attr);

	CHECK(ah);
	from->words[0] = ~to->words[GRH / 8];
	post_recv(to, 1, 0, GRH + 8);
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { ah, where->qp_num, where->qkey } }, 0, 8);
	success(from, IBV_WC_SEND);
	CHECK(success(to, IBV_WC_RECV).src_qp == from->qp->qp_num && to->words[GRH / 8] == from->words[0]);
}

CASE(one_address_for_many)
{
	static const char data[180] = { 1, [135] = 2, [179] = 3 };

	bind_with_qp(&a);
	bind_with_qp(&b);
	OK(rdma_listen(b.id, 1));
	for (int i = 0; i < 2; i++) {
		ask(&c, rdma_get_src_port(b.id), &(struct rdma_conn_param){ data, 180 });
		struct rdma_cm_event *ev = event(b.events, RDMA_CM_EVENT_CONNECT_REQUEST);
		struct rdma_cm_id *request = ev->id;
		CHECK(ev->param.ud.private_data_len == 180 && !memcmp(ev->param.ud.private_data, data, 180));
		OK(rdma_ack_cm_event(ev));
		OK(rdma_accept(request, &(struct rdma_conn_param){ data, 136, .qp_num = b.qp->qp_num }));
		OK(rdma_destroy_id(request));

		struct rdma_ud_param *got = &event(c.events, RDMA_CM_EVENT_ESTABLISHED)->param.ud;
		CHECK(got->private_data_len == 136 && !memcmp(got->private_data, data, 136));
		CHECK(got->qp_num == b.qp->qp_num && got->qkey == RDMA_UDP_QKEY);
		deliver(&a, got, &b);
		CHECK(!readable(b.events->fd, 0) && !readable(c.events->fd, 0));
	}
}

CASE(no_address)
{
	ask(&a, rdma_get_src_port(listener()), NULL);
	CHECK(event(a.events, RDMA_CM_EVENT_UNREACHABLE)->status == 1);

	bind_with_qp(&b);
	OK(rdma_listen(b.id, 1));
	ask(&a, rdma_get_src_port(b.id), NULL);
	OK(rdma_reject(event(b.events, RDMA_CM_EVENT_CONNECT_REQUEST)->id, "no", 3));
	struct rdma_cm_event *ev = event(a.events, RDMA_CM_EVENT_UNREACHABLE);
	CHECK(ev->status == 2 && ev->param.ud.private_data_len == 136 && !strcmp(ev->param.ud.private_data, "no"));
}

CASE(groups)
{
	struct sockaddr_in ip = { AF_INET, .sin_addr = { htonl(0xef000000 | getpid()) } };
	struct sockaddr *group = (struct sockaddr *)&ip;
	struct rdma_cm_join_mc_attr_ex send_only = {
		RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, group,
	};
	struct ibv_wc wc;

	make_id(&a);
	FAILS(rdma_join_multicast(a.id, group, NULL), -1, EINVAL);
	bind_with_qp(&a);
	bind_with_qp(&b);
	bind_with_qp(&c);
	OK(rdma_join_multicast_ex(a.id, &send_only, &a));
	struct rdma_ud_param *got = &event(a.events, RDMA_CM_EVENT_MULTICAST_JOIN)->param.ud;
	CHECK(got->private_data == &a && got->qp_num == 0xffffff && got->qkey == RDMA_UDP_QKEY);
	for (struct end *e = &b; e; e = e == &b ? &c : NULL) {
		OK(rdma_join_multicast(e->id, group, NULL));
		expect(e->events, RDMA_CM_EVENT_MULTICAST_JOIN);
	}
	post_recv(&a, 1, 0, GRH + 8);
	post_recv(&b, 1, 0, GRH + 8);
	deliver(&a, got, &c);
	success(&b, IBV_WC_RECV);

	OK(rdma_leave_multicast(b.id, group));
	FAILS(rdma_leave_multicast(b.id, group), -1, EADDRNOTAVAIL);
	post_recv(&b, 1, 0, GRH + 8);
	deliver(&a, got, &c);
	CHECK(!ibv_poll_cq(a.cq, 1, &wc) && !ibv_poll_cq(b.cq, 1, &wc));
	tear_down(&b);
}
