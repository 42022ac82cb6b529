// What cgo cannot reach by itself: unions, macros and inline verbs.
//
// The calls of the data path take C addresses as integers, since cgo checks
// every pointer argument at run time. They cross once for each batch.

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

// A send_request is an ibv_send_wr without its unions.
struct send_request {
	uint64_t id, remote_addr, compare_add, swap;
	uintptr_t ah; // for a datagram, with the next two
	uint32_t remote_qpn, remote_qkey;
	uint32_t opcode, flags, rkey, imm;
	int num_sge;
};

struct recv_request {
	uint64_t id;
	int num_sge;
};

enum { BATCH = 32 };

// A batch is the scratch space of one queue. The requests' elements follow it, packed.
struct send_batch {
	struct ibv_qp *qp;
	struct send_request requests[BATCH];
	struct ibv_mw *mw; // a bind travels alone
	struct ibv_mw_bind_info bind;
};

struct recv_batch {
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct recv_request requests[BATCH];
};

struct posted {
	int taken, err;
};

// verb_errno gives a verb's own code. Providers return it with either sign, and old ones return -1.
static inline int verb_errno(int rc)
{
	if (rc == -1)
		return errno ? errno : EIO;
	return rc < 0 ? -rc : rc;
}

static inline struct posted post_send(uintptr_t batch, int n)
{
	struct send_batch *b = (struct send_batch *)batch;
	struct ibv_sge *sge = (struct ibv_sge *)(b + 1);
	struct ibv_sge none = {0}; // cxgb4 reads the first length of an empty list too
	struct ibv_send_wr wrs[BATCH], *bad = NULL;

	for (int i = 0; i < n; i++) {
		const struct send_request *r = &b->requests[i];
		struct ibv_send_wr *wr = &wrs[i];

		wr->wr_id = r->id;
		wr->next = i + 1 < n ? wr + 1 : NULL;
		wr->sg_list = r->num_sge ? sge : &none;
		wr->num_sge = r->num_sge;
		wr->opcode = r->opcode;
		wr->send_flags = r->flags;
		wr->imm_data = htonl(r->imm);
		wr->wr.atomic.remote_addr = r->remote_addr;
		wr->wr.atomic.compare_add = r->compare_add;
		wr->wr.atomic.swap = r->swap;
		wr->wr.atomic.rkey = r->rkey;
		wr->qp_type.xrc.remote_srqn = 0;
		sge += r->num_sge;
		switch (r->opcode) {
		case IBV_WR_ATOMIC_FETCH_AND_ADD:
		case IBV_WR_ATOMIC_CMP_AND_SWP:
			break;
		case IBV_WR_BIND_MW:
			wr->bind_mw.mw = b->mw;
			wr->bind_mw.rkey = r->rkey;
			wr->bind_mw.bind_info = b->bind;
			break;
		case IBV_WR_SEND_WITH_INV:
		case IBV_WR_LOCAL_INV:
			wr->invalidate_rkey = r->rkey;
			// fall through: siw's provider looks for the key in the other place
		default:
			wr->wr.rdma.rkey = r->rkey;
		}
		if (r->ah) {
			wr->wr.ud.ah = (struct ibv_ah *)r->ah;
			wr->wr.ud.remote_qpn = r->remote_qpn;
			wr->wr.ud.remote_qkey = r->remote_qkey;
		}
	}
	errno = 0;
	int err = verb_errno(ibv_post_send(b->qp, wrs, &bad));
	return (struct posted){err && bad ? bad - wrs : n, err};
}

static inline struct posted post_recv(uintptr_t batch, int n)
{
	struct recv_batch *b = (struct recv_batch *)batch;
	struct ibv_sge *sge = (struct ibv_sge *)(b + 1);
	struct ibv_recv_wr wrs[BATCH], *bad = wrs;

	for (int i = 0; i < n; i++) {
		wrs[i] = (struct ibv_recv_wr){b->requests[i].id, i + 1 < n ? &wrs[i + 1] : NULL, sge, b->requests[i].num_sge};
		sge += b->requests[i].num_sge;
	}
	errno = 0;
	int err = verb_errno(b->srq ? ibv_post_srq_recv(b->srq, wrs, &bad) : ibv_post_recv(b->qp, wrs, &bad));
	return (struct posted){err && bad ? bad - wrs : n, err};
}

static inline int poll_cq(uintptr_t cq, uintptr_t wcs, int n)
{
	return ibv_poll_cq((struct ibv_cq *)cq, n, (struct ibv_wc *)wcs);
}

static inline int arm_cq(uintptr_t cq, int solicited_only)
{
	errno = 0;
	return verb_errno(ibv_req_notify_cq((struct ibv_cq *)cq, solicited_only));
}

// next_cq_event returns the CQ that fired, with the event acknowledged, or 0 if none has.
static inline uintptr_t next_cq_event(uintptr_t channel)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event((struct ibv_comp_channel *)channel, &cq, &context))
		return 0;
	ibv_ack_cq_events(cq, 1);
	return (uintptr_t)cq;
}

struct async_event {
	int ok, type, port;
	uintptr_t object;
};

// next_async_event returns an event that has been acknowledged.
static inline struct async_event next_async_event(struct ibv_context *context)
{
	struct ibv_async_event e = {0};

	if (ibv_get_async_event(context, &e))
		return (struct async_event){0};
	ibv_ack_async_event(&e);
	return (struct async_event){1, e.event_type, e.element.port_num, (uintptr_t)e.element.qp};
}

static inline struct ibv_mr *reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, unsigned int access)
{
	return ibv_reg_mr(pd, (void *)addr, length, access);
}

static inline int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	return ibv_query_port(context, port, attr);
}

static inline struct rdma_conn_param *event_param(struct rdma_cm_event *event)
{
	return &event->param.conn;
}

// establish connects or accepts. siw does TCP's part within the call, which a signal would leave half done.
static inline int establish(struct rdma_cm_id *id, struct rdma_conn_param param, const void *data, int accept)
{
	sigset_t all, old;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &old);
	param.private_data = data;
	errno = 0;
	int err = verb_errno(accept ? rdma_accept(id, &param) : rdma_connect(id, &param));
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err;
}
