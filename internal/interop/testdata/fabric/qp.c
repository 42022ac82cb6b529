// Cases for ports, QP states and the three types of QP.

#include <net/if.h>

#include "number.h"

static struct end a, b, c;

CASE(port_and_gids)
{
	struct ibv_gid_entry table[8], entry;
	struct ibv_device_attr device;
	union ibv_gid gid;

	open_device();
	CHECK(context->device->node_type == IBV_NODE_CA && context->device->transport_type == IBV_TRANSPORT_IB);
	CHECK(!ibv_query_device(context, &device) && device.max_ah > 0 && device.max_mcast_grp > 0 && device.atomic_cap);
	CHECK(port.state == IBV_PORT_ACTIVE && port.active_mtu == IBV_MTU_4096);
	int used = ibv_query_gid_table(context, table, 8, 0);
	if (!strcmp(getenv("IWARP_FABRIC"), "ib")) {
		CHECK(port.link_layer == IBV_LINK_LAYER_INFINIBAND && port.lid && port.sm_lid);
		CHECK(used == 1 && table[0].gid_type == IBV_GID_TYPE_IB && !table[0].ndev_ifindex);
	} else {
		CHECK(port.link_layer == IBV_LINK_LAYER_ETHERNET && !port.lid && port.flags & IBV_QPF_GRH_REQUIRED && used == 4);
		for (int i = 0; i < used; i++) {
			inet_pton(AF_INET6, i < 2 ? "::1" : "::ffff:127.0.0.1", &gid);
			CHECK(!memcmp(&gid, &table[i].gid, sizeof(gid)) && table[i].ndev_ifindex == if_nametoindex("lo"));
			CHECK(table[i].gid_type == (i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1));
		}
	}
	for (int i = 0; i < used; i++)
		CHECK(!ibv_query_gid_ex(context, 1, i, &entry, 0) && !memcmp(&entry, &table[i], sizeof(entry)) && entry.gid_index == (unsigned)i);
	CHECK(ibv_query_gid_ex(context, 1, used, &entry, 0) == ENODATA);
	CHECK(!ibv_query_gid(context, 1, used, &gid) && !gid.global.subnet_prefix && !gid.global.interface_id);
	FAILS(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), -1, EINVAL);
	CHECK(ibv_query_gid_table(context, table, used - 1, 0) == -EINVAL);
	CHECK(ibv_get_pkey_index(context, 1, 0xffff) == 0);
}

CASE(states)
{
	make(&a, IBV_QPT_RC, 0);
	make(&b, IBV_QPT_RC, 0);
	CHECK(ibv_post_recv(a.qp, &(struct ibv_recv_wr){ 0 }, &(struct ibv_recv_wr *){ 0 }) == EINVAL);
	CHECK(set_state(&a, IBV_QPS_INIT) == EINVAL && set_state(&a, IBV_QPS_RTS) == EINVAL && set_state(&a, 256 + IBV_QPS_RESET) == EINVAL);
	join(&a, &b);
	struct ibv_qp_attr now = attributes(&a);
	struct ibv_ah_attr want = route(3);
	CHECK(now.qp_state == IBV_QPS_RTS && now.dest_qp_num == b.qp->qp_num && now.path_mtu == IBV_MTU_512 && now.port_num == 1);
	CHECK(now.timeout == 10 && now.retry_cnt == 2 && now.rnr_retry == 1 && now.min_rnr_timer == 12 && now.sq_psn == 0xfffffe);
	CHECK(now.max_rd_atomic == 3 && now.max_dest_rd_atomic == 4 && now.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC);
	CHECK(!memcmp(&now.ah_attr.grh.dgid, &want.grh.dgid, 16) && now.ah_attr.dlid == want.dlid && now.ah_attr.sl == want.sl);
	ping(&a, &b);

	now = (struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	OK(ibv_modify_qp(a.qp, &now, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	CHECK(async_event(IBV_EVENT_SQ_DRAINED).element.qp == a.qp && attributes(&a).qp_state == IBV_QPS_SQD);
	OK(set_state(&a, IBV_QPS_RTS));
	ping(&a, &b);

	post_recv(&a, 4, 0, 8);
	OK(set_state(&a, IBV_QPS_ERR));
	CHECK(completion(&a).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!set_state(&a, IBV_QPS_RESET) && !set_state(&b, IBV_QPS_RESET) && !attributes(&a).dest_qp_num);
	to_init(&a), to_rtr(&a, b.qp->qp_num), to_rts(&a);
	to_init(&b), to_rtr(&b, a.qp->qp_num);
	ping(&a, &b);
	CHECK(async_event(IBV_EVENT_COMM_EST).element.qp == b.qp);
}

CASE(send_with_immediate)
{
	for (int type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		couple(&a, &b, type, 0);
		memset(a.bytes, type, 2000);
		post_recv(&b, 1, 0, 4096);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(0x01020304) }, 0, 2000);
		success(&a, IBV_WC_SEND);
		struct ibv_wc wc = success(&b, IBV_WC_RECV);
		CHECK(wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == htonl(0x01020304) && wc.byte_len == 2000);
		OK(memcmp(a.bytes, b.bytes, 2000));
	}
	CHECK(ibv_post_send(a.qp, &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ }, &(struct ibv_send_wr *){ 0 }) == EINVAL);
}

