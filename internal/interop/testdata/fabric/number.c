#include "number.h"

struct ibv_context *context;
struct ibv_pd *pd;
struct ibv_port_attr port;

void open_device(void)
{
	if (context)
		return;
	CHECK(context = ibv_open_device(ibv_get_device_list(NULL)[0]));
	CHECK(pd = ibv_alloc_pd(context));
	OK(ibv_query_port(context, 1, &port));
}

struct ibv_ah_attr route(int gid_index)
{
	struct ibv_ah_attr attr = { .dlid = port.lid, .sl = 3, .port_num = 1 };

	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		attr.is_global = 1;
		attr.grh = (struct ibv_global_route){ .sgid_index = gid_index, .hop_limit = 9 };
		OK(ibv_query_gid(context, 1, gid_index, &attr.grh.dgid));
	}
	return attr;
}

void make(struct end *e, enum ibv_qp_type type, uint64_t send_ops)
{
	open_device();
	CHECK(e->cq || (e->cq = ibv_create_cq(context, 2 * DEPTH, e, NULL, 0)));
	CHECK(e->mr = ibv_reg_mr(pd, e->bytes, sizeof(e->bytes), ALL_ACCESS));
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = e->cq, .recv_cq = e->cq, .srq = e->srq, .qp_type = type, .cap = { DEPTH, DEPTH, 2, 2, 64 }, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0), .send_ops_flags = send_ops,
	};
	CHECK(e->qp = ibv_create_qp_ex(context, &attr));
	CHECK(e->qp->qp_type == type && e->qp->state == IBV_QPS_RESET);
}

int set_state(struct end *e, enum ibv_qp_state state)
{
	return ibv_modify_qp(e->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

// step sets those of the attributes that the QP's type has.
static void step(struct end *e, struct ibv_qp_attr attr, int ud, int connected, int reliable)
{
	int mask = e->qp->qp_type == IBV_QPT_UD ? ud : e->qp->qp_type == IBV_QPT_UC ? connected : connected | reliable;

	OK(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | mask));
	CHECK(e->qp->state == attr.qp_state);
}

void to_init(struct end *e)
{
	int both = IBV_QP_PORT | IBV_QP_PKEY_INDEX;

	step(e, (struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_ACCESS },
	     both | IBV_QP_QKEY, both | IBV_QP_ACCESS_FLAGS, 0);
}

void to_rtr(struct end *e, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .ah_attr = route(3), .path_mtu = IBV_MTU_512, .dest_qp_num = peer, .rq_psn = 0xfffffe,
		.max_dest_rd_atomic = 4, .min_rnr_timer = 12,
	};

	step(e, attr, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

void to_rts(struct end *e)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS, .sq_psn = 0xfffffe, .timeout = 10, .retry_cnt = 2, .rnr_retry = 1, .max_rd_atomic = 3,
	};

	step(e, attr, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void join(struct end *a, struct end *b)
{
	to_init(a), to_rtr(a, b->qp->qp_num), to_rts(a);
	to_init(b), to_rtr(b, a->qp->qp_num), to_rts(b);
}

void couple(struct end *a, struct end *b, enum ibv_qp_type type, uint64_t send_ops)
{
	make(a, type, send_ops);
	make(b, type, send_ops);
	join(a, b);
}

struct ibv_qp_attr attributes(struct end *e)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(e->qp, &attr, -1, &init));
	CHECK(init.qp_type == e->qp->qp_type && init.send_cq == e->cq && attr.cap.max_send_wr == DEPTH);
	return attr;
}

struct ibv_async_event async_event(enum ibv_event_type type)
{
	struct ibv_async_event ev;

	OK(ibv_get_async_event(context, &ev));
	CHECK(ev.event_type == type);
	ibv_ack_async_event(&ev);
	return ev;
}

enum ibv_wc_status write_word(struct end *from, uint64_t addr, uint32_t rkey)
{
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { addr, rkey } }, 0, 8);
	return completion(from).status;
}
