// Stands for an rdma-core that is not yet written. As real calls would, these crash
// on the emulator's objects.

#include <stdlib.h>

#include "future.h"

void *ibv_create_lane(void *context) { abort(); }
void *ibv_qp_to_lane(void *qp) { abort(); }
int ibv_modify_lane(void *lane) { abort(); }
int _ibv_query_lanes(void *context) { abort(); }
int ibv_export_lane_fd(void *lane) { abort(); }
int ibv_get_lane_event(void *context) { abort(); }
int rdma_create_lane(void *id) { abort(); }

const char *ibv_lane_str(int state) { return "open"; }
