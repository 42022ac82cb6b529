// Compares /sys/class/infiniband and /dev/infiniband with the verbs, by each way
// that a program has to look, and prints the devices' names.

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

// Old programs use this call, which the header no longer has.
int ibv_read_sysfs_file(const char *dir, const char *file, char *text, size_t size);

static char *format(const char *text, ...)
{
	char *out;
	va_list rest;

	va_start(rest, text);
	CHECK(vasprintf(&out, text, rest) >= 0);
	va_end(rest);
	return out;
}

static char *line(const char *dir, const char *name)
{
	char *text = calloc(1, 256), again[256];
	FILE *file = fopen(format("%s/%s", dir, name), "r");

	CHECK(file && fgets(text, 256, file) && !fclose(file));
	text[strcspn(text, "\n")] = 0;
	CHECK(ibv_read_sysfs_file(dir, name, again, sizeof(again)) >= 0 && !strcmp(text, again));
	return text;
}

static long number(const char *dir, const char *name)
{
	return strtol(line(dir, name), NULL, 0);
}

static void check_port(struct ibv_context *context, int port)
{
	const char *dir = format("/sys/class/infiniband/%s/ports/%d", context->device->name, port);
	struct ibv_port_attr attr;
	struct ibv_gid_entry entry;
	char name[IF_NAMESIZE];
	union ibv_gid gid;
	__be16 key;

	CHECK(ibv_query_port(context, port, &attr) == 0);
	CHECK(number(dir, "state") == attr.state && number(dir, "phys_state") == attr.phys_state);
	CHECK(number(dir, "lid") == attr.lid && number(dir, "cap_mask") == attr.port_cap_flags && number(dir, "rate") > 0);
	CHECK(!strcmp(line(dir, "link_layer"), attr.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand"));
	for (int i = 0; i < attr.pkey_tbl_len; i++)
		CHECK(!ibv_query_pkey(context, port, i, &key) && number(dir, format("pkeys/%d", i)) == ntohs(key));
	for (int i = 0; i < attr.gid_tbl_len; i++) {
		CHECK(inet_pton(AF_INET6, line(dir, format("gids/%d", i)), &gid) == 1);
		if (ibv_query_gid_ex(context, port, i, &entry, 0)) {
			CHECK(!gid.global.subnet_prefix && !gid.global.interface_id);
			continue;
		}
		CHECK(!memcmp(&gid, &entry.gid, sizeof(gid)));
		CHECK(!strcmp(line(dir, format("gid_attrs/types/%d", i)), entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1"));
		if (entry.ndev_ifindex)
			CHECK(!strcmp(line(dir, format("gid_attrs/ndevs/%d", i)), if_indextoname(entry.ndev_ifindex, name)));
	}
	FAILS(access(format("%s/gids/%d", dir, attr.gid_tbl_len), F_OK), -1, ENOENT);
}

static void check_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	uint64_t guid = be64toh(ibv_get_device_guid(device));
	const char *node = format("/dev//infiniband/%s", device->dev_name);
	struct ibv_device_attr attr;
	struct stat info;

	CHECK(context && ibv_query_device(context, &attr) == 0);
	CHECK(number(device->ibdev_path, "node_type") == device->node_type);
	CHECK(!strcmp(line(device->ibdev_path, "fw_ver"), attr.fw_ver));
	CHECK(!strcmp(line(device->ibdev_path, "node_guid"),
		      format("%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32), (uint16_t)(guid >> 16), (uint16_t)guid)));
	CHECK(!strcmp(line(device->dev_path, "ibdev"), device->name));
	CHECK(!stat(node, &info) && S_ISCHR(info.st_mode) && !access(node, R_OK | W_OK));
	CHECK(write(open(node, O_RDWR), "command", 7) < 0);
	CHECK(!lstat(device->ibdev_path, &info) && !fstatat(AT_FDCWD, device->ibdev_path, &info, 0) && S_ISDIR(info.st_mode));
	CHECK(!strcmp(realpath(format("%s/device", device->dev_path), NULL), realpath(format("%s/device", device->ibdev_path), NULL)));
	for (int port = 1; port <= attr.phys_port_cnt; port++)
		check_port(context, port);
	puts(device->name);
}

int main(void)
{
	struct dirent **names;
	glob_t found;
	int entries = scandir("/sys/class/infiniband", &names, NULL, alphasort), count; // before any verb
	struct ibv_device **list = ibv_get_device_list(&count);

	CHECK(entries == count + 2);
	CHECK(!glob("/dev/infiniband/uverbs*", 0, NULL, &found) && found.gl_pathc == (size_t)count);
	CHECK(opendir("/sys/class/infiniband_verbs") && !access("/dev/infiniband/rdma_cm", R_OK | W_OK));
	FAILS(opendir("/sys/class/infinibandage"), NULL, ENOENT);
	for (int i = 0; i < count; i++)
		check_device(list[i]);
	return 0;
}
