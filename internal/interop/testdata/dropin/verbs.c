// Cases for libibverbs.

#include <arpa/inet.h>
#include <sys/mman.h>

#include "pair.h"

static struct end a, b;

static struct ibv_send_wr remote(enum ibv_wr_opcode opcode, struct end *e, int offset)
{
	return (struct ibv_send_wr){ .opcode = opcode, .wr.rdma = { (uintptr_t)(e->bytes + offset), e->mr->rkey } };
}

static struct ibv_async_event async_event(struct end *e, enum ibv_event_type type)
{
	struct ibv_async_event ev;

	CHECK(readable(e->id->verbs->async_fd, -1) == 1);
	OK(ibv_get_async_event(e->id->verbs, &ev));
	CHECK(ev.event_type == type);
	ibv_ack_async_event(&ev);
	return ev;
}

// A chain that spans several batches, with a bad request in it.
CASE(chains)
{
	enum { N = 100, BAD = 70 };
	struct ibv_send_wr wrs[N], *bad;
	struct ibv_sge sges[N][2];
	struct ibv_wc wcs[N];

	pair(&a, &b);
	for (int i = 0; i < N; i++) {
		a.words[i] = 0x0101010101010101u * i;
		post_recv(&b, i, 8 * i, 8);
		sges[i][0] = span(&a, 8 * i, 3);
		sges[i][1] = span(&a, 8 * i + 3, 5);
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i, .next = i + 1 < N ? &wrs[i + 1] : NULL, .sg_list = sges[i], .num_sge = 2,
			.opcode = IBV_WR_SEND, .send_flags = i == N - 1 ? IBV_SEND_SIGNALED : i % 2 ? IBV_SEND_INLINE : 0,
		};
	}
	wrs[BAD].num_sge = 100;
	CHECK(ibv_post_send(a.qp, wrs, &bad) == EINVAL && bad == &wrs[BAD]);
	wrs[BAD].num_sge = 2;
	OK(ibv_post_send(a.qp, bad, &bad));
	CHECK(success(&a, IBV_WC_SEND).wr_id == N - 1);
	for (int got = 0, n; got < N; got += n)
		CHECK((n = ibv_poll_cq(b.cq, N - got, wcs + got)) >= 0);
	for (int i = 0; i < N; i++)
		CHECK(!wcs[i].status && wcs[i].wr_id == (uint64_t)i && b.words[i] == a.words[i]);

	struct ibv_recv_wr recvs[DEPTH + 1] = { 0 }, *full;
	for (int i = 0; i < DEPTH; i++)
		recvs[i].next = &recvs[i + 1];
	CHECK(ibv_post_recv(b.qp, recvs, &full) == ENOMEM && full == &recvs[DEPTH]);
}

CASE(read_write_immediate)
{
	pair(&a, &b);
	strcpy(b.bytes + 100, "far away");
	post(&a, remote(IBV_WR_RDMA_READ, &b, 100), 10, 9);
	CHECK(success(&a, IBV_WC_RDMA_READ).byte_len == 9);
	OK(strcmp(a.bytes + 10, "far away"));

	struct ibv_send_wr wr = remote(IBV_WR_RDMA_WRITE_WITH_IMM, &b, 200);
	wr.imm_data = htonl(0x01020304);
	post_recv(&b, 5, 0, 0);
	post(&a, wr, 10, 9);
	success(&a, IBV_WC_RDMA_WRITE);
	struct ibv_wc wc = success(&b, IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK(wc.wr_id == 5 && wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == wr.imm_data && wc.byte_len == 9);
	OK(strcmp(b.bytes + 200, "far away"));
}

// The target makes no call, as when it spins on memory.
CASE(write_unattended)
{
	pair(&a, &b);
	memset(a.bytes, 'x', sizeof(a.bytes));
	post(&a, remote(IBV_WR_RDMA_WRITE, &b, 0), 0, sizeof(a.bytes));
	while (!__atomic_load_n(&b.bytes[sizeof(b.bytes) - 1], __ATOMIC_ACQUIRE))
		;
	OK(memcmp(a.bytes, b.bytes, sizeof(a.bytes)));
}

CASE(atomics)
{
	pair(&a, &b);
	struct ibv_send_wr wr = { .wr.atomic = { (uintptr_t)&b.words[3], 2, 99, b.mr->rkey } };
	b.words[3] = 40;
	wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	post(&a, wr, 0, 8);
	CHECK(success(&a, IBV_WC_FETCH_ADD).byte_len == 8 && a.words[0] == 40 && b.words[3] == 42);
	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	post(&a, wr, 0, 8);
	CHECK(success(&a, IBV_WC_COMP_SWAP).byte_len == 8 && a.words[0] == 42 && b.words[3] == 42);
	wr.wr.atomic.compare_add = 42;
	post(&a, wr, 0, 8);
	CHECK(success(&a, IBV_WC_COMP_SWAP).byte_len == 8 && a.words[0] == 42 && b.words[3] == 99);
}

CASE(shared_receives)
{
	struct rdma_cm_id *l = listener();
	struct ibv_srq_init_attr init = { .srq_context = &b, .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	CHECK(b.srq = ibv_create_srq(l->pd, &init));
	dial(&a, rdma_get_src_port(l));
	answer(&b, l, 2);
	expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_LIMIT));
	CHECK(!ibv_query_srq(b.srq, &attr) && attr.srq_limit == 2 && attr.max_wr >= 8);

	a.words[0] = 77;
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	CHECK(success(&b, IBV_WC_RECV).wr_id == 0 && b.words[0] == 77);
	CHECK(async_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq->srq_context == &b);
	CHECK(!ibv_query_srq(b.srq, &attr) && attr.srq_limit == 0);

	OK(rdma_disconnect(b.id));
	CHECK(async_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == b.qp);
	CHECK(ibv_destroy_srq(b.srq) == EBUSY);
	rdma_destroy_qp(b.id);
	OK(ibv_destroy_srq(b.srq));
}

