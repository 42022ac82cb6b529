#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(c) ((c) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s (errno: %m)\n", __FILE__, __LINE__, #c), exit(1)))
#define FAILS(call, result, err) (errno = 0, CHECK((call) == (result)), CHECK(errno == (err)))

static inline struct ibv_context *open_first(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	CHECK(list && *list);
	return ibv_open_device(*list);
}
