// Leads paths under /sys/class/infiniband* and /dev/infiniband to the tree that the
// engine writes. The headers that declare these calls are left out, because they
// rename some and define others inline.

#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

#include "export.h"

// skip gives what follows start in path, or NULL. Any number of slashes count as one.
static const char *skip(const char *path, const char *start)
{
	for (; *start; start++) {
		if (*path++ != *start)
			return NULL;
		while (*start == '/' && *path == '/')
			path++;
	}
	return path;
}

static int is_ours(const char *path)
{
	const char *rest = path ? skip(path, "/sys/class/infiniband") ?: skip(path, "/dev/infiniband") : NULL;

	return rest && (!*rest || *rest == '/' || *rest == '_' || *rest == '*');
}

// move gives the path within the tree, or NULL and errno.
static const char *move(const char *path, char *room)
{
	if (sysfs_root(room, PATH_MAX))
		return NULL;
	if (strlen(room) + strlen(path) < PATH_MAX)
		return strcat(room, path);
	errno = ENAMETOOLONG;
	return NULL;
}

// dlsym passes over a call that glibc keeps only for old programs, as it does __xstat.
// An old glibc's dlsym gives the oldest version of a call, which is wrong for two.
static void *find_next(const char *name)
{
	static const char *const first_versions[] = { "GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.4", "GLIBC_2.0", "GLIBC_2.2" };
	const char *newest = !strcmp(name, "realpath") ? "GLIBC_2.3" : !strncmp(name, "glob", 4) ? "GLIBC_2.27" : NULL;
	void *next = (newest ? dlvsym(RTLD_NEXT, name, newest) : NULL) ?: dlsym(RTLD_NEXT, name);

	for (size_t i = 0; !next && i < sizeof(first_versions) / sizeof(*first_versions); i++)
		next = dlvsym(RTLD_NEXT, name, first_versions[i]);
	dlerror(); // which the program must not find set
	return next;
}

// Each is found ahead of time, since dlsym is not safe in a signal handler. Another
// library's constructor may still come first.
#define NEXT(name) \
	static void *next_##name; \
	__attribute__((constructor)) static void find_##name(void) { next_##name = find_next(#name); }

// The room is taken only if it is needed, as a handler's stack may be small.
#define FORWARD(type, failure, name, parameters, arguments) \
	if (!next_##name) \
		find_##name(); \
	if (!next_##name) \
		return errno = ENOSYS, failure; \
	if (is_ours(path) && !(path = move(path, __builtin_alloca(PATH_MAX)))) \
		return failure; \
	return ((type (*) parameters)next_##name) arguments;

#define WRAP(type, failure, name, parameters, arguments) \
	NEXT(name) \
	EXPORT type wrap_##name parameters __asm__(#name); \
	type wrap_##name parameters { FORWARD(type, failure, name, parameters, arguments) }

// WRAP_BOTH includes the call's twin for large files.
#define WRAP_BOTH(type, failure, name, ...) WRAP(type, failure, name, __VA_ARGS__) WRAP(type, failure, name##64, __VA_ARGS__)

#define WRAP_OPEN(name, parameters, arguments) \
	NEXT(name) \
	EXPORT int name parameters \
	{ \
		va_list rest; \
		va_start(rest, flags); \
		int mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, int) : 0; \
		va_end(rest); \
		FORWARD(int, -1, name, parameters, arguments) \
	}

#define PATH const char *path

WRAP_OPEN(open, (PATH, int flags, ...), (path, flags, mode))
WRAP_OPEN(open64, (PATH, int flags, ...), (path, flags, mode))
WRAP_OPEN(openat, (int dir, PATH, int flags, ...), (dir, path, flags, mode))
WRAP_OPEN(openat64, (int dir, PATH, int flags, ...), (dir, path, flags, mode))
WRAP(int, -1, __open_2, (PATH, int flags), (path, flags))
WRAP(int, -1, __open64_2, (PATH, int flags), (path, flags))
WRAP(int, -1, __openat_2, (int dir, PATH, int flags), (dir, path, flags))
WRAP(int, -1, __openat64_2, (int dir, PATH, int flags), (dir, path, flags))
WRAP_BOTH(void *, NULL, fopen, (PATH, const char *mode), (path, mode))

WRAP(void *, NULL, opendir, (PATH), (path))
WRAP_BOTH(int, -1, scandir, (PATH, void *list, void *filter, void *order), (path, list, filter, order))
WRAP(int, -1, chdir, (PATH), (path))

WRAP_BOTH(int, -1, stat, (PATH, void *out), (path, out))
WRAP_BOTH(int, -1, lstat, (PATH, void *out), (path, out))
WRAP_BOTH(int, -1, fstatat, (int dir, PATH, void *out, int flags), (dir, path, out, flags))
WRAP_BOTH(int, -1, __xstat, (int version, PATH, void *out), (version, path, out))
WRAP_BOTH(int, -1, __lxstat, (int version, PATH, void *out), (version, path, out))
WRAP_BOTH(int, -1, __fxstatat, (int version, int dir, PATH, void *out, int flags), (version, dir, path, out, flags))
WRAP(int, -1, statx, (int dir, PATH, int flags, unsigned mask, void *out), (dir, path, flags, mask, out))
WRAP(ssize_t, -1, getxattr, (PATH, const char *name, void *out, size_t size), (path, name, out, size))
WRAP(ssize_t, -1, lgetxattr, (PATH, const char *name, void *out, size_t size), (path, name, out, size))
WRAP(ssize_t, -1, listxattr, (PATH, char *out, size_t size), (path, out, size))
WRAP(ssize_t, -1, llistxattr, (PATH, char *out, size_t size), (path, out, size))

WRAP(int, -1, access, (PATH, int mode), (path, mode))
WRAP(int, -1, eaccess, (PATH, int mode), (path, mode))
WRAP(int, -1, euidaccess, (PATH, int mode), (path, mode))
WRAP(int, -1, faccessat, (int dir, PATH, int mode, int flags), (dir, path, mode, flags))

WRAP(ssize_t, -1, readlink, (PATH, char *out, size_t size), (path, out, size))
WRAP(ssize_t, -1, readlinkat, (int dir, PATH, char *out, size_t size), (dir, path, out, size))
WRAP(char *, NULL, realpath, (PATH, char *out), (path, out))
WRAP(char *, NULL, __realpath_chk, (PATH, char *out, size_t size), (path, out, size))
WRAP(char *, NULL, canonicalize_file_name, (PATH), (path))

WRAP_BOTH(int, 2 /* GLOB_ABORTED */, glob, (PATH, int flags, void *on_error, void *out), (path, flags, on_error, out))
