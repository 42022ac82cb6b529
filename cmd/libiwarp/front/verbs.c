// The calls that libibverbs exports.

#include "front.h"

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = NULL;
	int n = 0;

	CALL(goDevices, &list, &n);
	if (count)
		*count = n;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	int index = -1;

	CALL(goDeviceIdentity, device, &index, &(__be64){ 0 });
	return index;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	__be64 guid = 0;

	CALL(goDeviceIdentity, device, &(int){ 0 }, &guid);
	return guid;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return MAKE(struct ibv_context *, goOpenDevice, device);
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	return SYSCALL(goCloseDevice, context);
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	return CALL(goQueryDevice, context, attr);
}

// The exported call is for old programs, whose struct ends with the flags.
EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	struct ibv_port_attr full;
	int err = CALL(goQueryPort, context, port, &full);

	if (!err)
		memcpy(attr, &full, offsetof(struct ibv_port_attr, flags) + 1);
	return err;
}

EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	return CALL(goQueryPortSpeed, context, port, speed);
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
			     uint32_t flags, size_t size)
{
	if (flags || size < sizeof(*entry))
		return errno = EINVAL;
	return CALL(goQueryGID, context, port, index, entry);
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max,
				    uint32_t flags, size_t size)
{
	int count = 0, err = flags || size < sizeof(*entries) ? EINVAL : CALL(goQueryGIDTable, context, entries, max, size, &count);

	return err ? -(errno = err) : count;
}

// The older calls give zeros for an empty entry.
static int gid_or_zero(struct ibv_context *context, uint8_t port, unsigned index, struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){ 0 };
	return SYSCALL(goQueryGID, context, port, index, entry) && errno != ENODATA ? -1 : 0;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (gid_or_zero(context, port, index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

// Private to rdma-core, whose ibv_devinfo calls it. The type is 1 for RoCE v2, and otherwise 0.
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	struct ibv_gid_entry entry;

	if (gid_or_zero(context, port, index, &entry))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	return SYSCALL(goQueryPKey, context, port, index, pkey);
}

// The table has one entry.
EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	__be16 only;

	if (ibv_query_pkey(context, port, 0, &only))
		return -1;
	return pkey == only ? 0 : fail(ENOENT);
}

// No page is pinned, so a fork cannot take one from under a region.
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return TAKE(&context->async_fd, goTakeAsyncEvent, context, event);
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	TRY(goAck, event->element.qp, 1); // or its CQ or SRQ; a port's number names no object
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return MAKE(struct ibv_pd *, goAllocPD, context);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return CALL(goDeallocPD, pd);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	return MAKE(struct ibv_mr *, goRegMR, pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int changes, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	int lost = 0;

	if (!CALL(goReregMR, mr, changes, pd, addr, length, access, &lost))
		return 0;
	return lost ? IBV_REREG_MR_ERR_CMD : IBV_REREG_MR_ERR_INPUT;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return CALL(goDeregMR, mr);
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return MAKE(struct ibv_comp_channel *, goCreateCompChannel, context);
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return CALL(goDestroyCompChannel, channel);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	if (TAKE(&channel->fd, goTakeCQEvent, channel, cq))
		return -1;
	*cq_context = (*cq)->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	CALL(goAck, cq, count);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
				    struct ibv_comp_channel *channel, int vector)
{
	return MAKE(struct ibv_cq *, goCreateCQ, context, depth, cq_context, channel, vector);
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int depth)
{
	return CALL(goResizeCQ, cq, depth);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return CALL(goDestroyCQ, cq);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	return MAKE(struct ibv_srq *, goCreateSRQ, pd, attr);
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return CALL(goModifySRQ, srq, attr, mask);
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return CALL(goQuerySRQ, srq, attr);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return CALL(goDestroySRQ, srq);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return MAKE(struct ibv_qp *, goCreateQP, pd, attr);
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return CALL(goModifyQP, qp, attr, mask);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	(void)mask; // a hint of the least to fill in
	return CALL(goQueryQP, qp, attr, init);
}

// Only a Write's last byte is sure to be placed last.
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op, (void)flags;
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return CALL(goDestroyQP, qp);
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return MAKE(struct ibv_ah *, goCreateAH, pd, attr);
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
			       struct ibv_ah_attr *attr)
{
	return SYSCALL(goInitAHFromWC, context, port, wc, grh, attr);
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd ? pd->context : NULL, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return CALL(goDestroyAH, ah);
}

// A group is known by its GID alone.
EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	(void)lid;
	return CALL(goAttachMulticast, qp, (union ibv_gid *)group);
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	(void)lid;
	return CALL(goDetachMulticast, qp, (union ibv_gid *)group);
}
