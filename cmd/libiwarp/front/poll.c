// Polling, and extended CQs. Those take several completions from the engine at a time,
// and hand them out one by one.

#include <sched.h>

#include "front.h"

// A peer that shares this CPU must get to run. The interval is longer than a
// round trip, so that one on another CPU is not kept waiting.
#define POLLS_PER_YIELD 64

// fetch gives a count, or a negative errno. times may be NULL.
static int fetch(struct ibv_cq *cq, int max, struct ibv_wc *wc, uint64_t *times)
{
	PER_THREAD unsigned empty;

	// Not after the poll, whose answer would then be stale: a program could learn
	// of a disconnection and not of the message before it.
	if (++empty % POLLS_PER_YIELD == 0)
		sched_yield();
	int n = 0, err = CALL(goPollCQ, cq, max, wc, times, &n);
	if (n)
		empty = 0;
	return n ? n : -err;
}

int poll_cq(struct ibv_cq *base, int max, struct ibv_wc *wc)
{
	struct iwarp_cq *cq = (void *)base;
	int n = 0;

	if (!cq->ex.start_poll)
		return fetch(base, max, wc, NULL);
	pthread_mutex_lock(&cq->lock);
	while (n < max && cq->next < cq->count)
		wc[n++] = cq->wcs[cq->next++];
	if (!n)
		n = fetch(base, max, wc, NULL);
	pthread_mutex_unlock(&cq->lock);
	return n;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct iwarp_cq *cq = (void *)ex;

	if (cq->next == cq->count) {
		int n = fetch((void *)ex, IWARP_CQ_BATCH, cq->wcs, cq->times);
		if (n <= 0)
			return n ? -n : ENOENT;
		cq->next = 0;
		cq->count = n;
	}
	cq->current = cq->next++;
	ex->wr_id = cq->wcs[cq->current].wr_id;
	ex->status = cq->wcs[cq->current].status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&((struct iwarp_cq *)ex)->lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return EINVAL;
	pthread_mutex_lock(&((struct iwarp_cq *)ex)->lock);
	int err = next_poll(ex);
	if (err)
		end_poll(ex);
	return err;
}

#define FIELDS(X) \
	X(enum ibv_wc_opcode, opcode) X(uint32_t, vendor_err) X(uint32_t, byte_len) X(__be32, imm_data) X(uint32_t, qp_num) \
	X(uint32_t, src_qp) X(unsigned, wc_flags) X(uint32_t, slid) X(uint8_t, sl) X(uint8_t, dlid_path_bits)

#define X(type, name) \
	static type read_##name(struct ibv_cq_ex *ex) { struct iwarp_cq *cq = (void *)ex; return cq->wcs[cq->current].name; }
FIELDS(X)
#undef X

// The device's clock counts nanoseconds from 1970, so it serves as the wall clock too.
static uint64_t read_time(struct ibv_cq_ex *ex)
{
	struct iwarp_cq *cq = (void *)ex;

	return cq->times[cq->current];
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *ex = MAKE(struct ibv_cq_ex *, goCreateExtendedCQ, context, attr);

	if (!ex)
		return NULL;
	pthread_mutex_init(&((struct iwarp_cq *)ex)->lock, NULL);
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_completion_ts = ex->read_completion_wallclock_ns = read_time;
#define X(type, name) ex->read_##name = read_##name;
	FIELDS(X)
#undef X
	return ex;
}
