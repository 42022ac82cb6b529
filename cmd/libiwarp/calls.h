// The contract between the preloaded C library and the Go engine behind it.
#ifndef IWARP_CALLS_H
#define IWARP_CALLS_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "build.h"

// Every call returns 0, an errno, or IWARP_AGAIN, and none blocks: a thread
// that waits in Go can be neither cancelled nor interrupted.
#define IWARP_CALLS(X) \
	X(goStart, struct verbs_context *) \
	X(goExit, void) \
	X(goBeforeFork, void) \
	X(goAfterFork, void) \
	X(goSysfsRoot, char *, size_t) \
	X(goDevices, struct ibv_device ***, int *) \
	X(goDeviceIdentity, struct ibv_device *, int *, __be64 *) \
	X(goOpenDevice, struct ibv_device *, struct ibv_context **) \
	X(goCloseDevice, struct ibv_context *) \
	X(goQueryDevice, struct ibv_context *, struct ibv_device_attr *) \
	X(goQueryClock, struct ibv_context *, struct ibv_values_ex *) \
	X(goQueryPort, struct ibv_context *, uint32_t, struct ibv_port_attr *) \
	X(goQueryPortSpeed, struct ibv_context *, uint32_t, uint64_t *) \
	X(goQueryGID, struct ibv_context *, uint32_t, uint32_t, struct ibv_gid_entry *) \
	X(goQueryGIDTable, struct ibv_context *, struct ibv_gid_entry *, size_t, size_t, int *) \
	X(goQueryPKey, struct ibv_context *, uint32_t, int, __be16 *) \
	X(goTakeAsyncEvent, struct ibv_context *, struct ibv_async_event *) \
	X(goAck, void *, unsigned) \
	X(goAllocPD, struct ibv_context *, struct ibv_pd **) \
	X(goDeallocPD, struct ibv_pd *) \
	X(goRegMR, struct ibv_pd *, void *, size_t, uint64_t, unsigned, struct ibv_mr **) \
	X(goReregMR, struct ibv_mr *, int, struct ibv_pd *, void *, size_t, unsigned, int *) \
	X(goDeregMR, struct ibv_mr *) \
	X(goAllocMW, struct ibv_pd *, enum ibv_mw_type, struct ibv_mw **) \
	X(goBindMW, struct ibv_qp *, struct ibv_mw *, struct ibv_mw_bind *, uint32_t) \
	X(goDeallocMW, struct ibv_mw *) \
	X(goCreateCompChannel, struct ibv_context *, struct ibv_comp_channel **) \
	X(goDestroyCompChannel, struct ibv_comp_channel *) \
	X(goTakeCQEvent, struct ibv_comp_channel *, struct ibv_cq **) \
	X(goCreateCQ, struct ibv_context *, int, void *, struct ibv_comp_channel *, int, struct ibv_cq **) \
	X(goCreateExtendedCQ, struct ibv_context *, struct ibv_cq_init_attr_ex *, struct ibv_cq_ex **) \
	X(goResizeCQ, struct ibv_cq *, int) \
	X(goDestroyCQ, struct ibv_cq *) \
	X(goArmCQ, struct ibv_cq *, int) \
	X(goPollCQ, struct ibv_cq *, int, struct ibv_wc *, uint64_t *, int *) \
	X(goCreateSRQ, struct ibv_pd *, struct ibv_srq_init_attr *, struct ibv_srq **) \
	X(goModifySRQ, struct ibv_srq *, struct ibv_srq_attr *, int) \
	X(goQuerySRQ, struct ibv_srq *, struct ibv_srq_attr *) \
	X(goDestroySRQ, struct ibv_srq *) \
	X(goPostSRQRecv, struct ibv_srq *, struct ibv_recv_wr **) \
	X(goCreateQP, struct ibv_pd *, struct ibv_qp_init_attr *, struct ibv_qp **) \
	X(goModifyQP, struct ibv_qp *, struct ibv_qp_attr *, int) \
	X(goQueryQP, struct ibv_qp *, struct ibv_qp_attr *, struct ibv_qp_init_attr *) \
	X(goDestroyQP, struct ibv_qp *) \
	X(goCreateAH, struct ibv_pd *, struct ibv_ah_attr *, struct ibv_ah **) \
	X(goDestroyAH, struct ibv_ah *) \
	X(goInitAHFromWC, struct ibv_context *, uint8_t, struct ibv_wc *, struct ibv_grh *, struct ibv_ah_attr *) \
	X(goAttachMulticast, struct ibv_qp *, union ibv_gid *) \
	X(goDetachMulticast, struct ibv_qp *, union ibv_gid *) \
	X(goPostSend, struct ibv_qp *, struct ibv_send_wr **) \
	X(goAllowSendOps, struct ibv_qp *, uint64_t) \
	X(goPostBatch, struct ibv_qp *, struct ibv_send_wr *, uint32_t) \
	X(goPostRecv, struct ibv_qp *, struct ibv_recv_wr **) \
	X(goCMDevices, struct ibv_context ***, int *) \
	X(goCreateEventChannel, struct rdma_event_channel **) \
	X(goDestroyEventChannel, struct rdma_event_channel *) \
	X(goTakeCMEvent, struct rdma_event_channel *, struct rdma_cm_event **) \
	X(goAckCMEvent, struct rdma_cm_event *) \
	X(goCreateID, struct rdma_event_channel *, void *, int, struct rdma_cm_id **) \
	X(goDestroyID, struct rdma_cm_id *) \
	X(goMigrateID, struct rdma_cm_id *, struct rdma_event_channel *) \
	X(goSetOption, struct rdma_cm_id *, int, int, void *, size_t) \
	X(goBindAddr, struct rdma_cm_id *, struct sockaddr *) \
	X(goResolveAddr, struct rdma_cm_id *, struct sockaddr *, struct sockaddr *) \
	X(goResolveRoute, struct rdma_cm_id *) \
	X(goCMCreateQP, struct rdma_cm_id *, struct ibv_pd *, struct ibv_qp_init_attr *) \
	X(goCMCreateSRQ, struct rdma_cm_id *, struct ibv_pd *, struct ibv_srq_init_attr *) \
	X(goInitQPAttr, struct rdma_cm_id *, struct ibv_qp_attr *, int *) \
	X(goListen, struct rdma_cm_id *, int) \
	X(goConnect, struct rdma_cm_id *, struct rdma_conn_param *) \
	X(goEstablish, struct rdma_cm_id *) \
	X(goNotify, struct rdma_cm_id *, int) \
	X(goAccept, struct rdma_cm_id *, struct rdma_conn_param *) \
	X(goReject, struct rdma_cm_id *, void *, uint8_t) \
	X(goJoinMulticast, struct rdma_cm_id *, struct sockaddr *, int, void *) \
	X(goLeaveMulticast, struct rdma_cm_id *, struct sockaddr *) \
	X(goDisconnect, struct rdma_cm_id *, int *)

