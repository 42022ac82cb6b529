void *ibv_create_lane(void *context);
void *ibv_qp_to_lane(void *qp);
int ibv_modify_lane(void *lane);
int _ibv_query_lanes(void *context);
int ibv_export_lane_fd(void *lane);
int ibv_get_lane_event(void *context);
int rdma_create_lane(void *id);
const char *ibv_lane_str(int state);
