// The exported calls that the emulator has no use for, up to rdma-core 65. divert.c
// refuses later ones, but has to guess how they fail. None reads its arguments, so
// one definition fits every version. To implement one, delete its line.

#include <errno.h>
#include <stdio.h>

#include "export.h"

int unsupported(const char *call, int *said)
{
	if (!__atomic_exchange_n(said, 1, __ATOMIC_RELAXED))
		fprintf(stderr, "iwarp: %s is not supported\n", call);
	return errno = EOPNOTSUPP;
}

#define REFUSE(type, result, name) EXPORT type name(void) { UNSUPPORTED(#name); return result; }
#define GIVES_NULL(name) REFUSE(void *, NULL, name)
#define GIVES_ERRNO(name) REFUSE(int, EOPNOTSUPP, name)
#define GIVES_MINUS_1(name) REFUSE(int, -1, name)
#define GIVES_NOTHING(name) REFUSE(void, , name)

GIVES_NULL(ibv_alloc_dmah)
GIVES_NULL(ibv_create_comp_cntr)
GIVES_NULL(ibv_import_device)
GIVES_NULL(ibv_import_dm)
GIVES_NULL(ibv_import_mr)
GIVES_NULL(ibv_import_pd)
GIVES_NULL(ibv_reg_dmabuf_mr)

GIVES_ERRNO(_ibv_query_comp_cntr_caps)
GIVES_ERRNO(ibv_dealloc_dmah)
GIVES_ERRNO(ibv_destroy_comp_cntr)
GIVES_ERRNO(ibv_inc_comp_cntr)
GIVES_ERRNO(ibv_inc_err_comp_cntr)
GIVES_ERRNO(ibv_qp_attach_comp_cntr)
GIVES_ERRNO(ibv_query_ece)
GIVES_ERRNO(ibv_read_comp_cntr)
GIVES_ERRNO(ibv_read_err_comp_cntr)
GIVES_ERRNO(ibv_set_comp_cntr)
GIVES_ERRNO(ibv_set_ece)
GIVES_ERRNO(ibv_set_err_comp_cntr)

GIVES_MINUS_1(ibv_dm_export_dmabuf_fd)
GIVES_MINUS_1(ibv_resolve_eth_l2_from_gid)
GIVES_MINUS_1(rdma_get_remote_ece)
GIVES_MINUS_1(rdma_query_addrinfo)
GIVES_MINUS_1(rdma_reject_ece)
GIVES_MINUS_1(rdma_resolve_addrinfo)
GIVES_MINUS_1(rdma_set_local_ece)
GIVES_MINUS_1(rdma_write_cm_event)

GIVES_NOTHING(ibv_unimport_dm)
GIVES_NOTHING(ibv_unimport_mr)
GIVES_NOTHING(ibv_unimport_pd)
