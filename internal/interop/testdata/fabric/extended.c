// Cases for the ibv_wr calls and extended CQs.

#include <time.h>

#include "number.h"

#define ALL_SEND_OPS (2 * IBV_QP_EX_WITH_SEND_WITH_INV - 1)

static struct end a, b;

static struct ibv_qp_ex *begin(struct end *e)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->qp);

	CHECK(qp);
	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_word(struct ibv_qp_ex *qp, struct end *e, int word)
{
	ibv_wr_set_sge(qp, e->mr->lkey, (uintptr_t)&e->words[word], 8);
	qp->wr_id++;
}

CASE(wr_opcodes)
{
	static const enum ibv_wc_opcode done[] = {
		IBV_WC_RDMA_WRITE, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP, IBV_WC_RDMA_READ, IBV_WC_RDMA_WRITE, IBV_WC_SEND, IBV_WC_SEND,
	};
	char text[] = "inline";

	couple(&a, &b, IBV_QPT_RC, ALL_SEND_OPS);
	for (int i = 0; i < 3; i++)
		post_recv(&b, i, 80 + 16 * i, 16);
	uint64_t target = (uintptr_t)b.words;
	a.words[0] = 40;
	struct ibv_qp_ex *qp = begin(&a);
	ibv_wr_rdma_write(qp, b.mr->rkey, target), set_word(qp, &a, 0);
	ibv_wr_atomic_fetch_add(qp, b.mr->rkey, target, 2), set_word(qp, &a, 1);
	ibv_wr_atomic_cmp_swp(qp, b.mr->rkey, target, 42, 99), set_word(qp, &a, 2);
	ibv_wr_rdma_read(qp, b.mr->rkey, target), set_word(qp, &a, 3);
	ibv_wr_rdma_write_imm(qp, b.mr->rkey, target + 8, 77), set_word(qp, &a, 0);
	ibv_wr_send_imm(qp, 78), qp->wr_id++;
	ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){ { text + 2, 4 }, { text, 2 } });
	text[0] = 'x'; // it has been copied
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ span(&a, 0, 8), span(&a, 0, 8) });
	OK(ibv_wr_complete(qp));

	for (uint64_t i = 0; i < sizeof(done) / sizeof(*done); i++)
		CHECK(success(&a, done[i]).wr_id == i);
	CHECK(success(&b, IBV_WC_RECV_RDMA_WITH_IMM).imm_data == 77 && success(&b, IBV_WC_RECV).imm_data == 78);
	CHECK(success(&b, IBV_WC_RECV).byte_len == 16 && b.words[15] == 40 && !strcmp(b.bytes + 96, "linein"));
	CHECK(a.words[1] == 40 && a.words[2] == 42 && a.words[3] == 99 && b.words[1] == 40);

	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind_info info = { a.mr, (uintptr_t)a.bytes, 8, IBV_ACCESS_REMOTE_WRITE };
	CHECK(mw);
	post_recv(&a, 0, 0, 0);
	ibv_wr_bind_mw(begin(&a), mw, mw->rkey ^ 1, &info);
	ibv_wr_local_inv(qp, mw->rkey ^ 1);
	ibv_wr_bind_mw(qp, mw, mw->rkey ^ 2, &info);
	OK(ibv_wr_complete(qp));
	success(&a, IBV_WC_BIND_MW), success(&a, IBV_WC_LOCAL_INV), success(&a, IBV_WC_BIND_MW);
	ibv_wr_send_inv(qp = begin(&b), mw->rkey ^ 2);
	OK(ibv_wr_complete(qp));
	CHECK(success(&a, IBV_WC_RECV).invalidated_rkey == (mw->rkey ^ 2));
}

