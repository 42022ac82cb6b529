//go:build ibverbs

// The calls that Go cannot export: those with a const argument, those behind a
// macro, and those that must set errno.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "_cgo_export.h"

#undef ibv_query_port
#undef ibv_reg_mr

static int with_errno(int err)
{
	errno = err;
	return err ? -1 : 0;
}

void set_ops(struct ibv_context *context)
{
	context->ops.post_send = standinPostSend;
	context->ops.post_recv = standinPostRecv;
	context->ops.poll_cq = standinPollCQ;
	context->ops.req_notify_cq = standinArmCQ;
	context->ops.alloc_mw = standinAllocMW;
	context->ops.dealloc_mw = standinDeallocMW;
}

void set_conn_param(struct rdma_cm_event *event, int initiator_depth, int responder_resources)
{
	event->param.conn.initiator_depth = initiator_depth;
	event->param.conn.responder_resources = responder_resources;
}

void set_async_event(struct ibv_async_event *event, int type, struct ibv_qp *qp)
{
	event->event_type = type;
	if (qp)
		event->element.qp = qp;
	else
		event->element.port_num = 1;
}

// With no adapter installed, the real library answers.
struct ibv_context **rdma_get_devices(int *n)
{
	struct ibv_context *context = standinContext();
	if (!context)
		return ((struct ibv_context **(*)(int *))dlsym(RTLD_NEXT, "rdma_get_devices"))(n);
	struct ibv_context **list = calloc(2, sizeof(*list));
	list[0] = context;
	*n = 1;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	if (standinContext())
		free(list);
	else
		((void (*)(struct ibv_context **))dlsym(RTLD_NEXT, "rdma_free_devices"))(list);
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return standinQueryPort((struct ibv_port_attr *)attr);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room, uint32_t flags,
			     size_t entry_size)
{
	return standinGIDs(entries, room);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return standinRegMR();
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	return standinRegMR();
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return with_errno(standinAccept(id, param));
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
	return 0;
}
