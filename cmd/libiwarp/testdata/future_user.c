// Makes the calls of future.c. It is built as a program and as a plugin.

#include "check.h"
#include "future.h"

static int (*volatile in_table)(void *) = ibv_modify_lane;

// No library of the emulator's has had a call yet.
__attribute__((constructor)) static void early(void)
{
	FAILS(ibv_create_lane(NULL), NULL, EOPNOTSUPP);
}

int main(void)
{
	struct ibv_context *context = open_first();

	FAILS(ibv_create_lane(context), NULL, EOPNOTSUPP);
	FAILS(ibv_qp_to_lane(context), NULL, EOPNOTSUPP);
	FAILS(in_table(context), EOPNOTSUPP, EOPNOTSUPP);
	FAILS(ibv_modify_lane(context), EOPNOTSUPP, EOPNOTSUPP);
	FAILS(_ibv_query_lanes(context), EOPNOTSUPP, EOPNOTSUPP);
	FAILS(ibv_export_lane_fd(context), -1, EOPNOTSUPP);
	FAILS(ibv_get_lane_event(context), -1, EOPNOTSUPP);
	FAILS(rdma_create_lane(context), -1, EOPNOTSUPP);
	CHECK(!strcmp(ibv_lane_str(0), "open"));
	return 0;
}
