// Points the real libibverbs and librdmacm at this library. Preloading misses dlsym
// and dlvsym on their handles, and the calls of a later rdma-core, which would crash
// on our objects. So each call in their symbol tables is made to lead to ours, or to
// a refusal, and what was bound before then is bound again. No code is changed.

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "export.h"
#include "image.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define MATCHES(name, ...) matches(name, (const char *const[]){ __VA_ARGS__, NULL })

static int matches(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, 0))
		patterns++;
	return *patterns != NULL;
}

// A Python wheel's copy has a hash in its name.
static int is_rdma_library(const struct image *image)
{
	return image->soname && MATCHES(image->soname, "libibverbs[.-]*", "librdmacm[.-]*");
}

// The calls that stay with the real library take none of our objects. Vendors'
// libraries make the ibv_cmd and ibv_dmabuf_heap calls, for their own devices.
static int must_be_ours(const char *name)
{
	return MATCHES(name, "ibv_*", "_ibv_*", "rdma_*") &&
	       !MATCHES(name, "*_str", "ibv_rate_to_*", "ibv_copy_*_kern", "ibv_do*fork_range", "ibv_get_sysfs_path",
			"ibv_read_*sysfs_file", "ibv_register_driver", "ibv_cmd_*", "ibv_dmabuf_heap_*");
}

// No value means failure both as a pointer and as an int, so this goes by
// rdma-core's habits of naming.
static long failure_of(const char *name)
{
	if (MATCHES(name, "*_fd"))
		return -1;
	if (MATCHES(name, "rdma_*"))
		return MATCHES(name, "rdma_create_*channel*", "rdma_get_devices*", "rdma_alloc_*", "rdma_reg_*") ? 0 : -1;
	if (MATCHES(name, "*ibv_create_*", "*_alloc_*", "*_open_*", "*_reg_*", "*_import_*", "*_to_*", "*_get_*_list*",
		    "*_get_*_name*"))
		return 0;
	return MATCHES(name, "*ibv_get_*") ? -1 : EOPNOTSUPP;
}

// Each unknown call gets a function of its own, so that it can be named. The last
// is for all that find no room.
static struct refusal {
	char name[96];
	long result;
	int said;
} refusals[512];

static __attribute__((noinline)) long refuse(int n)
{
	unsupported(refusals[n].name, &refusals[n].said);
	return refusals[n].result;
}

// These count in octal.
#define EACH_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_64(X, n) \
	EACH_8(X, n##0) EACH_8(X, n##1) EACH_8(X, n##2) EACH_8(X, n##3) \
	EACH_8(X, n##4) EACH_8(X, n##5) EACH_8(X, n##6) EACH_8(X, n##7)
#define EACH_512(X) \
	EACH_64(X, 00) EACH_64(X, 01) EACH_64(X, 02) EACH_64(X, 03) EACH_64(X, 04) EACH_64(X, 05) EACH_64(X, 06) EACH_64(X, 07)

#define X(n) static long refuse_##n(void) { return refuse(n); }
EACH_512(X)
#undef X
#define X(n) refuse_##n,
static long (*const refusers[COUNT(refusals)])(void) = { EACH_512(X) };
#undef X

static uintptr_t refuser(const char *name)
{
	size_t n = 0, last = COUNT(refusals) - 1, room = sizeof(refusals->name) - 1;

	while (n < last && *refusals[n].name && strncmp(refusals[n].name, name, room))
		n++;
	strncpy(refusals[n].name, n < last ? name : "a call of this rdma-core", room);
	refusals[n].result = failure_of(name);
	return (uintptr_t)refusers[n];
}

static struct image self;

static uintptr_t replacement(const char *name)
{
	for (size_t i = 0; i < self.symbol_count; i++) {
		const ElfW(Sym) *symbol = &self.symbols[i];

		if (is_function(symbol) && !strcmp(self.strings + symbol->st_name, name))
			return self.base + symbol->st_value;
	}
	return refuser(name);
}

static void replace(const struct image *image, const void *word, uintptr_t value, const char *name)
{
	static int said;

	if (overwrite(image, word, value) && !said++)
		fprintf(stderr, "iwarp: cannot divert %s, so it and other calls may reach the real library: %m\n", name);
}

static void rebind(const struct image *user, const uintptr_t *slot, const char *name, void *library)
{
	if ((*name == 'i' || *name == 'r' || *name == '_') && must_be_ours(name) && holds(library, *slot))
		replace(user, slot, replacement(name), name);
}

static int rebind_all(struct dl_phdr_info *info, size_t size, void *library)
{
	struct image user;

	(void)size;
	if (read_image(&user, info))
		each_binding(&user, rebind, library);
	return 0;
}

static int divert(struct dl_phdr_info *info, size_t size, void *unused)
{
	struct image library;
	int changed = 0;

	(void)size, (void)unused;
	if (!read_image(&library, info) || !is_rdma_library(&library))
		return 0;
	count_symbols(&library);
	for (size_t i = 0; i < library.symbol_count; i++) {
		const ElfW(Sym) *symbol = &library.symbols[i];
		const char *name = library.strings + symbol->st_name;

		// The loader adds the base, and the sum may wrap.
		if (is_function(symbol) && holds(&library, library.base + symbol->st_value) && must_be_ours(name)) {
			replace(&library, &symbol->st_value, replacement(name) - library.base, name);
			changed = 1;
		}
	}
	if (changed)
		dl_iterate_phdr(rebind_all, &library);
	return 0;
}

static int find_self(struct dl_phdr_info *info, size_t size, void *unused)
{
	(void)size, (void)unused;
	if (!read_image(&self, info) || !holds(&self, (uintptr_t)find_self))
		return 0;
	count_symbols(&self);
	return 1;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
	(void)size;
	*(unsigned long long *)loads = info->dlpi_adds;
	return 1;
}

// Every library calls this hook of gprof's, if it exists, after it has been bound and
// before its constructors run. The loader lets one thread do so at a time. Wrapping
// dlopen or dlsym instead would change what they do, as both look at their caller.
EXPORT __attribute__((constructor)) void __gmon_start__(void)
{
	static unsigned long long seen;
	unsigned long long loads = 0;
	int saved = errno;

	dl_iterate_phdr(count_loads, &loads);
	if (loads != seen && (self.symbol_count || dl_iterate_phdr(find_self, NULL)))
		dl_iterate_phdr(divert, NULL);
	seen = loads;
	errno = saved;
}
