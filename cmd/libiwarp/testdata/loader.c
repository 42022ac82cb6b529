// loader LIBIBVERBS LIBRDMACM: uses the libraries through their handles alone, as NCCL does.

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "check.h"

#define VERB(name) ((__typeof__(name) *)dlvsym(verbs, #name, "IBVERBS_1.1"))
#define CM(name) ((__typeof__(name) *)dlsym(cm, #name))

int main(int argc, char **argv)
{
	void *verbs = dlopen(argv[1], RTLD_NOW);

	CHECK(verbs);
	struct ibv_device **list = VERB(ibv_get_device_list)(NULL);
	CHECK(list && *list);
	struct ibv_context *context = VERB(ibv_open_device)(*list);
	struct ibv_cq *cq = VERB(ibv_create_cq)(context, 4, NULL, NULL, 0);
	CHECK(cq && ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) == 0);
	CHECK(VERB(ibv_destroy_cq)(cq) == 0);

	void *cm = dlopen(argv[2], RTLD_LAZY);
	CHECK(cm);
	struct ibv_context **contexts = CM(rdma_get_devices)(NULL);
	CHECK(contexts && (*contexts)->device == *list);
	puts(VERB(ibv_get_device_name)(*list));
	return 0;
}
