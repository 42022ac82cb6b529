// The calls for memory that older headers lack: ibv_reg_mr_ex, and the buffers of
// ibv_alloc_buf, which here are ordinary pages.

#include <sys/mman.h>

#include "front.h"

struct ibv_buf {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

// A caller's struct may end after the last field that its mask names.
struct mr_attr {
	size_t length;
	int access;
	uint64_t mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	struct ibv_buf *buf;
};
enum { MR_HAS_IOVA = 1, MR_HAS_ADDR = 2, MR_HAS_BUF = 32 };

EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **out)
{
	if (!pd || !out) {
		errno = EINVAL;
		return NULL;
	}
	struct ibv_buf *buf = malloc(sizeof(*buf));
	void *start = buf ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
	if (start == MAP_FAILED) {
		free(buf);
		return NULL;
	}
	*buf = (struct ibv_buf){ pd, start, size };
	*out = buf;
	return start;
}

EXPORT void ibv_free_buf(struct ibv_buf *buf)
{
	if (buf)
		munmap(buf->start, buf->size);
	free(buf);
}

EXPORT int ibv_export_buf_dmabuf_fd(struct ibv_buf *buf)
{
	(void)buf;
	return fail(ENODATA); // which means that it is no dma-buf
}

static int within(const struct ibv_buf *buf, const struct ibv_pd *pd, const struct mr_attr *attr)
{
	if (!buf || buf->pd != pd)
		return 0;
	size_t offset = (uintptr_t)attr->addr - (uintptr_t)buf->start;
	return offset <= buf->size && attr->length <= buf->size - offset;
}

// The label keeps this apart from the declaration in newer headers.
EXPORT struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct mr_attr *attr) __asm__("ibv_reg_mr_ex");

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct mr_attr *attr)
{
	if (attr && attr->mask & ~(uint64_t)(MR_HAS_IOVA | MR_HAS_ADDR | MR_HAS_BUF)) {
		UNSUPPORTED("ibv_reg_mr_ex with a dma-buf or a DMA handle");
		return NULL;
	}
	if (!attr || !(attr->mask & MR_HAS_ADDR) || (attr->mask & MR_HAS_BUF && !within(attr->buf, pd, attr))) {
		errno = EINVAL;
		return NULL;
	}
	uint64_t iova = attr->mask & MR_HAS_IOVA ? attr->iova : (uintptr_t)attr->addr;
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length, iova, attr->access);
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr, size_t length, int access)
{
	return reg_mr_ex(pd, &(struct mr_attr){ .mask = MR_HAS_ADDR | MR_HAS_BUF, .buf = buf, .addr = addr, .length = length, .access = access });
}
