// Uses what a newer header has. With an older one, it declares that itself.

#include <rdma/rdma_verbs.h>

#include "check.h"

#ifdef OLD_HEADER
enum { IBV_REG_MR_MASK_IOVA = 1, IBV_REG_MR_MASK_ADDR = 2, IBV_REG_MR_MASK_FD = 4 };
struct ibv_mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
};
__attribute__((weak)) struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *, struct ibv_mr_init_attr *);
__attribute__((weak)) int ibv_query_port_speed(struct ibv_context *, uint32_t, uint64_t *);
struct ibv_buf;
__attribute__((weak)) void *ibv_alloc_buf(struct ibv_pd *, size_t, struct ibv_buf **);
__attribute__((weak)) struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *, struct ibv_buf *, void *, size_t, int);
__attribute__((weak)) void ibv_free_buf(struct ibv_buf *);
#endif

static char buffer[64];

// The region must serve a Write, from the address that it was given, into itself.
static void use(struct rdma_cm_id *from, struct ibv_mr *mr, uint64_t address)
{
	struct ibv_sge sge = { address, 8, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { address + 8, mr->rkey },
	};
	struct ibv_wc wc;

	memset(buffer, 0, sizeof(buffer));
	strcpy(buffer, "written");
	CHECK(ibv_post_send(from->qp, &wr, &bad) == 0);
	CHECK(rdma_get_send_comp(from, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	wr.opcode = IBV_WR_RDMA_READ; // which follows the Write
	sge.addr += 16;
	CHECK(ibv_post_send(from->qp, &wr, &bad) == 0);
	CHECK(rdma_get_send_comp(from, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(!strcmp(buffer + 8, "written") && !strcmp(buffer + 16, "written"));
	CHECK(ibv_dereg_mr(mr) == 0);
}

static struct ibv_qp_init_attr qp = { .cap = { 2, 2, 1, 1 }, .qp_type = IBV_QPT_RC };

static void *answer(void *listener)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_get_request(listener, &id) && !rdma_accept(id, NULL));
	return NULL;
}

static struct rdma_cm_id *connect_to_self(void)
{
	struct rdma_addrinfo *info;
	struct rdma_cm_id *listener, *id;
	pthread_t thread;

	CHECK(!rdma_getaddrinfo("127.0.0.1", "0", &(struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE }, &info));
	CHECK(!rdma_create_ep(&listener, info, NULL, &qp) && !rdma_listen(listener, 1));
	CHECK(!pthread_create(&thread, NULL, answer, listener));
	info->ai_flags = 0;
	info->ai_src_addr = NULL;
	info->ai_dst_addr = rdma_get_local_addr(listener);
	CHECK(!rdma_create_ep(&id, info, NULL, &qp) && !rdma_connect(id, NULL) && !pthread_join(thread, NULL));
	return id;
}

int main(void)
{
	struct rdma_cm_id *id = connect_to_self();
	struct ibv_mr *mr;
	struct ibv_mr_init_attr attr = {
		.addr = buffer, .length = sizeof(buffer), .iova = 0x5000,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
	};

	FAILS(ibv_reg_mr_ex(id->pd, &attr), NULL, EINVAL);
	attr.comp_mask = IBV_REG_MR_MASK_FD;
	FAILS(ibv_reg_mr_ex(id->pd, &attr), NULL, EOPNOTSUPP);
	attr.comp_mask = IBV_REG_MR_MASK_ADDR;
	CHECK((mr = ibv_reg_mr_ex(id->pd, &attr)) && mr->addr == buffer && mr->length == sizeof(buffer));
	use(id, mr, (uintptr_t)buffer);
	attr.comp_mask |= IBV_REG_MR_MASK_IOVA;
	CHECK(mr = ibv_reg_mr_ex(id->pd, &attr));
	use(id, mr, attr.iova);

	struct ibv_buf *buf;
	FAILS(ibv_alloc_buf(id->pd, SIZE_MAX, &buf), NULL, ENOMEM);
	char *pages = ibv_alloc_buf(id->pd, 100, &buf);
	CHECK(pages && (uintptr_t)pages % 4096 == 0);
	FAILS(ibv_reg_buf_mr(id->pd, buf, pages + 8, 93, 0), NULL, EINVAL);
	FAILS(ibv_reg_buf_mr(ibv_alloc_pd(id->verbs), buf, pages, 100, 0), NULL, EINVAL);
	CHECK((mr = ibv_reg_buf_mr(id->pd, buf, pages + 8, 92, attr.access)) && mr->addr == pages + 8 && !ibv_dereg_mr(mr));
	ibv_free_buf(buf);

	uint64_t speed;
	CHECK(ibv_query_port_speed(id->verbs, 1, &speed) == 0 && speed == 250);
	CHECK(ibv_query_port_speed(id->verbs, 2, &speed) == EINVAL);

	// An inline call that is not yet written finds no operation, even without a look at sz.
	void **operations = (void **)verbs_get_ctx(id->verbs);
	for (int i = 1; i <= 128; i++)
		CHECK(!operations[-i]);
	return 0;
}
