// Runs one case: PROGRAM CASE ADDRESS. With no arguments it lists them.

#include <netdb.h>

#include "pair.h"

const char *host;

static struct {
	const char *name;
	void (*run)(void);
} cases[256];
static int count;

void add_case(const char *name, void (*run)(void))
{
	cases[count].name = name;
	cases[count++].run = run;
}

int main(int argc, char **argv)
{
	for (int i = 0; i < count; i++) {
		if (argc == 1) {
			puts(cases[i].name);
		} else if (argc == 3 && !strcmp(argv[1], cases[i].name)) {
			host = argv[2];
			cases[i].run();
			return 0;
		}
	}
	return argc != 1;
}

void failed(const char *file, int line, const char *what)
{
	fprintf(stderr, "%s:%d: not true: %s (errno: %m)\n", file, line, what);
	_exit(1);
}

struct sockaddr *address(__be16 port)
{
	struct addrinfo *info;

	OK(getaddrinfo(host, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &info));
	((struct sockaddr_in *)info->ai_addr)->sin_port = port;
	return info->ai_addr;
}

struct rdma_cm_event *event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *ev;

	OK(rdma_get_cm_event(channel, &ev));
	if (ev->event != type)
		fprintf(stderr, "got %s with status %d\n", rdma_event_str(ev->event), ev->status);
	CHECK(ev->event == type);
	return ev;
}

void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	OK(rdma_ack_cm_event(event(channel, type)));
}

struct rdma_cm_id *listener(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	CHECK(channel);
	OK(rdma_create_id(channel, &id, channel, RDMA_PS_TCP));
	OK(rdma_bind_addr(id, address(0)));
	OK(rdma_listen(id, 4));
	return id;
}

void resolve(struct end *e, __be16 port)
{
	CHECK(e->events = rdma_create_event_channel());
	OK(rdma_create_id(e->events, &e->id, e, RDMA_PS_TCP));
	OK(rdma_resolve_addr(e->id, NULL, address(port), 2000));
	expect(e->events, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(e->id, 2000));
	expect(e->events, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct rdma_cm_event *take_request(struct end *e, struct rdma_cm_id *listener)
{
	struct rdma_cm_event *ev = event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	CHECK(ev->listen_id == listener && ev->id != listener && ev->id->context == listener->context);
	e->id = ev->id;
	CHECK(e->events = rdma_create_event_channel());
	OK(rdma_migrate_id(e->id, e->events));
	return ev;
}

struct ibv_qp_init_attr equip_but_qp(struct end *e)
{
	CHECK(e->channel = ibv_create_comp_channel(e->id->verbs));
	CHECK(e->cq = ibv_create_cq(e->id->verbs, 2 * DEPTH, e, e->channel, 0));
	CHECK(e->mr = ibv_reg_mr(e->id->pd, e->bytes, sizeof(e->bytes), ALL_ACCESS));
	return (struct ibv_qp_init_attr){
		.send_cq = e->cq, .recv_cq = e->cq, .srq = e->srq, .qp_type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 2, 2, 64 },
	};
}

void equip(struct end *e)
{
	struct ibv_qp_init_attr attr = equip_but_qp(e);

	OK(rdma_create_qp(e->id, NULL, &attr));
	e->qp = e->id->qp;
}

void dial(struct end *e, __be16 port)
{
	resolve(e, port);
	equip(e);
	OK(rdma_connect(e->id, NULL));
}

void answer(struct end *e, struct rdma_cm_id *listener, int receives)
{
	OK(rdma_ack_cm_event(take_request(e, listener)));
	equip(e);
	for (int i = 0; i < receives; i++)
		post_recv(e, i, 8 * i, 8);
	OK(rdma_accept(e->id, NULL));
	expect(e->events, RDMA_CM_EVENT_ESTABLISHED);
}

void pair(struct end *client, struct end *server)
{
	struct rdma_cm_id *l = listener();
	struct rdma_event_channel *channel = l->channel;

	dial(client, rdma_get_src_port(l));
	answer(server, l, 0);
	expect(client->events, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_destroy_id(l));
	rdma_destroy_event_channel(channel);
}

void tear_down(struct end *e)
{
	rdma_destroy_qp(e->id);
	OK(ibv_dereg_mr(e->mr));
	OK(ibv_destroy_cq(e->cq));
	OK(ibv_destroy_comp_channel(e->channel));
	OK(rdma_destroy_id(e->id));
	rdma_destroy_event_channel(e->events);
}

struct ibv_sge span(struct end *e, int offset, int length)
{
	return (struct ibv_sge){ (uintptr_t)(e->bytes + offset), length, e->mr->lkey };
}

void post_recv(struct end *e, uint64_t id, int offset, int length)
{
	struct ibv_sge sge = span(e, offset, length);
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	OK(e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad));
}

void post(struct end *e, struct ibv_send_wr wr, int offset, int length)
{
	struct ibv_sge sge = span(e, offset, length);
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags |= IBV_SEND_SIGNALED;
	OK(ibv_post_send(e->qp, &wr, &bad));
}

struct ibv_wc completion(struct end *e)
{
	struct ibv_wc wc;
	int n;

	while (!(n = ibv_poll_cq(e->cq, 1, &wc)))
		;
	CHECK(n == 1 && wc.qp_num == e->qp->qp_num);
	return wc;
}

struct ibv_wc success(struct end *e, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = completion(e);

	CHECK(wc.status == IBV_WC_SUCCESS);
	CHECK(wc.opcode == opcode);
	return wc;
}

void ping(struct end *from, struct end *to)
{
	from->words[0] = ~to->words[1];
	post_recv(to, 7, 8, 8);
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	success(from, IBV_WC_SEND);
	struct ibv_wc wc = success(to, IBV_WC_RECV);
	CHECK(wc.wr_id == 7 && wc.byte_len == 8 && !wc.wc_flags && to->words[1] == from->words[0]);
}

int readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms);
}

void nonblocking(int fd)
{
	OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}
