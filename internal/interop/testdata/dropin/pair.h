// What the cases share: checks, and connections within one process.
#ifndef PAIR_H
#define PAIR_H

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : failed(__FILE__, __LINE__, #c))
#define OK(call) CHECK((call) == 0)
#define FAILS(call, result, err) (errno = 0, CHECK((call) == (result)), CHECK(errno == (err)))

#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
	static void name(void)

#define DEPTH 128
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
		    IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

struct end {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq; // set before equip, if wanted
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	union {
		char bytes[4096];
		uint64_t words[512];
	};
};

extern const char *host;

_Noreturn void failed(const char *file, int line, const char *what);
void add_case(const char *name, void (*run)(void));

struct sockaddr *address(__be16 port);
struct rdma_cm_event *event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct rdma_cm_id *listener(void);

// The steps to a connection: resolve or take_request, equip, and then connect or
// accept. pair takes them all, and dial and answer those of one side.
void resolve(struct end *e, __be16 port);
struct rdma_cm_event *take_request(struct end *e, struct rdma_cm_id *listener);
struct ibv_qp_init_attr equip_but_qp(struct end *e);
void equip(struct end *e);
void dial(struct end *e, __be16 port);
void answer(struct end *e, struct rdma_cm_id *listener, int receives);
void pair(struct end *client, struct end *server);
void tear_down(struct end *e);

struct ibv_sge span(struct end *e, int offset, int length);
void post_recv(struct end *e, uint64_t id, int offset, int length);
// post sends wr, signaled, from or to the given span.
void post(struct end *e, struct ibv_send_wr wr, int offset, int length);
struct ibv_wc completion(struct end *e);
struct ibv_wc success(struct end *e, enum ibv_wc_opcode opcode);
void ping(struct end *from, struct end *to);

int readable(int fd, int timeout_ms);
void nonblocking(int fd);

#endif
