// What the cases share that connect by QP number. They are linked with ../dropin/pair.c.
#ifndef NUMBER_H
#define NUMBER_H

#include <arpa/inet.h>

#include "../dropin/pair.h"

#define QKEY 0x1234
#define GRH 40

extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern struct ibv_port_attr port;

void open_device(void);
// route leads to this device: on RoCE by the given GID, and on InfiniBand by LID.
struct ibv_ah_attr route(int gid_index);

// make gives e a region and a QP in RESET, and a CQ unless it has one. With send_ops
// the QP takes the ibv_wr calls.
void make(struct end *e, enum ibv_qp_type type, uint64_t send_ops);
int set_state(struct end *e, enum ibv_qp_state state);
void to_init(struct end *e);
void to_rtr(struct end *e, uint32_t peer);
void to_rts(struct end *e);
// join takes two QPs from RESET to RTS, and couple makes them first.
void join(struct end *a, struct end *b);
void couple(struct end *a, struct end *b, enum ibv_qp_type type, uint64_t send_ops);

struct ibv_qp_attr attributes(struct end *e);
struct ibv_async_event async_event(enum ibv_event_type type);
// write_word writes from's first word to its peer, and gives the status.
enum ibv_wc_status write_word(struct end *from, uint64_t addr, uint32_t rkey);

#endif