CASE(nonblocking_channels)
{
	struct ibv_async_event async;
	struct rdma_cm_event *ev;
	struct ibv_cq *cq;
	void *context;

	pair(&a, &b);
	nonblocking(b.channel->fd);
	nonblocking(b.events->fd);
	nonblocking(b.id->verbs->async_fd);
	FAILS(ibv_get_cq_event(b.channel, &cq, &context), -1, EAGAIN);
	FAILS(rdma_get_cm_event(b.events, &ev), -1, EAGAIN);
	FAILS(ibv_get_async_event(b.id->verbs, &async), -1, EAGAIN);

	OK(ibv_req_notify_cq(b.cq, 1));
	ping(&a, &b);
	CHECK(!readable(b.channel->fd, 0));
	post_recv(&b, 0, 0, 8);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SOLICITED }, 0, 8);
	CHECK(readable(b.channel->fd, -1) == 1);
	CHECK(!ibv_get_cq_event(b.channel, &cq, &context) && cq == b.cq && context == &b);
	ibv_ack_cq_events(cq, 1);
	CHECK(!readable(b.channel->fd, 0));

	OK(rdma_disconnect(a.id));
	CHECK(readable(b.events->fd, -1) == 1);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
}

CASE(events_go_with_their_object)
{
	pair(&a, &b);
	OK(ibv_req_notify_cq(b.cq, 0));
	ping(&a, &b);
	OK(rdma_disconnect(b.id));
	CHECK(readable(b.channel->fd, -1) == 1 && readable(b.events->fd, -1) == 1);
	rdma_destroy_qp(b.id);
	OK(ibv_destroy_cq(b.cq));
	OK(rdma_destroy_id(b.id));
	CHECK(!readable(b.channel->fd, 0) && !readable(b.events->fd, 0));
}

