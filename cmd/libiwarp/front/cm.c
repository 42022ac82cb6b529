// The calls of librdmacm.

#include <rdma/rdma_verbs.h>

#include "front.h"

#define PRIVATE(id) ((struct iwarp_id *)(id))

EXPORT struct ibv_context **rdma_get_devices(int *count)
{
	struct ibv_context **list = NULL;
	int n = 0;

	CALL(goCMDevices, &list, &n);
	if (count)
		*count = n;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	return MAKE(struct rdma_event_channel *, goCreateEventChannel);
}

EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	CALL(goDestroyEventChannel, channel);
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return channel && event ? TAKE(&channel->fd, goTakeCMEvent, channel, event) : fail(EINVAL);
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	return SYSCALL(goAckCMEvent, event);
}

static void drop_event(struct rdma_cm_id *id)
{
	if (id && id->event) {
		rdma_ack_cm_event(id->event);
		id->event = NULL;
	}
}

// complete waits for the outcome of a call on a synchronous id.
static int complete(struct rdma_cm_id *id)
{
	if (!PRIVATE(id)->sync)
		return 0;
	drop_event(id);
	if (rdma_get_cm_event(id->channel, &id->event))
		return -1;
	if (id->event->event == RDMA_CM_EVENT_REJECTED)
		return fail(ECONNREFUSED);
	return id->event->status ? fail(abs(id->event->status)) : 0;
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			  enum rdma_port_space space)
{
	return SYSCALL(goCreateID, channel, context, space, id);
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	drop_event(id);
	return SYSCALL(goDestroyID, id);
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	drop_event(id);
	return SYSCALL(goMigrateID, id, channel);
}

EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
	return SYSCALL(goSetOption, id, level, name, value, size);
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return SYSCALL(goBindAddr, id, addr);
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src, struct sockaddr *dst, int timeout_ms)
{
	(void)timeout_ms; // the routing table answers at once
	return CALL(goResolveAddr, id, src, dst) ? -1 : complete(id);
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	(void)timeout_ms;
	return CALL(goResolveRoute, id) ? -1 : complete(id);
}

// The port has the same place in both address families.
EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}

EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return SYSCALL(goCMCreateQP, id, pd, attr);
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (check_qp_attr(attr) || rdma_create_qp(id, attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL, (void *)attr))
		return -1;
	int err = extend_qp(id->qp, attr);
	if (!err)
		return 0;
	rdma_destroy_qp(id);
	return fail(err);
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq && !ibv_destroy_cq(*cq))
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	if (id->send_cq == id->recv_cq) { // as rsocket has them
		id->send_cq = NULL;
		id->send_cq_channel = NULL;
	}
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	return SYSCALL(goCMCreateSRQ, id, pd, attr);
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (attr->comp_mask & ~(IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE) ||
	    (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type != IBV_SRQT_BASIC))
		return fail(UNSUPPORTED("rdma_create_srq_ex with extended attributes"));
	return rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL, (void *)attr);
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	return SYSCALL(goInitQPAttr, id, attr, mask);
}

EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return SYSCALL(goListen, id, backlog);
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return CALL(goConnect, id, param) ? -1 : complete(id);
}

EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	return SYSCALL(goEstablish, id);
}

EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return SYSCALL(goNotify, id, event);
}

EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	if (CALL(goAccept, id, param))
		return -1;
	if (id->ps != RDMA_PS_UDP)
		return complete(id);
	drop_event(id); // giving out an address raises no other
	return 0;
}

EXPORT int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length)
{
	if (CALL(goReject, id, (void *)data, length))
		return -1;
	drop_event(id);
	return 0;
}

EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	int event_due = 0;

	if (CALL(goDisconnect, id, &event_due))
		return -1;
	return event_due ? complete(id) : 0;
}

EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *group, void *context)
{
	return CALL(goJoinMulticast, id, group, 0, context) ? -1 : complete(id);
}

EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	const uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (attr && attr->comp_mask & ~both)
		return fail(UNSUPPORTED("rdma_join_multicast_ex with more than an address and flags"));
	if (!attr || attr->comp_mask != both || attr->join_flags > RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER)
		return fail(EINVAL);
	int send_only = attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
	return CALL(goJoinMulticast, id, attr->addr, send_only, context) ? -1 : complete(id);
}

EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *group)
{
	return SYSCALL(goLeaveMulticast, id, group);
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

static int abandon(struct rdma_cm_id *id)
{
	int err = errno;

	rdma_destroy_ep(id);
	return fail(err);
}

EXPORT int rdma_create_ep(struct rdma_cm_id **out, struct rdma_addrinfo *info, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *attr)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, info->ai_port_space))
		return -1;
	if (attr)
		attr->qp_type = info->ai_qp_type;
	if (info->ai_flags & RAI_PASSIVE) {
		if (rdma_bind_addr(id, info->ai_src_addr))
			return abandon(id);
		PRIVATE(id)->pd = pd;
		PRIVATE(id)->makes_qp = attr != NULL;
		if (attr)
			PRIVATE(id)->qp_attr = *attr;
	} else if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, 0) || rdma_resolve_route(id, 0) ||
		   (attr && rdma_create_qp(id, pd, attr))) {
		return abandon(id);
	}
	*out = id;
	return 0;
}

EXPORT int rdma_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **out)
{
	struct ibv_qp_init_attr attr = PRIVATE(listener)->qp_attr;
	struct rdma_cm_event *event;

	if (!PRIVATE(listener)->sync)
		return fail(EINVAL);
	if (rdma_get_cm_event(listener->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		rdma_ack_cm_event(event);
		return fail(EINVAL);
	}
	struct rdma_cm_id *id = event->id;
	id->event = event;
	if (PRIVATE(listener)->makes_qp && rdma_create_qp(id, PRIVATE(listener)->pd, &attr))
		return abandon(id);
	*out = id;
	return 0;
}
