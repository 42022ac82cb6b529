// lookup LIBRARY NAME@VERSION...: prints each name and the file that dlsym and dlvsym
// find it in. The program is linked with no library of rdma-core's.

#include <dlfcn.h>

#include "check.h"

static const char *file_of(void *function)
{
	Dl_info info;

	CHECK(function && dladdr(function, &info));
	return basename(info.dli_fname);
}

int main(int argc, char **argv)
{
	void *library = dlopen(argv[1], RTLD_NOW);

	CHECK(library);
	CHECK(!dlsym(library, "ibv_no_such_call") && !dlvsym(library, "ibv_alloc_pd", "IBVERBS_0.0"));
	for (int i = 2; i < argc; i++) {
		const char *name = strsep(&argv[i], "@");

		printf("%s %s %s\n", name, file_of(dlsym(library, name)), file_of(dlvsym(library, name, argv[i])));
	}
	return 0;
}
