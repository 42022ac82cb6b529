// Cases for binding. Soft-RoCE passes them too.

#include "../dropin/pair.h"

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct sockaddr *wildcard(__be16 port)
{
	static struct sockaddr_in any = { .sin_family = AF_INET };

	any.sin_port = port;
	return (struct sockaddr *)&any;
}

// A program that looks for a free port must expect both errors.
CASE(taken_port)
{
	struct rdma_cm_id *one = new_id(), *all = new_id();

	OK(rdma_bind_addr(one, address(0)));
	OK(rdma_bind_addr(all, wildcard(0)));
	for (int listening = 0; listening < 2; listening++) {
		FAILS(rdma_bind_addr(new_id(), address(rdma_get_src_port(one))), -1, EADDRINUSE);
		FAILS(rdma_bind_addr(new_id(), wildcard(rdma_get_src_port(one))), -1, EADDRNOTAVAIL);
		FAILS(rdma_bind_addr(new_id(), address(rdma_get_src_port(all))), -1, EADDRNOTAVAIL);
		FAILS(rdma_bind_addr(new_id(), wildcard(rdma_get_src_port(all))), -1, EADDRNOTAVAIL);
		if (!listening) {
			OK(rdma_listen(one, 1));
			OK(rdma_listen(all, 1));
		}
	}
}
