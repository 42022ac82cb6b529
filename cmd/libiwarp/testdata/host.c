// host PLUGIN [deep]: runs a plugin's main twice, unloading it in between.

#include <dlfcn.h>

#include "check.h"

int main(int argc, char **argv)
{
	for (int i = 0; i < 2; i++) {
		void *plugin = dlopen(argv[1], argc > 2 ? RTLD_NOW | RTLD_DEEPBIND : RTLD_LAZY);

		CHECK(plugin);
		CHECK(((int (*)(void))dlsym(plugin, "main"))() == 0);
		CHECK(dlclose(plugin) == 0);
	}
	return 0;
}