// Each batch starts with a good Send, which must not leave.
CASE(wr_batch_is_all_or_nothing)
{
	couple(&a, &b, IBV_QPT_RC, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE);
	for (int fault = 0; fault < 6; fault++) {
		struct ibv_qp_ex *qp = begin(&a);

		ibv_wr_send(qp), ibv_wr_send(qp);
		switch (fault) {
		case 0: ibv_wr_abort(qp); continue;
		case 1: ibv_wr_set_inline_data(qp, a.bytes, 65); break;
		case 2: ibv_wr_set_sge_list(qp, 3, (struct ibv_sge[3]){ 0 }); break;
		case 3: ibv_wr_send_imm(qp, 0); break;
		case 4: ibv_wr_set_ud_addr(qp, NULL, 0, 0); break;
		case 5: for (int i = 0; i < DEPTH; i++) ibv_wr_send(qp);
		}
		CHECK(ibv_wr_complete(qp) == (fault == 5 ? ENOMEM : EINVAL));
	}
	struct ibv_qp_ex *qp = begin(&a);
	for (int i = 0; i < DEPTH - 1; i++)
		ibv_wr_rdma_write(qp, 0, 0);
	OK(ibv_wr_complete(qp));
	ibv_wr_send(begin(&a)), ibv_wr_send(qp);
	CHECK(ibv_wr_complete(qp) == ENOMEM);
	for (int i = 0; i < DEPTH - 1; i++)
		success(&a, IBV_WC_RDMA_WRITE);
	ping(&a, &b);
}

CASE(wr_datagram)
{
	couple(&a, &b, IBV_QPT_UD, IBV_QP_EX_WITH_SEND);
	struct ibv_ah_attr way = route(3);
	struct ibv_qp_ex *qp = begin(&a);
	post_recv(&b, 0, 0, GRH + 8);
	ibv_wr_send(qp);
	ibv_wr_set_ud_addr(qp, ibv_create_ah(pd, &way), b.qp->qp_num, QKEY);
	ibv_wr_set_inline_data(qp, "far", 4);
	OK(ibv_wr_complete(qp));
	CHECK(success(&b, IBV_WC_RECV).src_qp == a.qp->qp_num && !strcmp(b.bytes + GRH, "far"));

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UD, .pd = pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
	FAILS(ibv_create_qp_ex(context, &attr), NULL, EOPNOTSUPP);
	make(&b, IBV_QPT_UD, 0);
	FAILS(ibv_qp_to_qp_ex(b.qp), NULL, EOPNOTSUPP);
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_sec * 1000000000ull + values.raw_clock.tv_nsec;
}

CASE(extended_cq)
{
	enum { N = 40 };
	struct ibv_cq_init_attr_ex init = {
		.cqe = DEPTH, .cq_context = &b,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_device_attr_ex device;
	struct ibv_poll_cq_attr plain = { 0 };
	uint64_t times[N + 1];

	open_device();
	CHECK(!ibv_query_device_ex(context, NULL, &device) && device.hca_core_clock == 1000000 && device.completion_timestamp_mask);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &init);
	CHECK(cq && cq->cq_context == &b && ibv_start_poll(cq, &plain) == ENOENT);
	b.cq = ibv_cq_ex_to_cq(cq);
	couple(&a, &b, IBV_QPT_RC, 0);
	for (int i = 0; i < N; i++) {
		times[i] = device_clock();
		post_recv(&b, i, 0, N);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 2 * i }, 0, i);
		success(&a, IBV_WC_SEND);
	}
	times[N] = device_clock();

	// The two ways to poll take turns, and keep the order.
	for (uint32_t i = 0; i < N;) {
		OK(ibv_start_poll(cq, &plain));
		do {
			CHECK(cq->wr_id == i && !cq->status && ibv_wc_read_opcode(cq) == IBV_WC_RECV && ibv_wc_read_byte_len(cq) == i);
			CHECK(ibv_wc_read_imm_data(cq) == 2 * i && ibv_wc_read_wc_flags(cq) == IBV_WC_WITH_IMM);
			CHECK(ibv_wc_read_qp_num(cq) == b.qp->qp_num);
			// It is the time of the completion, and not of the poll.
			CHECK(ibv_wc_read_completion_ts(cq) >= times[i] && ibv_wc_read_completion_ts(cq) <= times[i + 1]);
			CHECK(labs((long)(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000) - time(NULL)) < 600);
		} while (++i % 4 != 3 && !ibv_next_poll(cq));
		ibv_end_poll(cq);
		CHECK(completion(&b).wr_id == i++);
	}
	CHECK(ibv_start_poll(cq, &plain) == ENOENT && !ibv_destroy_qp(b.qp) && !ibv_destroy_cq(b.cq));
}
