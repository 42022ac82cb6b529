// What programs that were written for RoCE do. On iWARP these cases fail.

#include "number.h"

static struct end a, b;

static void pair_with_retries(void)
{
	struct rdma_conn_param param = { .initiator_depth = 1, .responder_resources = 1, .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_id *l = listener();

	resolve(&a, rdma_get_src_port(l));
	equip(&a);
	OK(rdma_connect(a.id, &param));
	OK(rdma_ack_cm_event(take_request(&b, l)));
	equip(&b);
	OK(rdma_accept(b.id, &param));
	expect(a.events, RDMA_CM_EVENT_ESTABLISHED);
	expect(b.events, RDMA_CM_EVENT_ESTABLISHED);
}

// The pause only makes the receive late. iWARP gets all the time that it needs to object.
CASE(habit_late_receive)
{
	pair_with_retries();
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	CHECK(!readable(b.events->fd, b.id->verbs->device->transport_type == IBV_TRANSPORT_IWARP ? -1 : 20));
	post_recv(&b, 0, 0, 8);
	success(&b, IBV_WC_RECV);
	success(&a, IBV_WC_SEND);
}

CASE(habit_local_sink)
{
	pair_with_retries();
	CHECK(a.mr = ibv_reg_mr(a.id->pd, a.bytes, 8, IBV_ACCESS_LOCAL_WRITE));
	b.words[0] = 5;
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { (uintptr_t)b.bytes, b.mr->rkey } }, 0, 8);
	CHECK(success(&a, IBV_WC_RDMA_READ).byte_len == 8 && a.words[0] == 5);
}

CASE(habit_gid_as_source)
{
	struct sockaddr_in6 source = { .sin6_family = AF_INET6 };
	struct sockaddr_in6 peer = { .sin6_family = AF_INET6, .sin6_port = htons(9), .sin6_addr = IN6ADDR_LOOPBACK_INIT };

	open_device();
	OK(ibv_query_gid(context, 1, 0, (union ibv_gid *)&source.sin6_addr));
	CHECK(a.events = rdma_create_event_channel());
	OK(rdma_create_id(a.events, &a.id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(a.id, (void *)&source, (void *)&peer, 2000));
	expect(a.events, RDMA_CM_EVENT_ADDR_RESOLVED);
}
