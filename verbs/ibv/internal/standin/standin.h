#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

void set_ops(struct ibv_context *context);
void set_conn_param(struct rdma_cm_event *event, int initiator_depth, int responder_resources);
void set_async_event(struct ibv_async_event *event, int type, struct ibv_qp *qp);