CASE(no_receive)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	pair(&a, &b);
	post_recv(&a, 9, 0, 8);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr_id = 1 }, 0, 8);
	expect(a.events, RDMA_CM_EVENT_DISCONNECTED);
	expect(b.events, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(completion(&a).wr_id == 1);
	struct ibv_wc wc = completion(&a);
	CHECK(wc.wr_id == 9 && wc.status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!ibv_query_qp(b.qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_ERR);
}

// It needs --recv-wait. The pause only makes the receive late.
CASE(late_receive)
{
	pair(&a, &b);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	success(&a, IBV_WC_SEND);
	CHECK(!readable(b.events->fd, 100));
	post_recv(&b, 0, 0, 8);
	success(&b, IBV_WC_RECV);
}

CASE(bad_remote_key)
{
	pair(&a, &b);
	struct ibv_send_wr wr = remote(IBV_WR_RDMA_READ, &b, 0);
	wr.wr.rdma.rkey ^= 0x800000;
	post(&a, wr, 0, 8);
	CHECK(completion(&a).status == IBV_WC_REM_ACCESS_ERR);
	struct ibv_async_event ev;
	do {
		OK(ibv_get_async_event(b.id->verbs, &ev));
		ibv_ack_async_event(&ev);
	} while (ev.element.qp != b.qp);
	CHECK(ev.event_type == IBV_EVENT_QP_ACCESS_ERR);
}

CASE(bad_local_address)
{
	for (int i = 0; i < 3; i++) {
		pair(&a, &b);
		struct ibv_sge sge = { (uint64_t[]){ 0, 16, UINT64_MAX - 2 }[i], 8, a.mr->lkey };
		struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;
		OK(ibv_post_send(a.qp, &wr, &bad));
		CHECK(completion(&a).status == IBV_WC_LOC_PROT_ERR);
	}
}

CASE(overrun)
{
	pair(&a, &b);
	struct ibv_cq *cq = ibv_create_cq(a.id->verbs, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, DEPTH, 1, 1, 0 } };
	CHECK(a.qp = ibv_create_qp(a.id->pd, &init));
	OK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT }, IBV_QP_STATE));
	for (int i = 0; i <= cq->cqe; i++)
		post_recv(&a, i, 0, 8);
	OK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	CHECK(async_event(&a, IBV_EVENT_CQ_ERR).element.cq == cq);
	CHECK(ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) < 0);
}

CASE(qp_attributes)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR, .timeout = 14, .retry_cnt = 5, .max_rd_atomic = 255 };
	struct ibv_qp_init_attr init;

	pair(&a, &b);
	OK(ibv_modify_qp(a.qp, &attr, IBV_QP_TIMEOUT));
	// A call that fails changes nothing.
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_RETRY_CNT | 1 << 30) == EINVAL);
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_RETRY_CNT | IBV_QP_MAX_QP_RD_ATOMIC) == EINVAL);
	CHECK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_RETRY_CNT | IBV_QP_ALT_PATH) == EOPNOTSUPP);
	OK(ibv_query_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT, &init));
	CHECK(attr.qp_state == IBV_QPS_RTS && attr.timeout == 14 && attr.retry_cnt == 0);
	ping(&a, &b);
}

// Software forgives this, and --strict does not.
CASE(buffer_changed)
{
	pair(&a, &b);
	post(&a, remote(IBV_WR_RDMA_WRITE, &b, 0), 0, 8);
	a.words[0]++;
	success(&a, IBV_WC_RDMA_WRITE);
	tear_down(&a);
	tear_down(&b);
}

CASE(chosen_addresses)
{
	pair(&a, &b);
	struct ibv_mr *from = ibv_reg_mr_iova(a.id->pd, a.bytes, 64, 0x5000, 0);
	struct ibv_mr *to = ibv_reg_mr(b.id->pd, b.bytes + 64, 64, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
	CHECK(from && to);
	struct ibv_sge sge = { 0x5008, 8, from->lkey };
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .wr.rdma = { 16, to->rkey } }, *bad;
	a.words[1] = 1234;
	OK(ibv_post_send(a.qp, &wr, &bad));
	ping(&a, &b);
	CHECK(b.words[8 + 2] == 1234);
}

CASE(windows)
{
	pair(&a, &b);
	struct ibv_mw *mw = ibv_alloc_mw(b.id->pd, IBV_MW_TYPE_2);
	CHECK(mw);
	for (uint32_t round = 0, key = mw->rkey; round < 3; round++) {
		key = ibv_inc_rkey(key);
		post(&b, (struct ibv_send_wr){
			.opcode = IBV_WR_BIND_MW, .bind_mw = { mw, key, { b.mr, (uintptr_t)&b.words[4], 8, IBV_ACCESS_REMOTE_WRITE } },
		}, 0, 0);
		success(&b, IBV_WC_BIND_MW);
		CHECK(ibv_dereg_mr(b.mr) == EBUSY);
		a.words[0] = key;
		post_recv(&b, 0, 0, 0);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)&b.words[4], key } }, 0, 8);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key }, 0, 0);
		struct ibv_wc wc = success(&b, IBV_WC_RECV);
		CHECK(wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == key && b.words[4] == key);
	}
	OK(ibv_dealloc_mw(mw));
}

