// The calls that the header of libibverbs makes inline, through a context.

#include "front.h"

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return CALL(goArmCQ, cq, solicited_only);
}

// The engine moves wr to the first request that it did not take.
#define POST(name, queue, wr, bad) ({ \
	int err_ = CALL(name, queue, &wr); \
	if (err_ && bad) \
		*bad = wr; \
	err_; \
})

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return POST(goPostSend, qp, wr, bad);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return POST(goPostRecv, qp, wr, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return POST(goPostSRQRecv, srq, wr, bad);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return MAKE(struct ibv_mw *, goAllocMW, pd, type);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *request)
{
	uint32_t key = ibv_inc_rkey(mw->rkey);
	int err = CALL(goBindMW, qp, mw, request, key);

	if (!err)
		mw->rkey = key;
	return err;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return CALL(goDeallocMW, mw);
}

// The caller's struct may be shorter or longer than ours.
static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex ours = { .completion_timestamp_mask = UINT64_MAX, .hca_core_clock = 1000000 }; // in kHz

	if ((input && input->comp_mask) || size < sizeof(ours.orig_attr))
		return errno = EINVAL;
	int err = ibv_query_device(context, &ours.orig_attr);
	if (err)
		return err;
	ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags;
	ours.phys_port_cnt_ex = ours.orig_attr.phys_port_cnt;
	memcpy(memset(attr, 0, size), &ours, MIN(size, sizeof(ours)));
	return 0;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	return CALL(goQueryClock, context, values);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad)
{
	(void)srq;
	*bad = op;
	return UNSUPPORTED("ibv_post_srq_ops");
}

// The header would refuse these by itself, but without a word. To implement one,
// take it from its list and name the function in the template.
#define NO_OBJECT(X) \
	X(alloc_dm) X(alloc_null_mr) X(alloc_parent_domain) X(alloc_td) X(create_counters) \
	X(create_flow_action_esp) X(create_rwq_ind_table) X(create_srq_ex) X(create_wq) X(open_qp) X(open_xrcd) \
	X(reg_dm_mr)
#define NO_ACTION(X) X(advise_mr) X(get_srq_num) X(modify_cq) X(modify_qp_rate_limit)

#define X(name) static void *no_##name(void) { UNSUPPORTED("ibv_" #name); return NULL; }
NO_OBJECT(X) X(create_flow)
#undef X
#define X(name) static int no_##name(void) { return UNSUPPORTED("ibv_" #name); }
NO_ACTION(X)
#undef X

#define NO(name) .name = (void *)no_##name,

struct verbs_context context_template = {
	NO_OBJECT(NO)
	NO_ACTION(NO)
	.ibv_create_flow = (void *)no_create_flow,
	.create_qp_ex = create_qp_ex,
	.create_cq_ex = create_cq_ex,
	.query_device_ex = query_device_ex,
	.query_rt_values = query_rt_values,
	.post_srq_ops = post_srq_ops,
	.sz = sizeof(struct iwarp_context),
	.context = {
		.ops = {
			.bind_mw = bind_mw,
			.alloc_mw = alloc_mw,
			.dealloc_mw = dealloc_mw,
			.poll_cq = poll_cq,
			.req_notify_cq = req_notify_cq,
			.post_send = post_send,
			.post_recv = post_recv,
			.post_srq_recv = post_srq_recv,
		},
		.cmd_fd = -1,
		.num_comp_vectors = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	},
};