// Each failure is to be explained once, though it flushes more work.
CASE(peer_not_ready)
{
	make(&a, IBV_QPT_RC, 0);
	make(&b, IBV_QPT_RC, 0);
	to_init(&b);
	for (int round = 0; round < 2; round++) {
		to_init(&a), to_rtr(&a, b.qp->qp_num), to_rts(&a);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
		CHECK(completion(&a).status == (round ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_RETRY_EXC_ERR));
		CHECK(completion(&a).status == IBV_WC_WR_FLUSH_ERR && attributes(&a).qp_state == IBV_QPS_ERR);
		OK(set_state(&a, IBV_QPS_RESET));
		if (!round)
			to_rtr(&b, a.qp->qp_num);
	}
}

CASE(access_flags_count)
{
	couple(&a, &b, IBV_QPT_RC, 0);
	OK(write_word(&a, (uintptr_t)b.bytes, b.mr->rkey));
	OK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ .qp_access_flags = IBV_ACCESS_REMOTE_READ }, IBV_QP_ACCESS_FLAGS));
	CHECK(write_word(&a, (uintptr_t)b.bytes, b.mr->rkey) == IBV_WC_REM_INV_REQ_ERR);
	CHECK(async_event(IBV_EVENT_QP_REQ_ERR).element.qp == b.qp);
}

static void send_datagram(struct end *from, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey, uint64_t word)
{
	from->words[100] = word;
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 5, .wr.ud = { ah, qpn, qkey } }, 800, 8);
	success(from, IBV_WC_SEND);
}

static struct ibv_wc take_datagram(struct end *to, struct end *from, uint64_t word)
{
	struct ibv_wc wc = success(to, IBV_WC_RECV);

	CHECK(wc.byte_len == GRH + 8 && to->words[GRH / 8] == word && wc.src_qp == from->qp->qp_num);
	CHECK(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == 5);
	return wc;
}

CASE(datagrams)
{
	couple(&a, &b, IBV_QPT_UD, 0);
	for (int gid = 0; gid < 4; gid++) {
		struct ibv_ah_attr way = route(gid), back;
		struct ibv_ah *ah = ibv_create_ah(pd, &way);

		CHECK(ah && ah->pd == pd);
		post_recv(&b, 0, 0, GRH + 8);
		send_datagram(&a, ah, b.qp->qp_num, 0, 1); // lost for its key
		send_datagram(&a, ah, b.qp->qp_num, gid % 2 ? QKEY : 1u << 31, 2);
		struct ibv_wc wc = take_datagram(&b, &a, 2);
		CHECK(!(wc.wc_flags & IBV_WC_GRH) == !way.is_global && wc.slid == port.lid && (way.is_global || wc.sl == way.sl));
		OK(ibv_destroy_ah(ah));

		OK(ibv_init_ah_from_wc(context, 1, &wc, (void *)b.bytes, &back));
		CHECK(back.grh.sgid_index == way.grh.sgid_index && !memcmp(&back.grh.dgid, &way.grh.dgid, 16) && back.dlid == way.dlid);
		CHECK(ah = ibv_create_ah_from_wc(pd, &wc, (void *)b.bytes, 1));
		post_recv(&a, 0, 0, GRH + 8);
		send_datagram(&b, ah, wc.src_qp, QKEY, 3);
		take_datagram(&a, &b, 3);
		OK(ibv_destroy_ah(ah));
		CHECK(ibv_post_send(a.qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud.ah = ah }, &(struct ibv_send_wr *){ 0 }) == EINVAL);
	}
	FAILS(ibv_create_ah(pd, &(struct ibv_ah_attr){ .port_num = 2 }), NULL, EINVAL);
}

CASE(send_queue_error)
{
	couple(&a, &b, IBV_QPT_UC, 0);
	struct ibv_sge sge = { (uintptr_t)a.bytes, 8, a.mr->lkey ^ 1 };
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;
	OK(ibv_post_send(a.qp, &wr, &bad));
	CHECK(completion(&a).status == IBV_WC_LOC_PROT_ERR && attributes(&a).qp_state == IBV_QPS_SQE);
	ping(&b, &a);
	OK(set_state(&a, IBV_QPS_RTS));
	ping(&a, &b);
}

CASE(multicast)
{
	struct ibv_ah_attr way = { .is_global = 1, .dlid = 0xc001, .port_num = 1, .grh.dgid.raw = { 0xff, 0x0e } };
	union ibv_gid *group = &way.grh.dgid;

	group->global.interface_id = getpid();
	couple(&a, &b, IBV_QPT_UD, 0);
	make(&c, IBV_QPT_UD, 0);
	to_init(&c), to_rtr(&c, 0);
	struct ibv_ah *ah = ibv_create_ah(pd, &way);
	CHECK(ah && !ibv_attach_mcast(b.qp, group, way.dlid) && !ibv_attach_mcast(c.qp, group, way.dlid));
	for (int i = 0; i < 2; i++)
		post_recv(&b, 0, 0, GRH + 8), post_recv(&c, 0, 0, GRH + 8);
	send_datagram(&a, ah, 0xffffff, QKEY, 1);
	CHECK(take_datagram(&b, &a, 1).wc_flags & IBV_WC_GRH && !memcmp(&((struct ibv_grh *)b.bytes)->dgid, group, 16));
	take_datagram(&c, &a, 1);

	OK(ibv_detach_mcast(b.qp, group, way.dlid));
	send_datagram(&a, ah, 0xffffff, QKEY, 2);
	take_datagram(&c, &a, 2);
	CHECK(!ibv_poll_cq(b.cq, 1, &(struct ibv_wc){ 0 }) && ibv_detach_mcast(b.qp, group, way.dlid) == EINVAL);
}