CASE(misuse)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0] && !list[1]);
	struct ibv_context *context = ibv_open_device(list[0]), *other = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = ibv_create_cq(context, 8, (void *)1, channel, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 2, 2, 1, 1, 0 } };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	CHECK(qp && qp->state == IBV_QPS_RESET);

	char *page = mmap(NULL, getpagesize(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FAILS(ibv_reg_mr(pd, page, 8, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
	FAILS(ibv_reg_mr(pd, NULL, 8, 0), NULL, EFAULT);
	FAILS(ibv_reg_mr(pd, page, SIZE_MAX, 0), NULL, EINVAL);
	FAILS(ibv_reg_mr(pd, a.bytes, 8, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
	FAILS(ibv_create_cq(context, 0, NULL, NULL, 0), NULL, EINVAL);
	FAILS(ibv_create_cq(other, 1, NULL, channel, 0), NULL, EINVAL);
	FAILS(ibv_alloc_pd(NULL), NULL, EINVAL);
	init.cap.max_send_wr = UINT32_MAX;
	FAILS(ibv_create_qp(pd, &init), NULL, EINVAL);
	CHECK(ibv_query_port(context, 2, &(struct ibv_port_attr){ 0 }) == EINVAL);
	union ibv_gid gid;
	CHECK(!ibv_query_gid(context, 1, 0, &gid) && !memcmp(gid.raw, "\2\0\0\0\0\1", 7)); // a MAC address, as on iWARP
	CHECK(ibv_query_gid(context, 1, 1, &gid) == -1);
	CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &(struct ibv_recv_wr *){ 0 }) == EINVAL);
	CHECK(ibv_post_send(qp, &(struct ibv_send_wr){ 0 }, &(struct ibv_send_wr *){ 0 }) == EINVAL);

	CHECK(ibv_dealloc_pd(pd) == EBUSY && ibv_destroy_cq(cq) == EBUSY && ibv_destroy_comp_channel(channel) == EBUSY);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_destroy_comp_channel(channel) && !ibv_dealloc_pd(pd));
	CHECK(ibv_destroy_qp(qp) == EINVAL && ibv_destroy_cq(cq) == EINVAL && ibv_dealloc_pd(pd) == EINVAL);
	CHECK(!ibv_close_device(context) && !ibv_close_device(other));
}

// Each call is made twice, and its name printed once for the test to look for.
#define REFUSED(name, result, ...) \
	(puts(#name), FAILS(name(__VA_ARGS__), result, EOPNOTSUPP), FAILS(name(__VA_ARGS__), result, EOPNOTSUPP))

CASE(unsupported)
{
	pair(&a, &b);
	struct ibv_context *context = a.id->verbs;
	struct ibv_pd *pd = a.id->pd;
	struct ibv_qp_init_attr datagram = { .send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UD };
	struct ibv_qp_init_attr_ex extended = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .pd = pd, .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
	struct ibv_send_wr immediate = { .opcode = IBV_WR_SEND_WITH_IMM }, *bad;
	struct rdma_cm_id *id;

	REFUSED(ibv_create_ah, NULL, pd, &(struct ibv_ah_attr){ 0 });
	REFUSED(ibv_attach_mcast, EOPNOTSUPP, a.qp, &(union ibv_gid){ 0 }, 0);
	REFUSED(ibv_reg_dmabuf_mr, NULL, pd, 0, 8, 0, -1, 0);
	REFUSED(ibv_create_qp, NULL, pd, &datagram);
	REFUSED(ibv_create_qp_ex, NULL, context, &extended);
	REFUSED(ibv_create_cq_ex, NULL, context, &(struct ibv_cq_init_attr_ex){ .wc_flags = IBV_WC_EX_WITH_CVLAN });
	REFUSED(ibv_create_flow, NULL, a.qp, &(struct ibv_flow_attr){ 0 });
	REFUSED(ibv_alloc_dm, NULL, context, &(struct ibv_alloc_dm_attr){ 0 });
	REFUSED(ibv_open_xrcd, NULL, context, &(struct ibv_xrcd_init_attr){ 0 });
	REFUSED(ibv_modify_cq, EOPNOTSUPP, a.cq, &(struct ibv_modify_cq_attr){ 0 });
	REFUSED(ibv_post_send, EOPNOTSUPP, a.qp, &immediate, &bad);
	REFUSED(rdma_create_id, -1, a.events, &id, NULL, RDMA_PS_UDP);
	REFUSED(rdma_join_multicast, -1, a.id, address(0), NULL);
	ping(&a, &b);
}
