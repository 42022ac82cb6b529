// How programs find addresses. These calls block, and need no engine.

#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include "front.h"

struct answer {
	struct rdma_addrinfo info;
	struct sockaddr_storage src, dst;
};

static void put(struct sockaddr **addr, socklen_t *length, struct sockaddr_storage *room, const void *from,
		socklen_t size)
{
	if (from && size && size <= sizeof(*room)) {
		*addr = memcpy(room, from, size);
		*length = size;
	}
}

// The real one would also ask the InfiniBand address service.
EXPORT int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			    struct rdma_addrinfo **out)
{
	static const struct rdma_addrinfo none;
	struct addrinfo *found = NULL;

	if (!node && !service && !hints)
		return fail(EINVAL);
	if (!hints)
		hints = &none;
	if (hints->ai_flags & ~(RAI_PASSIVE | RAI_NUMERICHOST | RAI_NOROUTE | RAI_FAMILY))
		return EAI_BADFLAGS;
	if ((hints->ai_qp_type == IBV_QPT_UD && hints->ai_port_space == RDMA_PS_TCP) ||
	    (hints->ai_qp_type == IBV_QPT_RC && hints->ai_port_space == RDMA_PS_UDP))
		return EAI_SOCKTYPE; // which the manual calls EAI_QPTYPE
	int passive = hints->ai_flags & RAI_PASSIVE;
	if (node || service) {
		struct addrinfo want = {
			.ai_flags = (passive ? AI_PASSIVE : 0) | (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
			.ai_family = hints->ai_family,
			.ai_socktype = SOCK_STREAM,
		};
		int err = getaddrinfo(node, service, &want, &found);
		if (err)
			return err;
	}
	struct answer *a = calloc(1, sizeof(*a));
	if (a) {
		struct rdma_addrinfo *info = &a->info;
		int datagram = hints->ai_port_space == RDMA_PS_UDP || hints->ai_qp_type == IBV_QPT_UD;

		info->ai_flags = hints->ai_flags;
		info->ai_family = found ? found->ai_family : hints->ai_family;
		info->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type : datagram ? IBV_QPT_UD : IBV_QPT_RC;
		info->ai_port_space = hints->ai_port_space ? hints->ai_port_space : datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
		put(&info->ai_src_addr, &info->ai_src_len, &a->src, hints->ai_src_addr, hints->ai_src_len);
		if (!passive)
			put(&info->ai_dst_addr, &info->ai_dst_len, &a->dst, hints->ai_dst_addr, hints->ai_dst_len);
		if (found && passive)
			put(&info->ai_src_addr, &info->ai_src_len, &a->src, found->ai_addr, found->ai_addrlen);
		else if (found)
			put(&info->ai_dst_addr, &info->ai_dst_len, &a->dst, found->ai_addr, found->ai_addrlen);
		*out = info;
	}
	if (found)
		freeaddrinfo(found);
	return a ? 0 : fail(ENOMEM);
}

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	free(info);
}

// libfabric passes over the loopback interface. On request, show that one under
// another name, and the others as down.
EXPORT int getifaddrs(struct ifaddrs **list)
{
	int (*next)(struct ifaddrs **) = dlsym(RTLD_NEXT, "getifaddrs");
	const char *wanted = getenv("IWARP_LOOPBACK_ONLY");
	static char name[] = "iwarp0";

	if (next(list))
		return -1;
	if (!wanted || (strcmp(wanted, "1") && strcmp(wanted, "true")))
		return 0;
	for (struct ifaddrs *i = *list; i; i = i->ifa_next) {
		if (i->ifa_flags & IFF_LOOPBACK)
			i->ifa_name = name;
		i->ifa_flags &= i->ifa_flags & IFF_LOOPBACK ? ~IFF_LOOPBACK : ~(IFF_UP | IFF_RUNNING);
	}
	return 0;
}
