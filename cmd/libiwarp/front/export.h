// What a file needs that must not see the declarations of rdma-core.
#ifndef IWARP_EXPORT_H
#define IWARP_EXPORT_H

#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))

// Signal handlers use these variables, and the other models may allocate.
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

// unsupported says on stderr that the call is refused, unless *said is set. It
// sets errno to EOPNOTSUPP and returns that.
int unsupported(const char *call, int *said);

// sysfs_root gives the folder that stands in for / in the paths of devices. It
// returns 0, or -1 and errno.
int sysfs_root(char *path, size_t size);

#define UNSUPPORTED(call) ({ \
	static int said_; \
	unsupported(call, &said_); \
})

#endif