// IWARP_AGAIN asks the caller to wait and repeat the call.
#define IWARP_AGAIN (-1)

// IWARP_CLOSED replaces the descriptor of a blocking channel that was destroyed.
#define IWARP_CLOSED (-2)

// Every socket of the emulator's has this receive timeout, in seconds, so that a
// forked child knows which to close. It has no effect on a socket that does not
// block, and dup and accept pass it on.
#define IWARP_SOCKET_MARK 1234577

// The first two fields keep their places in every version.
struct iwarp_engine {
	const char *build;
	size_t context_size; // which depends on the headers of rdma-core
#define X(name, ...) int (*name)(__VA_ARGS__);
	IWARP_CALLS(X)
#undef X
};

// The real librdmacm's rsocket code reads its private fields behind an id. As of
// version 44 it needs them to be zero, but for sync.
struct iwarp_id {
	struct rdma_cm_id id;
	void *before_sync[3];
	int counts[2];
	int sync;
	char after_sync[256];

	struct ibv_sa_path_rec path; // of id.route

	// What rdma_create_ep keeps for rdma_get_request.
	int makes_qp;
	struct ibv_pd *pd;
	struct ibv_qp_init_attr qp_attr;
};

// A verbs_context grows at its start. The inline calls of a newer header find NULL
// there, which means that the device lacks the operation.
struct iwarp_context {
	void *newer[256];
	struct verbs_context verbs;
};

// Every ibv_qp starts one of these, which the front fills in for the ibv_wr calls.
struct iwarp_qp {
	struct ibv_qp_ex ex;
	void *newer[16];
	struct iwarp_batch *batch; // from malloc; the engine frees it with the QP
};

#define IWARP_CQ_BATCH 16

// Every ibv_cq starts one of these, which the front fills in for an extended one.
struct iwarp_cq {
	struct ibv_cq_ex ex;
	void *newer[16];
	pthread_mutex_t lock; // from ibv_start_poll to ibv_end_poll
	int current, next, count;
	struct ibv_wc wcs[IWARP_CQ_BATCH];
	uint64_t times[IWARP_CQ_BATCH];
};

// Vendor libraries look behind a device to learn whether it is theirs.
struct iwarp_device {
	struct ibv_device device;
	char zero[512];
};

#endif
