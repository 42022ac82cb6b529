// The ibv_wr calls. They gather requests here, and ibv_wr_complete hands them to the
// engine, which checks them. So a batch costs one call into Go.

#include "front.h"

struct iwarp_batch {
	pthread_mutex_t lock; // from ibv_wr_start to the batch's end
	struct ibv_qp_cap cap;
	uint32_t count;
	int err;
	// Each request has a slot, and one more takes what does not fit.
	struct ibv_send_wr *last;
	struct ibv_sge *sges;
	char *data;
	struct ibv_send_wr wrs[];
};

static struct iwarp_batch *batch_of(struct ibv_qp_ex *qp)
{
	return ((struct iwarp_qp *)qp)->batch;
}

static struct ibv_send_wr *add(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
	struct iwarp_batch *b = batch_of(qp);
	size_t slot = b->count;

	if (slot < b->cap.max_send_wr)
		b->count++;
	else
		b->err = ENOMEM;
	b->last = &b->wrs[slot];
	*b->last = (struct ibv_send_wr){
		.wr_id = qp->wr_id,
		.opcode = opcode,
		.send_flags = qp->wr_flags & ~IBV_SEND_INLINE, // the call that sets the data decides that
		.sg_list = &b->sges[slot * b->cap.max_send_sge],
	};
	return b->last;
}

// current is the request that a setter is for.
static struct ibv_send_wr *current(struct ibv_qp_ex *qp)
{
	struct iwarp_batch *b = batch_of(qp);

	if (b->count)
		return b->last;
	b->err = EINVAL;
	return add(qp, IBV_WR_SEND);
}

static struct ibv_send_wr *add_rdma(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t addr)
{
	struct ibv_send_wr *wr = add(qp, opcode);

	wr->wr.rdma.rkey = rkey;
	wr->wr.rdma.remote_addr = addr;
	return wr;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	struct ibv_send_wr *wr = add(qp, IBV_WR_ATOMIC_CMP_AND_SWP);

	wr->wr.atomic = (__typeof__(wr->wr.atomic)){ addr, compare, swap, rkey };
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t amount)
{
	struct ibv_send_wr *wr = add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD);

	wr->wr.atomic = (__typeof__(wr->wr.atomic)){ addr, amount, 0, rkey };
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = add(qp, IBV_WR_BIND_MW);

	wr->bind_mw = (__typeof__(wr->bind_mw)){ mw, rkey, *info };
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	add(qp, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	add_rdma(qp, IBV_WR_RDMA_READ, rkey, addr);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	add_rdma(qp, IBV_WR_RDMA_WRITE, rkey, addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, __be32 imm)
{
	add_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr)->imm_data = imm;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	add(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm)
{
	add(qp, IBV_WR_SEND_WITH_IMM)->imm_data = imm;
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	add(qp, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct ibv_send_wr *wr = current(qp);

	if (qp->qp_base.qp_type != IBV_QPT_UD)
		batch_of(qp)->err = EINVAL;
	wr->wr.ud = (__typeof__(wr->wr.ud)){ ah, qpn, qkey };
}

// Of data or a list that is too long only the length is kept, which the engine refuses.
static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *bufs)
{
	struct iwarp_batch *b = batch_of(qp);
	struct ibv_send_wr *wr = current(qp);
	char *data = b->data + (wr - b->wrs) * b->cap.max_inline_data;
	uint64_t length = 0;

	for (size_t i = 0; i < count && length <= b->cap.max_inline_data; i++) {
		if (bufs[i].length <= b->cap.max_inline_data - length)
			memcpy(data + length, bufs[i].addr, bufs[i].length);
		length += MIN(bufs[i].length, INT32_MAX);
	}
	wr->sg_list[0] = (struct ibv_sge){ .addr = (uintptr_t)data, .length = length };
	wr->num_sge = 1;
	wr->send_flags |= IBV_SEND_INLINE;
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *addr, size_t length)
{
	wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){ addr, length });
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	struct ibv_send_wr *wr = current(qp);

	if (count <= batch_of(qp)->cap.max_send_sge)
		memcpy(wr->sg_list, sges, count * sizeof(*sges));
	wr->num_sge = MIN(count, INT32_MAX);
	wr->send_flags &= ~IBV_SEND_INLINE;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){ addr, length, lkey });
}

static void wr_refused(struct ibv_qp_ex *qp)
{
	batch_of(qp)->err = UNSUPPORTED("an ibv_wr call for XRC, TSO, a flush or an atomic Write");
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct iwarp_batch *b = batch_of(qp);

	pthread_mutex_lock(&b->lock);
	b->count = b->err = 0;
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	pthread_mutex_unlock(&batch_of(qp)->lock);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct iwarp_batch *b = batch_of(qp);
	int err = b->err ? errno = b->err : CALL(goPostBatch, &qp->qp_base, b->wrs, b->count);

	wr_abort(qp);
	return err;
}

static int has_send_ops(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
}

int check_qp_attr(const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t extra = attr->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);

	if (extra && (extra != IBV_QP_INIT_ATTR_CREATE_FLAGS || attr->create_flags))
		return UNSUPPORTED("a QP with creation flags, XRC, TSO or receive hashing");
	return 0;
}

int extend_qp(struct ibv_qp *base, const struct ibv_qp_init_attr_ex *attr)
{
	struct iwarp_qp *qp = (void *)base;

	if (!has_send_ops(attr))
		return 0;
	int err = CALL(goAllowSendOps, base, attr->send_ops_flags);
	if (err)
		return err;
	size_t slots = attr->cap.max_send_wr + 1, sges = slots * attr->cap.max_send_sge;
	struct iwarp_batch *b = calloc(1, sizeof(*b) + slots * (sizeof(*b->wrs) + attr->cap.max_inline_data) + sges * sizeof(*b->sges));
	if (!b)
		return ENOMEM;
	pthread_mutex_init(&b->lock, NULL);
	b->cap = attr->cap;
	b->sges = (void *)&b->wrs[slots];
	b->data = (void *)&b->sges[sges];
	qp->batch = b;

	for (void **call = (void **)&qp->ex.wr_atomic_cmp_swp; call < (void **)&qp->batch; call++)
		*call = wr_refused;
#define SET(name) qp->ex.wr_##name = wr_##name;
	SET(atomic_cmp_swp) SET(atomic_fetch_add) SET(bind_mw) SET(local_inv) SET(rdma_read) SET(rdma_write) SET(rdma_write_imm)
	SET(send) SET(send_imm) SET(send_inv) SET(set_ud_addr) SET(set_inline_data) SET(set_inline_data_list) SET(set_sge)
	SET(set_sge_list) SET(start) SET(complete) SET(abort)
	return 0;
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	(void)context;
	if (check_qp_attr(attr))
		return NULL;
	struct ibv_qp *qp = ibv_create_qp(attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL, (void *)attr);
	int err = qp ? extend_qp(qp, attr) : 0;
	if (!err)
		return qp;
	ibv_destroy_qp(qp);
	errno = err;
	return NULL;
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	if (qp && batch_of((void *)qp))
		return (void *)qp;
	errno = EOPNOTSUPP; // without a line, since programs ask in order to find out
	return NULL;
}
