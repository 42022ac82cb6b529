// Cases for windows, and for changing regions and queues.

#include "number.h"

static struct end a, b, c, d;

static void rejoin(struct end *x, struct end *y)
{
	CHECK(!set_state(x, IBV_QPS_RESET) && !set_state(y, IBV_QPS_RESET));
	join(x, y);
}

static void bind_type_1(struct end *e, struct ibv_mw *mw, struct ibv_mr *mr, uint64_t *word)
{
	struct ibv_mw_bind request = { 6, IBV_SEND_SIGNALED, { mr, (uintptr_t)word, word ? 8 : 0, IBV_ACCESS_REMOTE_WRITE } };

	OK(ibv_bind_mw(e->qp, mw, &request));
	CHECK(success(e, IBV_WC_BIND_MW).wr_id == 6);
}

CASE(window_of_type_1)
{
	couple(&a, &b, IBV_QPT_RC, 0);
	couple(&c, &d, IBV_QPT_RC, 0);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	CHECK(mw);
	bind_type_1(&d, mw, b.mr, &b.words[1]);
	OK(ibv_destroy_qp(d.qp));
	a.words[0] = 5;
	CHECK(!write_word(&a, (uintptr_t)&b.words[1], mw->rkey) && b.words[1] == 5 && ibv_dereg_mr(b.mr) == EBUSY);

	uint32_t old = mw->rkey;
	bind_type_1(&b, mw, b.mr, &b.words[1]);
	CHECK(mw->rkey != old && !write_word(&a, (uintptr_t)&b.words[1], mw->rkey));
	CHECK(write_word(&a, (uintptr_t)&b.words[1], old) == IBV_WC_REM_ACCESS_ERR);
	rejoin(&a, &b);
	old = mw->rkey;
	bind_type_1(&b, mw, NULL, NULL);
	CHECK(write_word(&a, (uintptr_t)&b.words[1], old) == IBV_WC_REM_ACCESS_ERR && !ibv_dereg_mr(b.mr));
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, ibv_inc_rkey(mw->rkey), { a.mr, (uintptr_t)a.bytes, 8, 0 } } };
	CHECK(ibv_post_send(a.qp, &wr, &(struct ibv_send_wr *){ 0 }) == EINVAL && !ibv_dealloc_mw(mw));
}

CASE(zero_based_window)
{
	couple(&a, &b, IBV_QPT_RC, 0);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	CHECK(mw);
	uint32_t key = mw->rkey ^ 0xa5;
	post(&b, (struct ibv_send_wr){
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { mw, key, { b.mr, (uintptr_t)&b.words[4], 16, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED } },
	}, 0, 0);
	success(&b, IBV_WC_BIND_MW);
	a.words[0] = 5;
	CHECK(!write_word(&a, 8, key) && b.words[5] == 5 && write_word(&a, 16, key) == IBV_WC_REM_ACCESS_ERR);
}

CASE(reregistration)
{
	couple(&a, &b, IBV_QPT_RC, 0);
	struct ibv_pd *other = ibv_alloc_pd(context);
	uint32_t key = b.mr->rkey;
	a.words[0] = 5;

	FAILS(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)8, 8, 0), IBV_REREG_MR_ERR_INPUT, EFAULT);
	OK(write_word(&a, (uintptr_t)b.bytes, key));
	OK(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, c.bytes, 8, 0));
	CHECK(b.mr->addr == c.bytes && b.mr->length == 8 && !write_word(&a, (uintptr_t)c.bytes, key) && c.words[0] == 5);

	OK(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	CHECK(b.mr->pd == other && write_word(&a, (uintptr_t)c.bytes, key) == IBV_WC_REM_ACCESS_ERR);
	rejoin(&a, &b);
	OK(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, pd, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
	CHECK(write_word(&a, (uintptr_t)c.bytes, key) == IBV_WC_REM_ACCESS_ERR && !ibv_dealloc_pd(other) && !ibv_dereg_mr(b.mr));
}

CASE(resizing)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 2, .max_sge = 1 } };
	struct ibv_srq_attr attr = { .max_wr = 1 };

	open_device();
	CHECK((b.srq = ibv_create_srq(pd, &init)) && (b.cq = ibv_create_cq(context, 1, NULL, NULL, 0)));
	couple(&a, &b, IBV_QPT_RC, 0);
	ping(&a, &b);
	post_recv(&b, 0, 0, 8), post_recv(&b, 1, 8, 8);
	CHECK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR) == EINVAL);
	attr = (struct ibv_srq_attr){ .max_wr = 5, .srq_limit = 4 };
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
	CHECK(!ibv_query_srq(b.srq, &attr) && attr.max_wr == 5 && attr.srq_limit == 4);
	for (int i = 2; i < 5; i++)
		post_recv(&b, i, 8 * i, 8);
	for (int i = 0; i < 5; i++) {
		CHECK(!ibv_resize_cq(b.cq, i + 1) && b.cq->cqe == i + 1);
		a.words[0] = 10 + i;
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
		success(&a, IBV_WC_SEND);
	}
	CHECK(ibv_resize_cq(b.cq, 4) == EINVAL && b.cq->cqe == 5);
	for (uint64_t i = 0; i < 5; i++)
		CHECK(success(&b, IBV_WC_RECV).wr_id == i && b.words[i] == 10 + i);
}
